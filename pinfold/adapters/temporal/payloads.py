"""What the user's own converter makes of a value, as JSON for the store, and back without loss."""

import base64
from typing import Any

from temporalio.api.common.v1 import Payload


def written(payload: Payload) -> dict[str, Any]:
    metadata = {key: value.decode("latin-1") for key, value in sorted(payload.metadata.items())}
    try:
        return {"metadata": metadata, "text": payload.data.decode()}
    except UnicodeDecodeError:
        return {"metadata": metadata, "base64": base64.b64encode(payload.data).decode()}


def restored(value: dict[str, Any]) -> Payload:
    data = value["text"].encode() if "text" in value else base64.b64decode(value["base64"])
    return Payload(metadata={key: text.encode("latin-1") for key, text in value["metadata"].items()}, data=data)
