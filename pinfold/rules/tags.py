"""Refuses `tags` of `engine.yaml` that could not work as their author meant."""

from collections.abc import Iterable, Iterator

from pinfold.model.constitution import ToolRecord
from pinfold.model.engine import Engine
from pinfold.model.errors import Invalid
from pinfold.model.tags import TagRules, TagSource, folded
from pinfold.rules.known import Fault, Known

# So that a receipt can always list them.
_MOST_TAGS = 64
_COMPARISONS = ("equals", "above", "at_least", "below", "at_most")
_KINDS = "Give it attested_by, after, matches, or a field with a comparison."


def faults(engine: Engine, known: Known) -> Iterator[Fault]:
    if len(engine.tags) > _MOST_TAGS:
        yield ("tags",), f"there are more than {_MOST_TAGS} tags", "One tag can have a list of entries."
    seen: dict[str, str] = {}
    for tag, sources in engine.tags.items():
        if (twin := seen.setdefault(folded(tag), tag)) != tag:
            yield ("tags", tag), f"the tags {twin!r} and {tag!r} look alike", "Keep one of them."
        if not sources:
            yield ("tags", tag), f"nothing gives the tag {tag!r}", _KINDS
        for position, source in enumerate(sources):
            for key, what, advice in _source_faults(source, len(sources), engine.tags):
                yield ("tags", tag, position, key), what, advice


def check_tool_tags(engine: Engine, engine_file: str, tools: Iterable[ToolRecord]) -> None:
    """A tool's tags reach rules and caveats unchecked, so none may be reserved."""
    reserved = set(map(folded, engine.tags))
    for tool in tools:
        for tag in tool.tags:
            if folded(tag) in reserved:
                raise Invalid(
                    f"the tool {tool.name} declares the tag {tag!r}, which {engine_file} reserves",
                    "Only envelopes have attested and derived tags. Take it off the tool.",
                )


def _source_faults(source: TagSource, siblings: int, rules: TagRules) -> Iterator[tuple[str, str, str]]:
    given = source.model_fields_set
    if source.attested_by:
        if other := min(given - {"attested_by", "quorum"}, default=None):
            yield other, f"an attested tag takes no {other}", "Declare two tags, and let a rule ask for both."
        if siblings > 1:
            yield "attested_by", "an attested tag has one entry only", "Declare a tag for each."
        return
    if "quorum" in given:
        yield "quorum", "a quorum needs attested_by", "Name the role whose agents attest the tag."
    comparison = next((key for key in _COMPARISONS if key in given), None)
    if comparison and not source.field:
        yield comparison, f"{comparison} needs a field", "Name one, as in `field: bid.amount`."
    if source.field and not (comparison or source.matches):
        yield "field", "the field is compared with nothing", f"Add one of {', '.join(_COMPARISONS)}, matches."
    if source.field and "" in source.field.split("."):
        yield "field", f"{source.field!r} is not a field", "Join keys with single dots, as in bid.amount."
    if source.field and (source.field.startswith(("$.", "/")) or "[" in source.field):
        yield "field", f"{source.field!r} is not a field", "Join the keys of objects with dots, as in bid.amount."
    if "tagged" in given and not source.tagged:
        yield "tagged", "tagged names no tag", "Leave it out if the entry is for every envelope."
    if not (source.after or source.reads_content):
        yield "tagged", "the entry has no condition", _KINDS
    lows, highs = ((source.above, True), (source.at_least, False)), ((source.below, True), (source.at_most, False))
    for low, over in lows:
        for high, under in highs:
            if low is not None and high is not None and (low > high or (low == high and (over or under))):
                yield "field", f"no number is between {low} and {high}", "For either of two, give a list of entries."
    derived = {folded(tag) for tag, sources in rules.items() if not any(each.attested_by for each in sources)}
    for tag in source.tagged:
        if folded(tag) in derived:
            yield "tagged", f"{tag!r} is derived, and tagged looks at what the sender claims", "Repeat its conditions."
