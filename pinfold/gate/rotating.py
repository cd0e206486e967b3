"""Replacing a key by the successor that it signs."""

from typing import Any

PROCEDURES: dict[Any, Any] = {}
