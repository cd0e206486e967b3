"""The types of answers to prompts: which a question takes, and how what a person typed becomes one."""

import json
import re
from contextlib import suppress
from dataclasses import dataclass
from decimal import Decimal
from enum import StrEnum
from typing import Any

from pinfold.model.content import Content
from pinfold.model.errors import Invalid
from pinfold.model.showing import exactly

Schema = dict[str, Any]
"""A JSON Schema."""

_YES_NO = {"yes": True, "true": True, "no": False, "false": False}
_REFUSAL = re.compile(
    r"(n|no|nope|not|never|none|off|false|reject|den[yi]|declin|refus|cancel|abort|stop)(e?d|e)?\b", re.I
)
_NUMBER = re.compile(r"-?(0|[1-9][0-9]{0,99})(\.[0-9]{1,99})?")
_ANY_VALUE = frozenset({"true", "false", "number", "string", "null", "array", "object"})
_VALUES_OF_TYPE = {"boolean": ("true", "false"), "integer": ("number",)}
_TYPE_OF_CLASS = {int: "number", float: "number", str: "string", type(None): "null", list: "array", dict: "object"}
_LONGEST_QUOTE = 300


class AnswerType(StrEnum):
    YES_NO = "yes-no"
    NUMBER = "number"
    TEXT = "text"
    JSON = "json"


_VALUES_OF_ANSWER = {AnswerType.YES_NO: {"true", "false"}, AnswerType.NUMBER: {"number"}, AnswerType.TEXT: {"string"}}


class Misfit(Invalid):
    """An answer is not of its type, or not what the question takes. The prompt stays open."""


@dataclass(frozen=True)
class AnswerTypes:
    """The types in which a question can be answered."""

    offered: tuple[AnswerType, ...]
    default: AnswerType | None
    """None unless the question settles it. A guess could send "no" as text, which code takes for true."""

    @classmethod
    def of(cls, schema: Schema | None) -> "AnswerTypes":
        values = _values_of(schema, schema or {}, {})
        plain = [each for each, needed in _VALUES_OF_ANSWER.items() if needed <= values]
        rest = values.difference(*(_VALUES_OF_ANSWER[each] for each in plain))
        if not plain:
            return cls((AnswerType.JSON,), AnswerType.JSON)
        is_settled = len(plain) == 1 and rest <= {"null", "true"}
        return cls((*plain, AnswerType.JSON) if rest else tuple(plain), plain[0] if is_settled else None)


def read_answer(typed: str, answer_type: AnswerType) -> Any:
    """The value that a person's typing stands for. Raises `Misfit`."""
    word = typed.strip()
    if answer_type is AnswerType.TEXT:
        return typed
    if answer_type is AnswerType.YES_NO:
        if word.lower() not in _YES_NO:
            raise Misfit(f"the answer {_quoted(typed)} is neither yes nor no", "Type yes, no, true or false.")
        return _YES_NO[word.lower()]
    if answer_type is AnswerType.NUMBER and not _NUMBER.fullmatch(word):
        raise Misfit(f"the answer {_quoted(typed)} is not a number", "Write it like 1250 or -12.5.")
    try:
        return json.loads(word, parse_float=_exact_float, parse_constant=_no_constant, object_pairs_hook=_unique_keys)
    except (ValueError, ArithmeticError) as error:
        raise Misfit(f"the answer is not JSON: {error}", "Put text in double quotes.") from None
    except RecursionError:
        raise Misfit("the answer is nested too deeply") from None


def is_only_text(typed: str) -> bool:
    """False for what may stand for another type, or for a refusal, which code would take for true if it were text."""
    with suppress(Misfit):
        read_answer(typed.lower(), AnswerType.JSON)
        return False
    return not _REFUSAL.match(typed.strip())


