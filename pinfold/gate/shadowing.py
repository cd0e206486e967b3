"""Setting and ending a shadow constitution."""

from typing import Any

PROCEDURES: dict[Any, Any] = {}
