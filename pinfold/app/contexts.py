"""A run's context: the user's own object where code runs, and JSON on the way there."""

import copy
import dataclasses
import json
from collections.abc import Callable, Collection, Mapping
from typing import Any, get_type_hints

from pydantic import BaseModel, PydanticUserError, TypeAdapter, ValidationError

from pinfold.model.changes import Changes, with_changes
from pinfold.model.content import plain_json
from pinfold.model.errors import Invalid, describe, nearest
from pinfold.model.settings import Settings

Lender = Callable[[str], Any]
"""Gives a resource by its name."""


def is_context_class(kind: object) -> bool:
    return isinstance(kind, type) and (dataclasses.is_dataclass(kind) or issubclass(kind, BaseModel))


class _ContextClass:
    """Field by field, since a resource is of a type that pydantic could neither write nor read."""

    def __init__(self, kind: type[Any], resources: Collection[str]) -> None:
        self.kind = kind
        if issubclass(kind, BaseModel):
            hints = {name: field.rebuild_annotation() for name, field in kind.model_fields.items()}
            self._required = {name for name, field in kind.model_fields.items() if field.is_required()}
        else:
            hints, self._required = _dataclass_fields(kind)
        self._lent = [name for name in hints if name in resources]
        self.fields: dict[str, TypeAdapter[Any]] = {}
        for name in (name for name in hints if name not in resources):
            try:
                self.fields[name] = TypeAdapter(hints[name])
            except PydanticUserError:
                raise Invalid(
                    f"the field {name} of the context {kind.__name__} is of a type that JSON cannot hold",
                    f'Let the worker supply it: `App(resources={{"{name}": FACTORY}})`.',
                ) from None

    def written(self, value: Any) -> dict[str, Any]:
        try:
            return {
                name: field.dump_python(getattr(value, name), mode="json", by_alias=True, warnings=False)
                for name, field in self.fields.items()
                if hasattr(value, name)
            }
        except ValueError as error:
            raise Invalid(f"the context cannot be written as JSON: {error}") from None

    def read(self, data: Any, lend: Lender) -> Any:
        what = f"the context does not fit {self.kind.__name__}"
        if not isinstance(data, dict):
            raise Invalid(f"{what}: it is not an object")
        if unknown := min(data.keys() - self.fields.keys(), default=None):
            advice = "The worker supplies it." if unknown in self._lent else nearest(unknown, self.fields)
            raise Invalid(f"{what}: it cannot be given {unknown[:128]!r}", advice)
        values = {name: lend(name) for name in self._lent}
        for name, given in data.items():
            try:
                values[name] = self.fields[name].validate_json(json.dumps(given))
            except ValidationError as error:
                raise Invalid(f"{what}: {name}: {describe(error)}") from None
        if missing := min(self._required - values.keys(), default=None):
            raise Invalid(f"{what}: it lacks {missing!r}")
        if issubclass(self.kind, BaseModel):
            return self.kind.model_construct(**values)
        taken = (field.name for field in dataclasses.fields(self.kind) if field.init)
        made = self.kind(**{name: values[name] for name in taken if name in values})
        for name, value in values.items():  # Whatever `__post_init__` made of them, these are the run's.
            object.__setattr__(made, name, value)
        return made


class Contexts:
    """The classes of an app's contexts. Each goes by the name of an agent that has it, as in every other process."""

    def __init__(self, by_agent: Mapping[str, type[Any]], resources: Collection[str]) -> None:
        classes = {kind: _ContextClass(kind, resources) for kind in dict.fromkeys(by_agent.values())}
        self._by_agent = {agent: classes[kind] for agent, kind in by_agent.items()}
        self._agent_of = {kind: agent for agent, kind in reversed(list(by_agent.items()))}

    def name_of(self, value: Any) -> str | None:
        """None for plain JSON."""
        return self._agent_of.get(type(value))

    def written(self, value: Any, settings: Settings) -> Any:
        if value is None:
            return None
        name = self.name_of(value)
        return plain_json(self._by_agent[name].written(value) if name else value, "the context", settings)

    def read(self, agent: str | None, data: Any, lend: Lender) -> Any:
        """A new object, of that agent's class. Raises `Invalid`."""
        known = self._by_agent.get(agent or "")
        return known.read(data, lend) if known and data is not None else copy.deepcopy(data)

    def given(self, agent: str, value: Any, settings: Settings) -> Any:
        """A caller's context as JSON. Raises `Invalid` unless the agent's tools will get the same again."""
        known, kind = self._by_agent.get(agent), type(value)
        if is_context_class(kind) and not (known and known.kind is kind):
            raise Invalid(
                f"{agent} takes {f'a {known.kind.__name__}' if known else 'plain JSON'} as its context, "
                f"and not a {kind.__name__}",
                f"Declare it with `App(context={kind.__name__})`.",
            )
        data = self.written(value, settings)
        again = self.read(agent, data, lambda name: getattr(value, name, None))
        for name in data if known and known.kind is kind else ():
            if getattr(again, name) != getattr(value, name):
                raise Invalid(
                    f"the field {name} of the context would not be the same after a journey as JSON",
                    "Annotate it with its exact type. A secret belongs in a resource, which stays out of the history.",
                )
        return data

    def change(self, value: Any, changes: Changes, lend: Lender, settings: Settings) -> None:
        """In place, since the user's code and the framework hold on to the object and its parts."""
        changed = self.read(self.name_of(value), with_changes(self.written(value, settings), changes), lend)
        if all(change.path for change in changes):
            _take_over(value, changed, {change.path[0] for change in changes})
        else:
            _merged(value, changed)


def _dataclass_fields(kind: type[Any]) -> tuple[dict[str, Any], set[str]]:
    """The annotations, and which fields have no default."""
    try:
        hints = get_type_hints(kind, include_extras=True)
    except NameError as error:
        raise Invalid(f"an annotation of the context {kind.__name__} cannot be read: {error}") from None
    fields, missing = dataclasses.fields(kind), dataclasses.MISSING
    required = {each.name for each in fields if each.init and each.default is each.default_factory is missing}
    return {each.name: hints[each.name] for each in fields}, required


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
        _take_over(old, new, _field_names(old))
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


def _field_names(value: Any) -> list[str]:
    if isinstance(value, BaseModel):
        return list(type(value).model_fields)
    return [field.name for field in dataclasses.fields(value)]
