from datetime import UTC, datetime
from pathlib import Path

import pytest

from pinfold import Invalid
from pinfold.model.constitution import Source
from pinfold.rules.deriving import tag_envelope
from pinfold.rules.engine_file import check_engine
from pinfold.rules.reading import Reading

NOON = datetime(2027, 3, 1, 12, tzinfo=UTC)


def tags_of(text):
    return check_engine(Source("engine.yaml", text), ()).tags


def test_tags_can_be_declared_on_one_line():
    tags = tags_of(
        "tags: {verified_citations: {attested_by: checker, quorum: 2}, past_deadline: {after: 2027-03-01T12:00:00Z}}"
    )
    (attested,), (deadline,) = tags["verified_citations"], tags["past_deadline"]
    assert (attested.attested_by, attested.quorum, deadline.after) == ("checker", 2, NOON)


@pytest.mark.parametrize(
    "typed",
    [
        "2027-03-01t12:00:00.000z",
        "2027-03-01 12:00 UTC",
        "2027-03-01T13:00:00+01:00",
        "2027-03-01 7:00 -0500",
        "2027-03-01 7:00 UTC-5",
        "2027-03-01 17:30 GMT+5:30",
        "2027-03-01 13:00 Europe/Berlin",
    ],
)
def test_a_deadline_is_read_as_people_type_it(typed):
    assert tags_of(f"tags:\n  late:\n    after: {typed}\n")["late"][0].after == NOON


@pytest.mark.parametrize(
    ("entry", "complaint"),
    [
        ("after: 2027-03-01", "is not one certain moment.*Write the date, the time and the zone"),
        ("after: 2027-03-01T12:00:00", "is not one certain moment"),
        ("after: 01/03/2027 12:00 UTC", "is not one certain moment"),
        ("after: 2027-03-01 12:00 CST", "is not one certain moment"),
        ("after: 1803902400", "is not one certain moment"),
        ("after: 2027-02-30T12:00Z", "after: day .*range"),
        ("after: 2027-03-28 02:30 Europe/Berlin", "skip or repeat"),
        ("after: 2027-10-31 02:30 Europe/Berlin", "skip or repeat"),
        ("after: 2027-03-01 12:00 Europe/Berlim", "there is no time zone"),
        ("after:", "after has no value"),
        ("atested_by: checker", "there is no key 'atested_by' here.*Did you mean 'attested_by'"),
        ("{attested_by: checker, quorum: 0}", "quorum: .*greater than or equal to 1"),
        ("{attested_by: checker, after: 2027-03-01T12:00Z}", "an attested tag takes no after"),
        ("[{attested_by: checker}, {matches: x}]", "one entry only"),
        ("{quorum: 2}", "a quorum needs attested_by"),
        ("{tagged: bid}", "the entry has no condition"),
        ("{tagged: [], matches: x}", "tagged names no tag"),
        ("{tagged: t, matches: x}", "'t' is derived"),
        ("{above: 5}", "above needs a field"),
        ("{field: amount}", "compared with nothing"),
        ("{field: $.amount, above: 5}", "is not a field"),
        ("{field: amount, above: '1,000'}", "'1,000' is not a number"),
        ("{field: amount, above: nan}", "'nan' is not a number"),
        ("{field: amount, above: 5, below: 5}", "no number is between 5 and 5"),
        (r"matches: '(a)\1'", "backreferences are not supported"),
        (r"matches: '\w{1000}'", "exceeds size limit"),
        (r'matches: "\bsecret\b"', "single quotes"),
        ("matches: /secret/i", "no slashes around it"),
        ("matches: " + "a" * 1001, "more than 1,000 characters"),
    ],
    ids=lambda value: value[:40],
)
def test_a_bad_entry_is_refused_with_its_line(entry, complaint):
    with pytest.raises(Invalid, match=rf"^engine\.yaml:[34]: .*{complaint}"):
        tags_of(f"tags:\n  fine: {{matches: x}}\n  t:\n    {entry}\n")


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("tag: {}", "1: there is no key 'tag' here.*Did you mean 'tags'"),
        ("tags: [verified]", "1: tags must be a mapping"),
        ("tags:\n  verified: checker", "2: verified must be a mapping.*attested_by"),
        ("tags:\n  verified:\n", "2: verified must be a mapping"),
        ("tags:\n  verified: []", "2: nothing gives the tag"),
        ("tags:\n  a: {matches: x}\n  A: {matches: x}", "3: the tags 'a' and 'A' look alike"),
        ("tags:\n  a:\n  - matches: x\n  - matches: x\n    field: a..b", "5: 'a..b' is not a field"),
    ],
)
def test_a_bad_section_is_refused_with_its_line(text, complaint):
    with pytest.raises(Invalid, match=rf"^engine\.yaml:{complaint}"):
        tags_of(text)


def test_the_manuals_example_works():
    manual = (Path(__file__).parents[2] / "docs/tags.md").read_text(encoding="utf-8")
    tags = tags_of(manual.split("```yaml\n")[1].split("```")[0])
    bid = Reading('{"bid": {"amount": 100000.01}, "pay": "4111 1111 1111 1111"}')
    tagging = tag_envelope(tags, ["submission", "rfp:RFP-101"], bid, NOON.replace(day=2), {})
    assert tagging.derived == ("card_number", "high_value", "past_deadline")
