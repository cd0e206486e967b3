"""Envelopes that leave for a host's swarm, or come from one."""

from typing import Any

PROCEDURES: dict[Any, Any] = {}
