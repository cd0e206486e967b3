"""A run's context: the user's own object where code runs, and JSON on the way there."""

from collections.abc import Collection, Mapping
from typing import Any

from pydantic import BaseModel

from pinfold.app.context_classes import ContextClass, Lender, field_names, is_context_class
from pinfold.app.context_values import MARK, marked, unmarked
from pinfold.model.changes import Changes, with_changes
from pinfold.model.content import plain_json
from pinfold.model.errors import Invalid
from pinfold.model.settings import Settings
from pinfold.model.values import is_json

__all__ = ["Contexts", "is_context_class"]

_SECRETS = "A secret belongs in a resource, which stays out of the history."


class Contexts:
    """The classes of an app's contexts. Each goes by the name of an agent that has it, as in every other process."""

    def __init__(self, by_agent: Mapping[str, type[Any]], resources: Collection[str]) -> None:
        classes = {kind: ContextClass(kind, resources) for kind in dict.fromkeys(by_agent.values())}
        self._by_agent = {agent: classes[kind] for agent, kind in by_agent.items()}
        self._agent_of = {kind: agent for agent, kind in reversed(list(by_agent.items()))}

    def name_of(self, value: Any) -> str | None:
        """None for plain JSON."""
        return self._agent_of.get(type(value))

    def written(self, value: Any, settings: Settings) -> Any:
        if value is None:
            return None
        name = self.name_of(value)
        return plain_json(self._by_agent[name].written(value) if name else marked(value), "the context", settings)

    def read(self, agent: str | None, data: Any, lend: Lender) -> Any:
        """A new object, of that agent's class. Raises `Invalid`."""
        known = self._by_agent.get(agent or "")
        return known.read(data, lend) if known and data is not None else unmarked(data)

    def given(self, agent: str, value: Any, settings: Settings) -> Any:
        """A caller's context as JSON. Raises `Invalid` unless the agent's tools will get the same again."""
        known, kind = self._by_agent.get(agent), type(value)
        if is_context_class(kind) and not (known and known.kind is kind):
            raise Invalid(
                f"{agent} takes {f'a {known.kind.__name__}' if known else 'plain JSON'} as its context, "
                f"and not a {kind.__name__}",
                f"Declare it with `App(context={kind.__name__})`.",
            )
        # A dict that stands for a class has its types from that.
        is_loose = known and known.kind is not kind
        data = plain_json(value, "the context", settings) if is_loose else self.written(value, settings)
        again = self.read(agent, data, lambda name: getattr(value, name, None))
        if known and known.kind is kind:
            lost = [name for name in data if getattr(again, name) != getattr(value, name)]
            lost += getattr(value, "__pydantic_extra__", None) or ()
        elif known and isinstance(value, dict):
            lost = [name for name, part in value.items() if part not in (data[name], getattr(again, name))]
        elif again != value or not is_json(value):
            raise _not_json()
        else:
            lost = []
        if lost:
            raise Invalid(
                f"the field {lost[0]} of the context would not be the same after a journey as JSON",
                "Annotate it with its exact type. " + _SECRETS,
            )
        return data

    def check_has_class(self, agent: str) -> None:
        """For a context that a client without the app has written as JSON. Only a class brings its types back."""
        if agent not in self._by_agent:
            raise _not_json()

    def change(self, value: Any, changes: Changes, lend: Lender, settings: Settings) -> None:
        """In place, since the user's code and the framework hold on to the object and its parts."""
        changed = self.read(self.name_of(value), with_changes(self.written(value, settings), changes), lend)
        if all(change.path and change.path[0] != MARK for change in changes):
            _take_over(value, changed, {change.path[0] for change in changes})
        else:
            _merged(value, changed)


def _not_json() -> Invalid:
    return Invalid("the context is not plain JSON", "Give it a class with `App(context=...)`. " + _SECRETS)


def _merged(old: Any, new: Any) -> Any:
    """The old object, made equal to the new one, if it is of a kind that can be."""
    if type(old) is not type(new):
        return new
    if isinstance(old, dict):
        _take_over(old, new, old.keys() | new.keys())
    elif isinstance(old, list):
        old[:] = [*(mine if mine == its else its for mine, its in zip(old, new, strict=False)), *new[len(old) :]]
    elif isinstance(old, set):
        old.symmetric_difference_update(old ^ new)
    elif is_context_class(type(old)) and type(old).__hash__ is None:  # One that can be hashed may be frozen.
        _take_over(old, new, field_names(type(old)))
        if isinstance(old, BaseModel):
            _merged(old.model_extra, new.model_extra)
    else:
        return new
    return old


def _take_over(old: Any, new: Any, names: Collection[Any]) -> None:
    if isinstance(old, dict):
        for name in [name for name in old if name in names and name not in new]:
            del old[name]
        old.update({name: _merged(old.get(name), value) for name, value in new.items() if name in names})
    else:
        for name in names:
            object.__setattr__(old, name, _merged(getattr(old, name, None), getattr(new, name)))
