"""Reads the tokens that a provider billed from the body of its answer, and estimates those that it does not state."""

import json
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from pydantic import BaseModel

# English has about four bytes to a token, and code and most other languages about three.
_BYTES_PER_TOKEN = 3
# An image or a document is billed by its pixels or pages, and not by the length of its base64.
_TOKENS_PER_FILE = 5000
_FILE = re.compile(r"(data:[^,]{0,100},)?[A-Za-z0-9+/_-]{1000}")

# Each API's names for the parts of a bill, which add up. OpenAI's cached and reasoning tokens are inside its parts.
_INPUT = (
    ("prompt_tokens",),  # Chat completions. A proxy may give Anthropic's names beside it, for the same tokens.
    ("input_tokens", "cache_creation_input_tokens", "cache_read_input_tokens"),  # Responses and Anthropic
    ("promptTokenCount", "toolUsePromptTokenCount"),  # Gemini
    ("inputTokens", "cacheReadInputTokens", "cacheWriteInputTokens"),  # Bedrock
)
_OUTPUT = (
    ("completion_tokens",),
    ("output_tokens",),
    ("candidatesTokenCount", "thoughtsTokenCount"),
    ("outputTokens",),
)
_TOTAL = (("total_tokens",), ("totalTokenCount",), ("totalTokens",))
# Where an answer, or an event of a stream, has what the model wrote.
_WRITTEN = {"content", "text", "delta", "refusal", "arguments", "partial_json", "thinking", "reasoning_content"}
_WRITTEN_OBJECTS = {"input", "args"}

_Counts = dict[str, int]


@dataclass(frozen=True)
class Cost:
    """A number of tokens."""

    tokens: int = 0
    estimated: bool = False
    """The provider did not state all of them."""

    def __add__(self, other: "Cost") -> "Cost":
        return Cost(self.tokens + other.tokens, self.estimated or other.estimated)


def estimate(value: Any) -> Cost:
    """Errs on the high side, for the text in JSON or in a framework's messages."""
    size, waiting, seen = 0, [value], set()
    while waiting:
        if isinstance(each := waiting.pop(), str):
            length = len(each.encode(errors="replace"))
            size += min(length, _TOKENS_PER_FILE * _BYTES_PER_TOKEN) if _FILE.match(each) else length
        elif isinstance(each, int | float):
            size += _BYTES_PER_TOKEN
        elif isinstance(each, Mapping | list | tuple | BaseModel) and id(each) not in seen:
            seen.add(id(each))
            fields = vars(each) if isinstance(each, BaseModel) else each
            waiting += (*fields, *fields.values()) if isinstance(fields, Mapping) else fields
    return Cost(-(-size // _BYTES_PER_TOKEN), size > 0)


@dataclass(frozen=True)
class Answer:
    """What the body of a provider's answer says of its cost. It may be a stream, and may have been cut off."""

    statements: list[_Counts]
    """Each usage that it states, in order."""
    uncounted: list[Any]
    """What the model wrote after the last count of its output."""

    @classmethod
    def read(cls, body: bytes) -> "Answer":
        answer = cls([], [])
        for event in _events(body):
            counts = _counts_in(event)
            if counts:
                answer.statements.append(counts)
            if _sum(counts, _OUTPUT) or _sum(counts, _TOTAL) > _sum(counts, _INPUT):
                answer.uncounted.clear()
            elif not str(event.get("type")).endswith(".done"):  # The Responses API repeats its text in those.
                answer.uncounted.extend(_written_in(event))
        return answer

    def cost(self, request: Any) -> Cost:
        """What is stated, and an estimate of the rest."""
        # A stream's counts are running totals, and each event may give only some of them: the last of each stands.
        counts = {name: count for each in self.statements for name, count in each.items()}
        asked, last = _sum(counts, _INPUT), self.statements[-1] if self.statements else {}
        tokens = _total(counts)
        if 0 < _sum(last, _TOTAL) < asked and not _sum(last, _INPUT):  # A total without the prompt is an increment.
            tokens = sum(map(_total, self.statements))
        has_prompt = asked or tokens > _sum(counts, _OUTPUT)
        return Cost(tokens) + estimate(self.uncounted) + estimate(None if has_prompt else request)


def _events(body: bytes) -> Iterator[dict[str, Any]]:
    """Of a JSON object, an array of them, or server-sent events. What cannot be read is left out."""
    body = body.removeprefix(b"\xef\xbb\xbf").lstrip()
    if body.startswith((b"{", b"[")):
        texts = [body]
    else:
        blocks = (block.split(b"\n") for block in b"\n".join(body.splitlines()).split(b"\n\n"))
        texts = [b"\n".join(line[5:] for line in block if line.startswith(b"data:")) for block in blocks]
    for text in texts:
        with suppress(ValueError, RecursionError):
            parsed = json.loads(text)
            yield from (each for each in (parsed if isinstance(parsed, list) else [parsed]) if isinstance(each, dict))


def _counts_in(event: dict[str, Any]) -> _Counts:
    """Without zeros, which some providers send in place of what they have not counted."""
    choices = event.get("choices")
    inside = [event.get(name) for name in ("response", "message", "x_groq")]
    for holder in (event, *inside, *(choices if isinstance(choices, list) else ())):
        if isinstance(holder, dict) and isinstance(usage := holder.get("usage") or holder.get("usageMetadata"), dict):
            counts = {name: count for name, value in usage.items() if (count := _count(value))}
            if _total(counts):
                return counts
    return {}


def _count(value: Any) -> int:
    with suppress(TypeError, ValueError, OverflowError):
        return max(0, int(value))
    return 0


def _sum(counts: _Counts, spellings: tuple[tuple[str, ...], ...]) -> int:
    sums = (sum(counts.get(name, 0) for name in names) for names in spellings)
    return next(filter(None, sums), 0)


def _total(counts: _Counts) -> int:
    """Some providers have reasoning only in the total, and others leave cached tokens out of it."""
    return max(_sum(counts, _TOTAL), _sum(counts, _INPUT) + _sum(counts, _OUTPUT))


def _written_in(event: dict[str, Any]) -> Iterator[Any]:
    waiting: list[Any] = [event]
    while waiting:
        if isinstance(each := waiting.pop(), list):
            waiting += each
        elif isinstance(each, dict):
            for name, value in each.items():
                if name in (_WRITTEN if isinstance(value, str) else _WRITTEN_OBJECTS):
                    yield value
                else:
                    waiting.append(value)
