"""Says in an operator's words what the YAML parser or pydantic found wrong with a file."""

import re
from collections.abc import Iterator, Sequence
from typing import Any, get_args, get_origin

from pydantic import BaseModel
from pydantic_core import ErrorDetails
from ruamel.yaml.error import MarkedYAMLError

from pinfold.model.errors import nearest

_ENTRIES = {"enforcement_rules": "rule", "cases": "case"}
_PASTED_SPACE = re.compile(r"^[- ]*+\w*+:?\xa0", re.MULTILINE)


def explain_syntax(error: MarkedYAMLError, text: str) -> tuple[int, str, str]:
    """The line, what is wrong, and what to do."""
    # An open quote or bracket is noticed only later, and the context says where it began.
    is_open = re.search("quoted|flow sequence|flow mapping|simple key", str(error.context))
    line = (error.context_mark if is_open else error.problem_mark).line + 1
    what = f"this is not YAML: {error.problem}"
    if "\\t" in what:
        return line, what, "Indent with spaces, not tabs."
    if pasted := _PASTED_SPACE.search(text, 0, error.problem_mark.index + 1):
        return text.count("\n", 0, pasted.start()) + 1, "a no-break space is no space in YAML", "Type a plain one."
    return line, what, "Check the indentation, and quote text that holds ': '."


def explain(error: ErrorDetails, root: type[BaseModel], ignored: Sequence[str]) -> tuple[str, str]:
    """What is wrong, and what to do."""
    *parents, key = keys = [step for step in error["loc"] if isinstance(step, str) and step != "[key]"] or ["a key"]
    typed = error["input"]
    match error["type"]:
        case "extra_forbidden":
            known = [*_fields(root, parents), *(() if parents else ignored)]
            owner = next((name for name in known if key in _fields(root, [*parents, name])), None)
            return f"there is no key {key!r} here", f"Indent it under {owner}." if owner else nearest(key, known)
        case "missing":
            return f"the key {key!r} is missing", ""
        case "model_type":
            subject = f"each {_ENTRIES[key]}" if key in _ENTRIES else key
            skip = " To skip the stage, write null." if key in ("coach", "quarantine", "evict") else ""
            return f"{subject} must be a mapping", f"Its keys are {', '.join(_fields(root, keys))}.{skip}"
        case "dict_type":
            return f"{key} must be a mapping", "Give each entry on a line of its own, as `NAME: ...`, with no dash."
        case "tuple_type":
            return f"{key} must be a list", f"Start each {_ENTRIES.get(key, 'entry')} with a dash."
        case _ if typed is None:
            return f"{key} has no value", ""
        case _ if not isinstance(typed, str):
            return f"{key} must be a single value", "Quote text that starts with `{` or `[`."
        case "enum" | "literal_error":
            return f"there is no {key} {typed!r}", nearest(typed, re.findall(r"'(.+?)'", error["ctx"]["expected"]))
    what, _, advice = error["msg"].removeprefix("Value error, ").partition("; ")
    return f"{key}: {what}", f"{advice[0].upper()}{advice[1:]}." if advice else ""


def _fields(root: type[BaseModel], keys: list[str]) -> dict[str, Any]:
    """The annotation of each field, by its key in the file, for the mapping that `keys` lead to."""
    annotations: list[Any] = [root]
    for key in keys:
        annotations = [
            get_args(each)[1] if get_origin(each) is dict else _own_fields(each).get(key)
            for annotation in annotations
            for each in _shapes(annotation)
        ]
    return {name: kind for each in annotations for shape in _shapes(each) for name, kind in _own_fields(shape).items()}


def _shapes(annotation: Any) -> Iterator[Any]:
    """The models and the dicts that an annotation allows, by themselves or in a list."""
    if get_origin(annotation) is dict or _own_fields(annotation):
        yield annotation
    else:
        for inner in get_args(annotation):
            yield from _shapes(inner)


def _own_fields(model: Any) -> dict[str, Any]:
    if not (isinstance(model, type) and issubclass(model, BaseModel)):
        return {}
    return {field.alias or name: field.annotation for name, field in model.model_fields.items()}
