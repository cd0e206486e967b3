"""Invitations, and admitting whoever redeems one."""

from typing import Any

PROCEDURES: dict[Any, Any] = {}
