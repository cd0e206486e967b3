"""What lets a run go on when its crew has been reworded, or has gained callbacks, guardrails or hooks.

The run notes how the crew was when it first came to each point, and goes by those notes when it comes there again.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from difflib import SequenceMatcher
from itertools import count
from typing import Any, TypeVar

from pinfold.app.stepping import Stepping

F = TypeVar("F")


def first_labels(now: Stepping, name: str, labels: list[str]) -> list[str]:
    """For each of the labels of some tasks, agents or crews, the one that the run first knew it by.

    A label is reworded if it has taken the very place of one that is gone. Where that is unclear it counts as new,
    so that nothing gets the answers of something else.
    """
    first, found = now.note(name, labels), list(labels)
    if first != labels:
        for change, old_from, old_to, start, end in SequenceMatcher(None, first, labels, autojunk=False).get_opcodes():
            if change == "replace" and old_to - old_from == end - start:
                for old, index in zip(first[old_from:old_to], range(start, end), strict=True):
                    if old not in labels and labels[index] not in first:
                        found[index] = old
    return found


def due(now: Stepping, point: str, functions: Mapping[str, F]) -> Iterator[tuple[str, F | None]]:
    """The labels and functions to run at a point of the run, in turn. One that a deploy has removed is None.

    First come those that the run had when it first came here. Newer ones follow only if it has never got past those.
    """
    done: set[str] = set()
    for turn in count():
        labels = [label for label in now.note(f"{point} {turn}", list(functions)) if label not in done]
        if not labels:
            return
        done.update(labels)
        yield from ((label, functions.get(label)) for label in labels)


def pass_by(now: Stepping, point: str) -> None:
    """For a point that has no function today, so that none which is added later runs there."""
    now.note(f"{point} 0", [])


def labelled(functions: Iterable[F], name_of: Callable[[Any], str] | None = None) -> dict[str, F]:
    """By their names, which are numbered since several may be the same."""
    found: dict[str, F] = {}
    counts: Counter[str] = Counter()
    for function in functions:
        counts[name := (name_of or function_name)(function)] += 1
        found[f"{name} {counts[name]}"] = function
    return found


def function_name(function: object) -> str:
    return str(getattr(function, "__name__", type(function).__name__))[:128]
