"""What a server says of a tool, and the swarm's record of what the operator has accepted.

A tool's description steers the model, its schema is what rules are checked against, and its hints decide whether it may
be called twice. All three are written by the server, so they are pinned, and a change waits for the operator.
"""

import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Self

from pydantic import Field

from pinfold.model.base import Digest, Frozen
from pinfold.model.canonical import sha256
from pinfold.model.showing import exactly

_FIELDS = ("name", "title", "description", "inputSchema")
_ANNOTATIONS = ("title", "readOnlyHint", "idempotentHint", "destructiveHint", "openWorldHint")
_CONTEXT = 40
"""How much of a long text is shown on each side of the part that differs."""
_ABSENT = object()


class Definition(Frozen):
    """A tool as MCP's `tools/list` gives it. JSON is held as text, since a signed document cannot hold every number."""

    digest: Digest
    """Of the name, title, description and schema. It is part of the tool's recorded signature."""
    text: str
    """Those four fields. Only the schema, without its wording, where the swarm has no more than the tool's record."""
    annotations: str | None = None
    """None if nobody has accepted any. The server's are then ignored."""

    @classmethod
    def listed(cls, tool: Mapping[str, Any]) -> Self:
        """Takes MCP's own JSON."""
        fields, given = {key: tool.get(key) for key in _FIELDS}, tool.get("annotations") or {}
        annotations = {key: given[key] for key in _ANNOTATIONS if given.get(key) is not None}
        return cls(
            digest=sha256(json.dumps(list(fields.values()), sort_keys=True).encode()),
            text=json.dumps(fields),
            annotations=json.dumps(annotations),
        )

    @classmethod
    def recorded(cls, parameters: str) -> Self | None:
        """What a tool's recorded signature pins by itself. None if it is not that of a server's tool."""
        schema = json.loads(parameters)
        try:
            return cls(digest=schema.pop("$comment", None), text=json.dumps({"inputSchema": schema}))
        except ValueError:
            return None

    def to_json(self) -> dict[str, Any]:
        return {**json.loads(self.text), "annotations": json.loads(self.annotations or "{}")}

    def signature(self) -> dict[str, Any]:
        """The schema to record. It holds the digest, so that the gate denies a worker that has other wording."""
        return {**json.loads(self.text)["inputSchema"], "$comment": self.digest}

    def hint(self, name: str) -> bool:
        return json.loads(self.annotations or "{}").get(name) is True

    def without_annotations(self) -> Self:
        return self.model_copy(update={"annotations": None})

    def covers(self, listed: "Definition") -> bool:
        """Whether a tool that was accepted as this may be called, now that its server lists it as `listed`."""
        return self.digest == listed.digest and self.annotations in (None, listed.annotations)

    def differences(self, before: "Definition | None") -> list[str]:
        """A line for each. The server's text is quoted, and whatever would not show is spelt out."""
        old, new = before.to_json() if before else {"annotations": {}}, self.to_json()
        if before and before.digest == self.digest:
            old = {**new, "annotations": old["annotations"]}
        elif before and "name" not in old:
            return ["the swarm has only a digest of what was accepted before", *self.differences(None)]
        return list(_differences("", *({k: v for k, v in each.items() if v is not None} for each in (old, new))))


class Pins(Frozen):
    """All that was accepted for an app. What a server has withdrawn stays, so that it cannot come back changed."""

    servers: tuple[Digest, ...] = ()
    """Of their names, since a name may be a URL with a secret in it."""
    tools: dict[str, Definition] = Field(default_factory=dict)


@dataclass(frozen=True)
class Listing:
    """What one server offers an app now."""

    server: str
    tools: Mapping[str, Definition]
    """By the names that rules and models know them by."""
    can_withhold: bool = True
    """False if the app's own code has given these to its agents, so that models would see them as they are."""

    @property
    def server_digest(self) -> str:
        return sha256(self.server.encode(errors="replace"))


def _differences(path: str, old: Any, new: Any) -> Iterator[str]:
    if isinstance(old, dict) and isinstance(new, dict):
        for key in {**old, **new}:
            step = key if key.isascii() and key.isidentifier() else exactly(key)
            yield from _differences(f"{path}.{step}" if path else step, old.get(key, _ABSENT), new.get(key, _ABSENT))
    elif old is _ABSENT:
        yield f"{path} is now {exactly(new)}"
    elif new is _ABSENT:
        yield f"{path} was {exactly(old)}, and is gone"
    elif json.dumps(old, sort_keys=True) != json.dumps(new, sort_keys=True):  # To Python, `1` equals `true`.
        was, now = _excerpts(old, new) if isinstance(old, str) and isinstance(new, str) else map(exactly, (old, new))
        yield f"{path} was {was}, and is now {now}"


def _excerpts(old: str, new: str) -> list[str]:
    """Leaves out the long start and end that both share, in which one changed word would be lost."""
    same_start = _shared_start(old, new)
    same_end = _shared_start(old[same_start:][::-1], new[same_start:][::-1])
    start, end = max(0, same_start - _CONTEXT), max(0, same_end - _CONTEXT)
    return [
        f"{'...' if start else ''}{exactly(text[start : len(text) - end])}{'...' if end else ''}" for text in (old, new)
    ]


def _shared_start(one: str, other: str) -> int:
    differing = (index for index, (a, b) in enumerate(zip(one, other, strict=False)) if a != b)
    return next(differing, min(len(one), len(other)))
