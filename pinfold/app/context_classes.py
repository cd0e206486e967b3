"""Writes and reads a context's class field by field, since pydantic could do neither with a resource."""

import copy
import dataclasses
import inspect
import json
from collections.abc import Callable, Collection
from contextlib import suppress
from typing import Any, get_type_hints

from pydantic import BaseModel, PydanticUserError, TypeAdapter, ValidationError
from pydantic.dataclasses import is_pydantic_dataclass

from pinfold.app.context_values import marked, unmarked
from pinfold.model.errors import Invalid, PinfoldError, describe, error_text, nearest
from pinfold.model.values import is_json

Lender = Callable[[str], Any]
"""Gives a resource by its name."""


def is_context_class(kind: object) -> bool:
    return isinstance(kind, type) and (dataclasses.is_dataclass(kind) or issubclass(kind, BaseModel))


def field_names(kind: type[Any]) -> list[str]:
    return list(kind.model_fields) if issubclass(kind, BaseModel) else [each.name for each in dataclasses.fields(kind)]


class ContextClass:
    def __init__(self, kind: type[Any], resources: Collection[str]) -> None:
        self.kind = kind
        self._required = _required(kind)
        self._lent = [name for name in field_names(kind) if name in resources]
        self._fields = {name: _adapter(kind, name) for name in field_names(kind) if name not in resources}
        self._loose = {name for name, field in self._fields.items() if _takes_any(field.core_schema)}

    def written(self, value: Any) -> dict[str, Any]:
        data = {}
        for name, field in self._fields.items():
            if hasattr(value, name):
                part = getattr(value, name)
                try:
                    # By name, since what is written under one alias may be read under another.
                    plain = field.dump_python(part, mode="json", by_alias=False, round_trip=True, warnings=False)
                except (ValueError, PydanticUserError) as error:
                    raise Invalid(f"the field {name} of the context cannot be written as JSON: {error}") from None
                if name in self._loose and not is_json(part):
                    with suppress(ValidationError):  # Reading it back says why it does not fit.
                        again = field.validate_json(json.dumps(plain), by_name=True)
                        plain = _with_marks(part, again, plain)
                data[name] = _with_sets_sorted(part, plain)
        return data

    def read(self, data: Any, lend: Lender) -> Any:
        what = f"the context does not fit {self.kind.__name__}"
        if not isinstance(data, dict):
            raise Invalid(f"{what}: it is not an object")
        if (unknown := min(data.keys() - self._fields.keys(), default=None)) is not None:
            advice = "The worker supplies it." if unknown in self._lent else nearest(unknown, self._fields)
            raise Invalid(f"{what}: it cannot be given {unknown[:128]!r}", advice)
        if missing := min(self._required - {*data, *self._lent}, default=None):
            raise Invalid(f"{what}: it lacks {missing!r}")
        lent, values = {name: lend(name) for name in self._lent}, {}
        try:
            for name, given in data.items():
                try:
                    if name in self._loose and (typed := unmarked(given)) != given:
                        values[name] = self._fields[name].validate_python(typed, by_name=True)
                    else:
                        values[name] = self._fields[name].validate_json(json.dumps(given), by_name=True)
                except ValidationError as error:
                    raise Invalid(f"{what}: {name}: {describe(error)}") from None
            # A hook runs for every copy, so what it does to the fields must not count.
            hooked = hasattr(self.kind, "__post_init__") or getattr(self.kind, "__pydantic_post_init__", None)
            made = _constructed(self.kind, (copy.deepcopy(values) if hooked else values) | lent)
        except PinfoldError:
            raise
        except Exception as error:  # The class's own code may raise anything.
            raise Invalid(f"{what}: {error_text(error)}") from None
        for name, value in (values | lent).items():
            object.__setattr__(made, name, value)
        return made


def _takes_any(schema: Any) -> bool:
    """Whether some part of a pydantic core schema leaves its value's type open, as `dict[str, Any]` does."""
    if isinstance(schema, dict):
        parts = (part for key, part in schema.items() if key not in ("serialization", "metadata", "default"))
        return schema.get("type") == "any" or any(map(_takes_any, parts))
    return isinstance(schema, list | tuple) and any(map(_takes_any, schema))


