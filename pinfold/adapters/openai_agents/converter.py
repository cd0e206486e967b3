"""The model activity's payloads. Its input holds the whole conversation each time."""

from collections.abc import Sequence
from typing import Any

from pydantic_core import from_json, to_json
from temporalio.api.common.v1 import Payload
from temporalio.openai_agents import OpenAIPayloadConverter

from pinfold.activities.codec import REPEATS


class ModelConverter(OpenAIPayloadConverter):
    def to_payloads(self, values: Sequence[Any]) -> list[Payload]:
        payloads = super().to_payloads(values)
        for value, payload in zip(values, payloads, strict=True):
            if isinstance(value, dict) and "input" in value:  # The details of a failure pass through here too.
                payload.metadata[REPEATS] = b""
        return payloads

    def from_payloads(self, payloads: Sequence[Payload], type_hints: list[type] | None = None) -> list[Any]:
        if len(payloads) != 1 or REPEATS not in payloads[0].metadata:
            return super().from_payloads(payloads, type_hints)
        # The plugin would try each item against every kind of item, which is slow and drops a provider's own keys.
        request = from_json(payloads[0].data)
        rest = Payload(metadata=payloads[0].metadata, data=to_json({**request, "input": ""}))
        return [{**super().from_payloads([rest], type_hints)[0], "input": request["input"]}]
