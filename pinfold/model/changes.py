"""What a step did to the run's context, in a form that can be laid over what other steps did meanwhile."""

from collections.abc import Iterable, Iterator
from typing import Any, Literal

from pinfold.model.base import Frozen


class Change(Frozen):
    path: tuple[str, ...]
    how: Literal["set", "drop", "extend"]
    value: Any = None


Changes = tuple[Change, ...]


def changes_between(before: Any, after: Any, path: tuple[str, ...] = ()) -> Iterator[Change]:
    """Of two JSON values."""
    if isinstance(before, dict) and isinstance(after, dict):
        yield from (Change(path=(*path, key), how="drop") for key in before if key not in after)
        for key, value in after.items():
            if key in before:
                yield from changes_between(before[key], value, (*path, key))
            elif isinstance(value, dict | list) and value:
                # As if it had been there and empty, so that two steps which each begin a list both add to it.
                yield from changes_between(type(value)(), value, (*path, key))
            else:
                yield Change(path=(*path, key), how="set", value=value)
    elif isinstance(before, list) and isinstance(after, list) and after[: len(before)] == before:
        if added := after[len(before) :]:
            yield Change(path=path, how="extend", value=added)
    elif before != after or type(before) is not type(after):
        yield Change(path=path, how="set", value=after)


def with_changes(value: Any, changes: Iterable[Change]) -> Any:
    """Takes a JSON value that is the caller's to spoil."""
    root = {"": value}
    for change in changes:
        *way, key = "", *change.path
        holder = root
        for each in way:
            if not isinstance(holder.get(each), dict):
                holder[each] = {}
            holder = holder[each]
        if change.how == "drop":
            holder.pop(key, None)
        elif change.how == "extend" and isinstance(holder.get(key), list):
            holder[key] = holder[key] + change.value
        else:
            holder[key] = change.value
    return root[""]