def _required(kind: type[Any]) -> set[str]:
    """The fields that have no default."""
    if issubclass(kind, BaseModel) or is_pydantic_dataclass(kind):
        required = {name for name, field in kind.__pydantic_fields__.items() if field.is_required()}
    else:
        parameters = inspect.signature(kind).parameters.values()
        named = (each for each in parameters if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD))
        required = {each.name for each in named if each.default is each.empty}
    if odd := min(required - set(field_names(kind)), default=None):
        raise Invalid(
            f"the context {kind.__name__} cannot be made again from its fields, since it also needs {odd!r}",
            "Make that a field, or give it a default.",
        )
    return required


def _adapter(kind: type[Any], name: str) -> TypeAdapter[Any]:
    try:
        if issubclass(kind, BaseModel):
            return TypeAdapter(kind.model_fields[name].rebuild_annotation())
        # Each annotation alone, since a resource's class is often imported for the type checker only.
        field = kind.__dataclass_fields__[name]
        owner = next(
            each for each in reversed(kind.__mro__) if getattr(each, "__dataclass_fields__", {}).get(name) is field
        )
        inner = {key: value for key, value in vars(owner).items() if isinstance(value, type)}
        holder = type(name, (), {**inner, "__module__": owner.__module__, "__annotations__": {name: field.type}})
        return TypeAdapter(get_type_hints(holder, include_extras=True)[name])
    except NameError as error:
        raise Invalid(f"the annotation of {name} in the context {kind.__name__} cannot be read: {error}") from None
    except PydanticUserError:
        raise Invalid(
            f"the field {name} of the context {kind.__name__} is of a type that JSON cannot hold",
            f'Let the worker supply it: `App(resources={{"{name}": FACTORY}})`.',
        ) from None


def _constructed(kind: type[Any], values: dict[str, Any]) -> Any:
    """Without pydantic's validation, which would refuse a resource's placeholder."""
    if issubclass(kind, BaseModel):
        return kind.model_construct(**values)
    if not is_pydantic_dataclass(kind):
        taken = (field.name for field in dataclasses.fields(kind) if field.init)
        return kind(**{name: values[name] for name in taken if name in values})
    made: Any = object.__new__(kind)
    initial = []
    for name, field in kind.__pydantic_fields__.items():
        value = values[name] if name in values else field.get_default(call_default_factory=True, validated_data=values)
        if field.init_var:
            initial.append(value)
        else:
            object.__setattr__(made, name, value)
    if hasattr(made, "__post_init__"):
        made.__post_init__(*initial)
    return made


def _with_marks(value: Any, again: Any, plain: Any) -> Any:
    """The JSON `plain`, with each part marked whose type is lost in `again`, which the annotation has read from it."""
    if is_json(again) and again == plain:
        return marked(value)
    if isinstance(plain, list) and all(isinstance(each, list | tuple) for each in (value, again)):
        return list(map(_with_marks, value, again, plain)) if len(value) == len(again) == len(plain) else plain
    if all(isinstance(each, dict) for each in (value, again, plain)) and value.keys() == again.keys() == plain.keys():
        return {key: _with_marks(value[key], again[key], part) for key, part in plain.items()}
    if isinstance(plain, dict) and is_context_class(type(again)) and isinstance(value, type(again)):
        return {
            name: _with_marks(getattr(value, name), getattr(again, name), part) if hasattr(again, name) else part
            for name, part in plain.items()
        }
    return plain


def _with_sets_sorted(value: Any, plain: Any) -> Any:
    """A set's order differs between processes, and an equal context must give equal JSON. `plain` is its JSON."""
    if isinstance(plain, list) and isinstance(value, set | frozenset | list | tuple) and len(value) == len(plain):
        items = list(map(_with_sets_sorted, value, plain))
        return sorted(items, key=json.dumps) if isinstance(value, set | frozenset) else items
    if isinstance(plain, dict) and isinstance(value, dict) and len(value) == len(plain):
        return dict(zip(plain, map(_with_sets_sorted, value.values(), plain.values()), strict=True))
    if isinstance(plain, dict) and is_context_class(type(value)):
        return {name: _with_sets_sorted(getattr(value, name, None), part) for name, part in plain.items()}
    return plain
