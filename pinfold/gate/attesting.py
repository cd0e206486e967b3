"""Attesting."""

from typing import TYPE_CHECKING, Any

from pinfold.model.documents import Request

if TYPE_CHECKING:
    from pinfold.gate.procedure import Procedure

PROCEDURES: dict[type[Request], type["Procedure[Any]"]] = {}
