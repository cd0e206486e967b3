"""The name of a conversation, under which a model's answer to it is journalled."""

import json
from collections.abc import Sequence
from typing import Any

from pydantic_core import to_jsonable_python

from pinfold.model.canonical import sha256


def conversation_digest(agent: str, items: Sequence[Any]) -> str:
    """Equal for the same agent and the same messages, whatever the order of their keys.

    Open runs depend on it, so it must never change. It is not `fingerprint`, which is too slow for each turn of a long
    conversation.
    """
    return sha256(json.dumps([agent, items], sort_keys=True, default=to_jsonable_python).encode())
