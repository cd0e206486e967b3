"""How much of a turn a user's session store has. Its protocol has no transactions or ids, so only its items can tell.

Before each attempt at adding, the run notes what the store holds. Whatever is new after that is compared with the turn.
"""

from typing import Any, NamedTuple, Self

from agents.models.fake_id import FAKE_RESPONSES_ID

from pinfold.model.base import Frozen
from pinfold.model.canonical import fingerprint


class Mark(NamedTuple):
    """Stands for an item, in whichever form a store gives it back."""

    kind: str
    words: str
    id: str | None

    @classmethod
    def of(cls, item: dict[str, Any]) -> Self:
        kind = f"{item.get('type') or 'message'} {item.get('role') or ''}"
        parts = [_text(item.get(name)) for name in ("content", "output", "arguments", "call_id")]
        id = item.get("call_id") or item.get("id")
        return cls(kind, fingerprint(kind, parts)[:16], None if id in (None, FAKE_RESPONSES_ID) else str(id))


class Progress(Frozen):
    added: tuple[Mark, ...] = ()
    """The run's items that the store is known to have."""
    adding: tuple[Mark, ...] = ()
    """Those of the latest attempt, if it has not been seen to succeed."""
    before: tuple[str, ...] = ()
    """The `words` of what the store held before that attempt."""
    was_seen: bool = False
    """The store was read just after the attempt failed, so anything else that is new since is another writer's."""

    def found_in(self, held: list[Mark]) -> "Progress | None":
        """With what the attempt got in. None if the store has changed in a way that does not tell."""
        if not self.adding:
            return self
        old = _overlap(self.before, [each.words for each in held])
        new, count, rest = held[old:], 0, 0
        if not old and new and self.before:  # It has dropped all that it had, and perhaps the turn's first items too.
            count = _overlap([each.words for each in self.adding[1:]], [each.words for each in new])
            count, rest = (len(self.adding), len(new)) if count else (0, 0)
        for at, mark in enumerate(new[rest:], rest):
            # Items are added in order, so one that its id proves vouches for those before it.
            proven = (n for n, own in enumerate(self.adding) if own.id and (own.kind, own.id) == (mark.kind, mark.id))
            if count < len(self.adding) and mark.words == self.adding[count].words:
                count, rest = count + 1, at + 1
            elif (number := next(proven, -1)) >= count:
                count, rest = number + 1, at + 1
        missing = self.adding[count:]
        # It may be this item, as a store that masks or summarises has rewritten it, or another writer's.
        may_be_rewritten = missing and any(mark.kind == missing[0].kind for mark in new[rest:])
        if (may_be_rewritten or (missing and self.before and not old and new[rest:])) and not self.was_seen:
            return None
        words = tuple(each.words for each in held)
        return Progress(added=(*self.added, *self.adding[:count]), adding=missing, before=words, was_seen=True)

    def missing_of(self, turn: list[Any]) -> list[Any]:
        """A retried run has the items of its earlier tries, up to where it has gone another way."""
        earlier = iter(self.added)
        had = next((at for at, item in enumerate(turn) if Mark.of(item).words not in (e.words for e in earlier)), None)
        return [] if had is None else turn[had:]


def _overlap(first: tuple[str, ...] | list[str], second: list[str]) -> int:
    """The length of the longest end of `first` with which `second` begins. A store may drop its oldest items."""
    starts = (at for at in range(max(len(first) - len(second), 0), len(first)) if first[at] == second[0])
    return next((len(first) - at for at in starts if list(first[at:]) == second[: len(first) - at]), 0)


def _text(content: Any) -> Any:
    if isinstance(content, list) and all(isinstance(part, dict) and "text" in part for part in content):
        return "".join(str(part["text"]) for part in content)
    return content
