"""The records that a bundle, or a party's view of the log, is made of. Each is a JSON object with a `type`."""

import base64
import json
import re
from typing import Any

import orjson

from pinfold.model.content import Content
from pinfold.model.errors import Invalid
from pinfold.model.receipt import Receipt

Record = dict[str, Any]

HEADER = "pinfold.bundle"
FIRST_KEYS = "pinfold.first_keys"
RECEIPT = "pinfold.receipt"
REQUEST = "pinfold.request"
CONTENT = "pinfold.content"
GAP = "pinfold.gap"
CHECKPOINT = "pinfold.checkpoint"
SEAL = "pinfold.seal"

MAX_CONTENT_BYTES = 4 << 20
MAX_LINE_BYTES = 32 << 20
"""Room for the largest content with every byte escaped."""

# What an actor wrote itself. A run's origin and the facts that a provider gave are about other people.
_OWN_CONTENT = ("payload_digest", "arguments_digest", "result_digest", "values_digest", "reason_digest")
# JSON allows these as they are, but editors break lines at them, or terminals obey them.
_UNSAFE = re.compile(r"[\x80-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069]")


class BadRecord(Invalid):
    """The first record that does not hold. `line` is where, if it came from a file."""

    line: int | None = None
    position: int | None = None


class Inconsistent(BadRecord):
    """The log's key has signed a checkpoint that these records do not lead to."""


def receipt_record(position: int, receipt_id: str, receipt: dict[str, Any]) -> Record:
    """What a reader looks for comes first on the line."""
    about = {"agent": receipt["agent"]} if "agent" in receipt else {}
    return {"position": position, "kind": receipt["kind"], **about, "time": receipt["time"], "id": receipt_id} | receipt


def receipt_json(record: Record) -> dict[str, Any]:
    """The receipt as the log holds it."""
    receipt = record.copy()
    del receipt["position"], receipt["id"]
    return receipt


def receipt_of(record: Record) -> Receipt:
    return Receipt.checked("the receipt", **receipt_json(record))


def signed_digests(record: Record) -> list[str]:
    """Of the content that may follow a receipt."""
    request = record.get("request")
    return [request[name] for name in _OWN_CONTENT if name in request] if request else []


def content_record(content: Content) -> Record:
    body = (base64.b64encode(content.body) if content.encoding == "bytes" else content.body).decode()
    return {"type": CONTENT, "digest": content.digest, "encoding": content.encoding, "salt": content.salt, "body": body}


def content_of(record: Record) -> Content:
    encoding, salt, body = record["encoding"], record["salt"], record["body"]
    # A line break in either would let the same digest stand for the body with its first lines cut off.
    if encoding not in ("text", "json", "bytes") or "\n" in salt:
        raise BadRecord("the content's salt or encoding is not one that Pinfold writes")
    return Content(encoding, base64.b64decode(body, validate=True) if encoding == "bytes" else body.encode(), salt)


def first_keys_record(log: str, operator: str) -> Record:
    return {"type": FIRST_KEYS, "log": log, "operator": operator}


def request_record(request: dict[str, Any]) -> Record:
    return {"type": REQUEST, "request": request}


def gap_record(position: int, count: int, subtree: bytes) -> Record:
    return {"type": GAP, "position": position, "count": count, "hash": base64.b64encode(subtree).decode()}


def checkpoint_record(note: str) -> Record:
    return {"type": CHECKPOINT, "note": note}


def to_line(record: Record) -> bytes:
    line = orjson.dumps(record, option=orjson.OPT_APPEND_NEWLINE)
    return line if line.isascii() else _UNSAFE.sub(lambda found: f"\\u{ord(found[0]):04x}", line.decode()).encode()


def from_line(line: bytes) -> Record:
    line = line.strip()
    try:
        record = orjson.loads(line)
        if orjson.dumps(record) != line:
            json.loads(line, object_pairs_hook=_refuse_repeats)
    except (ValueError, TypeError, RecursionError):
        raise BadRecord("this is not one whole JSON object in UTF-8") from None
    if not isinstance(record, dict):
        raise BadRecord("this is not a JSON object")
    return record


def _refuse_repeats(pairs: list[tuple[str, Any]]) -> None:
    """Otherwise a person would read the first value, and the verifier check the last."""
    if len(dict(pairs)) < len(pairs):
        raise BadRecord("a field is given twice")
