"""The `budgets` of `engine.yaml`, and the report of a model's tokens."""

from collections.abc import Mapping
from decimal import Decimal
from typing import Annotated, Literal

from pydantic import Field

from pinfold.model.base import Count, Frozen, Name, Names
from pinfold.model.documents import Request
from pinfold.model.keywords import IN_ANY_CASE
from pinfold.model.lists import ONE_OR_MORE
from pinfold.model.times import Duration

Measure = Literal["calls", "sends", "tokens"]
Per = Literal["agent", "run", "end_user", "swarm"]
Limit = Annotated[Decimal, Field(ge=0, allow_inf_nan=False, max_digits=40)]


class Budget(Frozen):
    count: Annotated[Measure, IN_ANY_CASE] | None = None
    sum: Name | None = None
    """An argument of each of `tools`. A dot reaches into an object."""
    tools: Annotated[Names, ONE_OR_MORE] | None = None
    """None for every tool."""
    per: Annotated[Per, IN_ANY_CASE]
    window: Duration | None = None
    """None for ever."""
    limit: Limit | None = None

    def covers(self, measure: Measure, tool: str | None = None) -> bool:
        return (self.count or "calls") == measure and (self.tools is None or tool in self.tools)


BudgetRules = dict[Name, Budget]
Budgets = Mapping[str, Budget]


class ModelUse(Request):
    """What one attempt at a model call cost, as the worker reports it."""

    type: Literal["pinfold.model_use"] = "pinfold.model_use"
    tokens: Count
    estimated: Literal[True] | None = None
    """The provider did not state all of them."""
