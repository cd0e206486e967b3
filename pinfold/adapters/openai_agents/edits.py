"""Changes that a guardrail makes in place, as in `output.card = "[card]"`. A replay makes them again, from JSON."""

from contextlib import suppress
from dataclasses import is_dataclass
from typing import Any

from pydantic import BaseModel, PydanticUserError, RootModel, TypeAdapter, ValidationError


def edited(value: Any, before: Any, after: Any) -> Any:
    """Makes the change between two JSON forms of the value, in place where it can. No validator gets to refuse it."""
    if before == after:
        return value
    if isinstance(value, RootModel):
        value.root = edited(value.root, before, after)
    elif isinstance(value, list) and isinstance(after, list):
        kept = [edited(*each) for each in zip(value, before, after, strict=False)]
        value[:] = [*kept, *after[len(kept) :]]
    elif not (isinstance(before, dict) and isinstance(after, dict)):
        with suppress(PydanticUserError, ValidationError):  # Such as a date, which JSON holds as text.
            return after if isinstance(value, int | float | None) else TypeAdapter(type(value)).validate_python(after)
        return after
    elif isinstance(value, dict):
        old = {name: (key, item) for name, (key, item) in zip(before, value.items(), strict=False)}
        value.clear()
        for name, part in after.items():
            key, item = old.get(name, (name, None))
            value[key] = edited(item, before[name], part) if name in old else part
    elif isinstance(value, BaseModel) or is_dataclass(value):
        fields = getattr(type(value), "__pydantic_fields__", {})
        names = {field.serialization_alias or field.alias or name: name for name, field in fields.items()}
        for key in before.keys() & after.keys():
            name = str(names.get(key, key))
            if before[key] != after[key] and not isinstance(getattr(type(value), name, None), property):
                new = edited(getattr(value, name, None), before[key], after[key])
                if name in (extras := getattr(value, "__pydantic_extra__", None) or {}):
                    extras[name] = new
                else:
                    object.__setattr__(value, name, new)
    else:
        return after
    return value
