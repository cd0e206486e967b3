"""Erasing content."""

from typing import Any

PROCEDURES: dict[Any, Any] = {}
