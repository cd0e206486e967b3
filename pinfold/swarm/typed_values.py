"""Carries a run's input and result with their Python types, such as a `Decimal`, a tuple or a model.

The notation names classes, so a run takes it only from a request that a client has stored: see `run_inputs.py`.
"""

from typing import Any, NamedTuple

from pinfold.app.acting import acting
from pinfold.app.adapter import Adapter
from pinfold.model.content import Content, check_depth, check_size, plain_json
from pinfold.model.errors import Invalid
from pinfold.model.runs import RunInput
from pinfold.model.settings import Settings
from pinfold.model.values import TAG, Codec, Unwritable, is_json

_CODEC = Codec()
_UNWRITABLE = "unwritable"


class TakesTypes:
    """Marks an adapter that reads its input with `given`. Any other gets the input's JSON."""


class Given(NamedTuple):
    json: Any
    typed: Any = None
    """None if the JSON says all."""

    def value(self, codec: Codec = _CODEC) -> Any:
        """Raises `Invalid` if it could not be carried, or this process lacks one of its classes."""
        if isinstance(self.typed, dict) and self.typed.get(TAG) == _UNWRITABLE:
            raise Invalid(*self.typed["value"])
        return self.json if self.typed is None else codec.read(self.typed)


def input_fields(adapter: Adapter | None, name: str, input: Any, settings: Settings) -> dict[str, Any]:
    """On the client: the fields of `RunInput` for this input. Raises `Invalid`."""
    check_depth(input, "the input", settings)
    if is_json(input):
        return {"input": plain_json(input, "the input", settings)}
    if adapter and (typed := adapter.written_input(name, input)) is not input:
        check_size(len(Content.of(typed, "the input").body), "the input", settings)
        return {"typed": typed}
    plain = plain_json(input, "the input", settings)
    return {"input": plain, "typed": typed_or_fault(input, "the input") if _may_take_types(adapter) else None}


def typed_or_fault(value: Any, what: str) -> Any:
    """For `Given.typed`, beside the value's JSON, which may be enough for a reader that has an annotation."""
    try:
        typed = _CODEC.written(value, what)
    except Unwritable as fault:
        return {TAG: _UNWRITABLE, "value": [fault.message, fault.advice]}
    return None if is_json(value) else typed


def is_typed(run: RunInput, adapter: Adapter) -> bool:
    """Whether the adapter is given `[run.input, run.typed]` for an input."""
    return run.typed is not None and run.envelope is None and isinstance(adapter, TakesTypes)


def given(input: Any) -> Given:
    """In a run: takes what the adapter was given."""
    return Given(*input) if acting().caller.is_typed else Given(input)


def _may_take_types(adapter: Adapter | None) -> bool:
    return adapter is None or isinstance(adapter, TakesTypes)
