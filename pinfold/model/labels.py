"""The `labels` of `engine.yaml`."""

from typing import Any

LabelRules = dict[str, Any]
