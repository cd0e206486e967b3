"""Which tags an envelope really has."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from datetime import datetime

from pinfold.model.tags import TagRules, TagSource, folded
from pinfold.model.verdict import Denial, DenyReason, deny
from pinfold.rules.reading import Answer, Reading, any_of


@dataclass(frozen=True)
class Tagging:
    held: tuple[str, ...]
    """The claims that stand, and what the gate derived."""
    derived: tuple[str, ...] = ()
    undecided: tuple[str, ...] = ()
    """Derived tags for which the content could not be read."""
    false_claims: Mapping[str, Denial] = field(default_factory=dict)


def attested_tags(rules: TagRules) -> dict[str, TagSource]:
    return {tag: sources[0] for tag, sources in rules.items() if sources[0].attested_by}


def tag_envelope(
    rules: TagRules, claimed: Collection[str], payload: Reading | None, now: datetime, signatures: Mapping[str, int]
) -> Tagging:
    """`signatures` counts the good ones for each attested tag that is claimed. Without a payload, none is read."""
    attested, alike = attested_tags(rules), set(map(folded, claimed))
    answers = {
        tag: any_of(_gives(source, alike, payload, now) for source in sources)
        for tag, sources in rules.items()
        if tag not in attested
    }
    derived = sorted(tag for tag, answer in answers.items() if answer)
    reserved = {folded(tag): tag for tag in rules}
    false_claims = {}
    for tag in claimed:
        if tag in attested:
            if (count := signatures.get(tag, 0)) < attested[tag].quorum:
                false_claims[tag] = _not_attested(tag, attested[tag], count)
        elif tag in answers:
            if not answers[tag]:
                false_claims[tag] = deny(DenyReason.TAG_RESERVED, f"Only the gate gives the tag {tag}. Leave it off.")
        elif twin := reserved.get(folded(tag)):
            message = f"The tag {tag} could be taken for {twin}, which is reserved. Leave it off."
            false_claims[tag] = deny(DenyReason.TAG_RESERVED, message)
    return Tagging(
        held=tuple(sorted(set(claimed).difference(false_claims).union(derived))),
        derived=tuple(derived),
        undecided=tuple(sorted(tag for tag, answer in answers.items() if answer is None)),
        false_claims=false_claims,
    )


def to_be_read(rules: TagRules, claimed: Collection[str], now: datetime) -> list[TagSource]:
    """The entries that `tag_envelope` will put to the payload."""
    alike = set(map(folded, claimed))
    return [each for sources in rules.values() for each in sources if each.reads_content and _applies(each, alike, now)]


def _applies(source: TagSource, claimed: set[str], now: datetime) -> bool:
    return (source.after is None or now > source.after) and claimed.issuperset(map(folded, source.tagged))


def _gives(source: TagSource, claimed: set[str], payload: Reading | None, now: datetime) -> Answer:
    if not _applies(source, claimed, now):
        return False
    return payload.meets(source) if payload else not source.reads_content


def _not_attested(tag: str, source: TagSource, count: int) -> Denial:
    return deny(
        DenyReason.TAG_NOT_ATTESTED,
        f"The tag {tag} needs this exact content to be attested by {source.quorum} other agent(s) in good standing "
        f"with the role {source.attested_by}, and it has {count}. Have it attested, and send it unchanged.",
    )
