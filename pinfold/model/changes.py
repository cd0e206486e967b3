"""What a step did to the run's context, in a form that can be laid over what other steps did meanwhile."""

from collections.abc import Iterable, Iterator
from copy import deepcopy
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


def as_they_stand(changes: Iterable[Change], value: Any) -> Changes:
    """Changes that set each of these paths as it is in `value`. Unlike an `extend`, one may be applied twice."""
    standing = []
    for path in dict.fromkeys(change.path for change in changes):
        part, depth = value, 0
        while depth < len(path) and isinstance(part, dict) and path[depth] in part:
            part, depth = part[path[depth]], depth + 1
        is_gone = depth < len(path) and isinstance(part, dict)
        standing.append(
            Change(path=path[: depth + 1], how="drop") if is_gone else Change(path=path[:depth], how="set", value=part)
        )
    return tuple(standing)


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
            holder[key] = deepcopy(change.value)
    return root[""]