def in_words(answer: Any) -> str:
    """An answer with its type, such as `no` or `the text "no"`."""
    if isinstance(answer, bool):
        return "yes" if answer else "no"
    kind = "text" if isinstance(answer, str) else "number" if isinstance(answer, int | float) else "JSON"
    shown = exactly(answer)
    return f"the {kind} {shown[:_LONGEST_QUOTE]}{'...' if len(shown) > _LONGEST_QUOTE else ''}"


def check_schema(schema: Any) -> None:
    """Raises `Invalid` for a schema that no answer could be checked against."""
    from jsonschema import Draft202012Validator, SchemaError  # It is slow to import, and few requests need it.

    if not isinstance(schema, dict):
        raise Invalid("the schema of the answer is not a JSON object")
    try:
        Draft202012Validator.check_schema(schema)
    except SchemaError as error:
        fault = f"{error.json_path}: {error.message[:_LONGEST_QUOTE]}"
        raise Invalid(f"the schema of the answer is not valid: {fault}", "Write it as JSON Schema 2020-12.") from None


def check_fits(answer: Any, schema: Schema) -> None:
    """Raises `Misfit`, or `Invalid` if the schema is at fault."""
    from referencing.exceptions import Unresolvable

    from pinfold.model.json_schemas import schema_fault

    try:
        fault = schema_fault(schema, answer)
    except (Unresolvable, RuntimeError):  # Too deep, or either fault in the process that matches patterns.
        advice = "Cancel the run, and correct the schema."
        raise Invalid("the question's schema has a `$ref` that is endless or leads outside it", advice) from None
    if fault:
        raise Misfit(f"the answer does not fit the question: {fault.removeprefix('$: ')}", "Give one that does.")


def request_content(question: Any, schema: Schema | None) -> tuple[Content, dict[str, Any]]:
    """The content of an `InputRequest`, and the request's fields that go with it."""
    content = Content.of(question if schema is None else {"question": question, "schema": schema}, "the question")
    return content, {"payload_digest": content.digest} | ({} if schema is None else {"with_schema": True})


def _values_of(schema: Any, root: Schema, by_reference: dict[str, frozenset[str]]) -> frozenset[str]:
    """Which of `_ANY_VALUE` may fit. It may name too many, and then the person chooses and the gate checks."""
    if not isinstance(schema, dict):
        return frozenset() if schema is False else _ANY_VALUE
    values = _ANY_VALUE
    if types := schema.get("type"):
        names = [types] if isinstance(types, str) else types
        values &= {value for name in names for value in _VALUES_OF_TYPE.get(name, (name,))}
    if listed := [schema["const"]] if "const" in schema else schema.get("enum"):
        values &= {json.dumps(each) if isinstance(each, bool) else _TYPE_OF_CLASS[type(each)] for each in listed}
    for branches in filter(None, (schema.get("anyOf"), schema.get("oneOf"))):
        values &= {value for each in branches for value in _values_of(each, root, by_reference)}
    for part in schema.get("allOf", ()):
        values &= _values_of(part, root, by_reference)
    if (reference := schema.get("$ref", "")).startswith("#/$defs/"):
        if reference not in by_reference:
            by_reference[reference] = _ANY_VALUE  # Ends a cycle.
            defined = root.get("$defs", {}).get(reference.removeprefix("#/$defs/"))
            by_reference[reference] = _values_of(defined, root, by_reference)
        values &= by_reference[reference]
    return values


def _exact_float(digits: str) -> float:
    if Decimal(repr(number := float(digits))) != Decimal(digits):
        raise Misfit(f"the number {digits[:_LONGEST_QUOTE]} would be rounded", "Give fewer digits, or send it as text.")
    return number


def _no_constant(name: str) -> None:
    raise ValueError(f"{name} is no JSON value")


def _unique_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(unique := dict(pairs)) < len(pairs):
        raise Misfit("the answer gives one key twice", "Give each once.")
    return unique


def _quoted(typed: str) -> str:
    return exactly(typed[:_LONGEST_QUOTE])
