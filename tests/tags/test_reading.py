import json

import pytest

from pinfold.model.tags import TagSource
from pinfold.rules.reading import Reading


@pytest.mark.parametrize(
    ("condition", "written", "answer"),
    [
        ({"above": "0.3"}, "0.3", False),
        ({"above": "0.3"}, "0.30000000000000000000000000000000000001", True),
        ({"at_least": "0.1"}, "1e-1", True),
        ({"above": "9007199254740992"}, "9007199254740993", True),
        ({"above": "1"}, "9" * 5000, True),
        ({"above": "1"}, "1e999999999", True),
        ({"above": "1"}, "1e" + "9" * 30, None),
        ({"above": "1"}, "NaN", None),
        ({"above": "1"}, '"Infinity"', None),
        ({"above": "1"}, "[" * 5000 + "]" * 5000, None),
        ({"below": "100_000"}, '"99999.99"', True),
        ({"below": "100"}, '"1,000"', None),
        ({"above": "1", "at_most": "5"}, "5", True),
        ({"above": "1", "at_most": "5"}, "1", False),
        ({"equals": "1"}, "1.0", True),
        ({"equals": "1"}, "2", False),
        ({"equals": "1"}, "true", None),
        ({"equals": "1.1"}, '"1.1"', True),
        ({"equals": "1.1"}, '"1.10"', None),
        ({"equals": "True"}, "true", True),
        ({"equals": "true"}, "false", False),
        ({"equals": "true"}, '"yes"', None),
        ({"equals": "EUR"}, '"\\u0045UR"', True),
        ({"equals": "EUR"}, '"eur"', False),
        ({"equals": "EUR"}, '["EUR"]', None),
        ({"matches": "^RFP-[0-9]+$"}, '"RFP-101"', True),
        ({"matches": "^RFP-[0-9]+$"}, '"RFP-101\\n"', False),
        ({"matches": "101"}, "101", None),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_field_is_compared_exactly_or_not_at_all(condition, written, answer):
    source = TagSource(field="bid.x", **condition)
    assert Reading(f'{{"bid": {{"x": {written}}}}}').meets(source) is answer


@pytest.mark.parametrize(
    ("pattern", "written", "answer"),
    [
        ("secret", "no such thing, in C:\\temp", False),
        ("(?i)secret", "a SECRET", True),
        ("secret", '{"a": ["\\u0073ecret"]}', True),
        ("secret", '{"\\u0073ecret": 1}', True),
        ("^secret$", '{"a": "secret", "a": 1}', None),
        ("secret", '{"a": "public", "a": 1}', False),
        ("notice", '{"a": "\\notice"}', None),
        ("secret", '{"a": "\\ud800 \\u0073ecret"}', True),
        (r"top\ssecret", json.dumps({"a": "top\nsecret"}), True),
        (r"^\d{16}$", '{"card": 4111111111111111}', True),
        ("a/b😀", '"a\\/b\\ud83d\\ude00"', True),
        ("secret", 'Here: {"a": "\\u0073ecret"}', None),
        ("secret", json.dumps({"inner": '{"a": "\\u0073ecret"}'}), None),
        ("secret", "\\" + "u005c" * 50 + "u0073ecret", None),
        # A backtracking engine would never finish this one.
        ("^(a+)+$", "a" * 100_000 + "b", False),
    ],
    ids=lambda value: ascii(value)[:30],
)
def test_a_pattern_is_found_however_its_text_is_escaped(pattern, written, answer):
    assert Reading(written).meets(TagSource(matches=pattern)) is answer
