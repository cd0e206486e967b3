"""The `budgets` of `engine.yaml`."""

from typing import Any

BudgetRules = dict[str, Any]
