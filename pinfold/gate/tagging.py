"""Puts an envelope's real tags, in place of those that it claims, before capabilities and the constitution."""

import weakref
from collections.abc import Sequence
from typing import Any

from pinfold.gate.attesting import Signatures
from pinfold.gate.procedure import Procedure
from pinfold.model.capability import SEND, ActionDescriptor, CapabilityCheck
from pinfold.model.envelope import Envelope
from pinfold.model.verdict import Denial, DenyReason
from pinfold.rules import trials
from pinfold.rules.capabilities import Link
from pinfold.rules.cedar.tag_reads import possibilities
from pinfold.rules.constitution import Question
from pinfold.rules.deriving import Tagging, tag_envelope, to_be_read

_MOST_NAMED = 3


class EnvelopeTags:
    def __init__(self, send: Procedure[Envelope], signatures: Signatures) -> None:
        self._send: Procedure[Envelope] = weakref.proxy(send)  # In a cycle, each send would be left to the collector.
        constitution = send.ledger.constitution
        tagging, self._signatures = Tagging(send.request.tags), signatures.that_count()
        if constitution and (rules := constitution.engine.tags):
            counts = {tag: len(rows) for tag, rows in self._signatures.items()}
            payload, claimed, now = send.submission.reading, send.request.tags, send.ledger.now
            payload.prepare(to_be_read(rules, claimed, now), send.agent.name)
            tagging = tag_envelope(rules, claimed, payload, now, counts)
        self._tagging = tagging
        self.held, self.undecided = tagging.held, tagging.undecided
        self._possible = possibilities(constitution.policy, self.undecided) if constitution and self.undecided else [()]

    @property
    def attestations(self) -> list[str]:
        """The ids of the receipts that were counted."""
        return [row.receipt_id for rows in self._signatures.values() for row in rows]

    def evidence(self) -> dict[str, Any]:
        if not (self._tagging.derived or self.undecided or self._signatures):
            return {}
        evidence = {
            "derived_tags": list(self._tagging.derived),
            "undecided_tags": list(self.undecided),
            "attested": [{"tag": tag, "by": [row.agent for row in rows]} for tag, rows in self._signatures.items()],
        }
        if self._send.agent.outside:
            del evidence["attested"]  # The receipt's causes still lead the operator to them.
        return {name: value for name, value in evidence.items() if value}

    def under(self, chain: Sequence[Link], action: ActionDescriptor) -> ActionDescriptor:
        """An undecided tag is there for a caveat that bars it, and missing for one that needs it."""
        if not self.undecided:
            return action
        barred = {tag for link in chain for tag in link.capability.caveats.never_if_tagged if tag in self.undecided}
        return action.model_copy(update={"tags": (*action.tags, *barred)}) if barred else action

    def each_way(self, questions: Sequence[Question]) -> Sequence[Question]:
        """The questions, for each way in which the undecided tags could fall."""
        return trials.each_way(questions, self._possible) if self.undecided else questions

    def check_claims(self) -> Denial | None:
        false_claims, constitution = self._tagging.false_claims, self._send.ledger.constitution
        if not (false_claims and constitution):
            return None
        honest = self._send.questions()
        self._send.keep_questions(honest)
        return trials.refusal_of_lies(constitution.policy, honest, false_claims)

    def check_decidable(self) -> Denial | None:
        return trials.UNDECIDABLE if self._possible is None else None

    def explained(self, denial: Denial) -> Denial:
        """Tells the sender if unreadable content may be why it was refused."""
        suspects: Sequence[str] = ()
        if denial.deny_reason is DenyReason.CAVEAT_UNMET or self._possible is None:
            suspects = self.undecided
        elif denial.deny_reason in (DenyReason.FORBID_RULE_MATCHED, DenyReason.NO_PERMIT):
            suspects = sorted({tag for tags in self._possible for tag in tags})
        if not suspects:
            return denial
        note = (
            f"The gate could not tell from the content whether it has the tag {', '.join(suspects[:_MOST_NAMED])}"
            ", so it had to pass either way. Send plain JSON, with each field once and of its usual type, "
            "and shorten a very long text."
        )
        return denial.model_copy(update={"message": f"{denial.message} {note}"})


def tags_of_check(check: Procedure[CapabilityCheck]) -> tuple[str, ...]:
    """A check proves nothing about a payload, so the only reserved tags that it has are those of the clock."""
    constitution, request = check.ledger.constitution, check.request
    if not (constitution and constitution.engine.tags):
        return request.tags
    # The holders of the chain are still to be locked, so this may restart the transaction once.
    tagging = tag_envelope(constitution.engine.tags, request.tags, None, check.ledger.now, {})
    return tuple(tag for tag in tagging.held if request.action == SEND or tag not in tagging.derived)
