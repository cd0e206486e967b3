"""Options that commands share, and the checks that make a malformed value a usage error."""

import json
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from decimal import Decimal, InvalidOperation
from typing import Annotated, Any

import typer


@contextmanager
def usage_errors(option: str | None = None) -> Iterator[None]:
    from pydantic import ValidationError

    from pinfold.model.errors import Invalid, describe

    try:
        yield
    except ValidationError as error:
        raise typer.BadParameter(describe(error), param_hint=option) from None
    except (ValueError, Invalid) as error:
        raise typer.BadParameter(str(error), param_hint=option) from None


def each(check: Callable[[str], str]) -> Callable[[Any], Any]:
    """A callback that puts an option's value, or each of its values, through `check`."""

    def callback(value: Any) -> Any:
        if not value and not isinstance(value, str):
            return value
        with usage_errors():
            return check(value) if isinstance(value, str) else [check(item) for item in value]

    return callback


def text(typed: str) -> str:
    """In an ASCII locale Python leaves other bytes undecoded. They are UTF-8, or a mistake."""
    try:
        typed.encode()
    except UnicodeEncodeError:
        try:
            return os.fsencode(typed).decode()
        except UnicodeError:
            raise ValueError("this is not UTF-8 text") from None
    return typed


def label(typed: str) -> str:
    from pydantic import TypeAdapter

    from pinfold.model.base import Tag

    return TypeAdapter[str](Tag).validate_python(text(typed))


def duration(typed: str) -> str:
    from pinfold.model.times import parse_duration

    parse_duration(typed)
    return typed


def rate(typed: str) -> str:
    from pinfold.model.capability import Rate

    Rate.model_validate(typed)
    return typed


def hours(typed: str) -> str:
    from pinfold.model.capability import Hours

    Hours.model_validate(typed)
    return typed


def tier(typed: str) -> str:
    from pinfold.model.identity import Tier

    return _one_of(typed, list(Tier))


def admission(typed: str) -> str:
    from pinfold.model.identity import AdmissionMode

    return _one_of(typed, list(AdmissionMode))


def answer_type(typed: str) -> str:
    from pinfold.model.prompting import AnswerType

    return _one_of(typed, list(AnswerType))


def performative(typed: str) -> str:
    from pinfold.model.envelope import Performative

    return _one_of(typed, list(Performative))


def receipt_kind(typed: str) -> str:
    from pinfold.model.receipt import ReceiptKind

    return _one_of(typed, list(ReceiptKind))


def numbers(pairs: Sequence[str] | None, option: str) -> dict[str, Decimal]:
    """Reads FIELD=N."""
    found: dict[str, Decimal] = {}
    with usage_errors(f"'{option}'"):
        for pair in pairs or ():
            field, _, digits = (part.strip() for part in pair.rpartition("="))
            try:
                number = Decimal(digits)
            except InvalidOperation:
                number = None
            if not field or number is None or not number.is_finite():
                raise ValueError(f"{pair[:60]!r} is not a field and a number, such as amount=100")
            if field in found:
                raise ValueError(f"{field!r} is given twice")
            found[field] = number
    return found


def json_value(typed: str | None, option: str) -> Any:
    def refuse(constant: str) -> None:
        raise ValueError(f"{constant} is not JSON")

    with usage_errors(f"'{option}'"):
        try:
            return None if typed is None else json.loads(text(typed), parse_constant=refuse)
        except json.JSONDecodeError as error:
            raise ValueError(f"this is not JSON: {error}") from None
        except RecursionError:
            raise ValueError("the JSON is nested too deeply") from None


def _one_of(typed: str, choices: Sequence[str]) -> str:
    from pinfold.model.errors import nearest

    if (choice := typed.strip().lower()) not in choices:
        raise ValueError(f"{typed[:60]!r} is unknown. {nearest(typed, map(str, choices))}")
    return choice


def named(flag: str, metavar: str, help: str, check: Callable[[str], str] = label) -> Any:
    """An option whose values go through `check`."""
    return typer.Option(flag, metavar=metavar, help=help, callback=each(check))


def argument(metavar: str, help: str, check: Callable[[str], str] = text) -> Any:
    return typer.Argument(metavar=metavar, help=help, callback=each(check), show_default=False)


APP_HELP = "A file, a folder with app.py or a module, with an optional :attribute. The default is ./app.py."

Json = Annotated[bool, typer.Option("--json", help="Print JSON: one object, or one per line for a list.")]
AppReference = Annotated[str | None, typer.Argument(metavar="[APP]", help=APP_HELP, show_default=False)]
AgentName = Annotated[str, argument("AGENT", "The agent's name.")]
Expires = Annotated[str | None, named("--expires", "DURATION", "How long it lasts, such as 90m or 30d.", duration)]
Tags = Annotated[list[str] | None, named("--tag", "TAG", "A tag. Repeatable.")]
IdempotencyKey = Annotated[
    str | None, named("--idempotency-key", "KEY", "With the same key, a repeat gets the first answer.")
]
Limit = Annotated[int, typer.Option("--limit", metavar="N", min=1, max=10**9, help="Show only the latest N.")]
DEFAULT_LIMIT = 1000
