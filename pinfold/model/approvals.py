"""The `approvals` of `engine.yaml`."""

from typing import Any

ApprovalRules = dict[str, Any]
