"""The application's own facts: how one is declared, asked for and answered."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal

from pydantic import TypeAdapter

from pinfold.model.base import Digest, Frozen, Name, Names
from pinfold.model.canonical import fingerprint
from pinfold.model.documents import Presenting

Failure = Literal["absent", "raised", "timed_out", "invalid"]


class FactRecord(Frozen):
    name: Name
    arguments: Names = ()
    """Those that a tool must have, for the fact to apply to it. With none it applies to every tool and send."""
    returns: str
    """As text, the JSON Schema of an object whose one property is the fact."""

    @property
    def digest(self) -> str:
        return fingerprint(self.name, self.arguments, self.returns)


class Answer(Frozen):
    declaration: Digest
    """Of the record that it answers. It counts for no other."""
    value: Any = None
    failure: Failure | None = None


ANSWERS = TypeAdapter(dict[Name, Answer])


class Informed(Presenting):
    """A request that the constitution may need facts about."""

    facts_digest: Digest | None = None
    """Of the providers' answers, by name."""
    within: Digest | None = None
    """Outside a run, the outermost call whose tool makes this request. That call holds the labels."""


class FactsNeeded(Exception):
    """A rule has reached a fact that the request does not answer. Nothing was written: ask, and submit again."""

    def __init__(
        self, facts: Sequence[FactRecord], arguments: Mapping[str, Any], agent: str, on_behalf_of: str | None
    ) -> None:
        super().__init__(f"the constitution needs the facts {', '.join(fact.name for fact in facts)}")
        self.facts = facts
        self.arguments = arguments
        """As they are judged, and only those that the tool declares."""
        self.agent = agent
        self.on_behalf_of = on_behalf_of
