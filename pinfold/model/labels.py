"""The `labels` of `engine.yaml`: who gives each, and what removes it."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from typing import Annotated

from pinfold.model.base import Frozen, Name
from pinfold.model.lists import ONE_OR_MORE

ANY = "*"
"""In `KIND:*`, it stands for the name of the tool or agent that gives the label."""


class LabelRule(Frozen):
    tools: Annotated[tuple[Name, ...], ONE_OR_MORE] = ()
    agents: Annotated[tuple[Name, ...], ONE_OR_MORE] = ()
    roles: Annotated[tuple[Name, ...], ONE_OR_MORE] = ()
    removed_by: Annotated[tuple[Name, ...], ONE_OR_MORE] = ()


LabelRules = dict[Name, LabelRule]


def family(label: str) -> str:
    """`vendor:*` for `vendor:alpha`. A label without a colon is its own family."""
    kind, colon, _ = label.partition(":")
    return f"{kind}:{ANY}" if colon else label


class Givers:
    """The declarations, looked up by tool, agent and role."""

    def __init__(self, rules: Mapping[str, LabelRule] | None = None) -> None:
        self._labels: dict[tuple[str, str], list[str]] = defaultdict(list)
        for label, rule in (rules or {}).items():
            for key, names in rule:
                for name in names:
                    self._labels[key, name].append(label)

    def of_tool(self, tool: str) -> set[str]:
        return self._given(tool, [("tools", tool)])

    def of_agent(self, agent: str, roles: Iterable[str]) -> set[str]:
        return self._given(agent, [("agents", agent), *(("roles", role) for role in roles)])

    def removed_by(self, tool: str) -> Collection[str]:
        """Labels and families."""
        return self._labels.get(("removed_by", tool), ())

    def foreign_to_tool(self, labels: Collection[str], tool: str) -> list[str]:
        return _foreign(labels, self.of_tool(tool)) if labels else []

    def foreign_to_agent(self, labels: Collection[str], agent: str, roles: Iterable[str]) -> list[str]:
        return _foreign(labels, self.of_agent(agent, roles)) if labels else []

    def _given(self, name: str, keys: Iterable[tuple[str, str]]) -> set[str]:
        declared = (label for key in keys for label in self._labels.get(key, ()))
        return {label.removesuffix(ANY) + name if label.endswith(ANY) else label for label in declared}


NO_GIVERS = Givers()


def _foreign(labels: Iterable[str], own: Collection[str]) -> list[str]:
    """With their families, since Cedar cannot ask whether a set holds anything with a given prefix."""
    return sorted({each for label in labels if label not in own for each in (label, family(label))})
