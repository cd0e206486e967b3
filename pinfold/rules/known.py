"""What the sections of `engine.yaml` are checked against."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any

Place = tuple[str | int, ...]
Fault = tuple[Place, str, str]
"""Where, what, and what to do."""


@dataclass(frozen=True)
class Known:
    forbid_ids: Collection[str] = ()
    tools: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    """The JSON Schema of each one's arguments."""
    approval_roles: Collection[str] = ()
    """Those that the policy's `@approval`s name."""
