import pytest

from pinfold.model.constitution import Source
from pinfold.model.errors import Invalid, LimitExceeded
from pinfold.model.settings import Settings
from pinfold.rules.constitution import check_constitution, parse_engine

POLICY = '@id("no-leaks") forbid (principal, action, resource); @id("all") permit (principal, action, resource);'
ENGINE = """\
enforcement_rules:
  - name: leaks
    detect:
      trigger:
        receipt_kind: constitution.evaluate.deny
        deny_reason: forbid_rule_matched
        forbid_rule_id: no-leaks
      count_threshold: 2
      time_window: 60s
      group_by: principal
    coach: {cooldown: 1s, guidance_template: "Stop."}
    quarantine:
      escalate_after: 2h
      compliance_check: {no_more_of: no-leaks, for: 5m}
    evict:
      escalate_after: 30d
      require_countersign: false
    severity: high
"""
EXPECTED = {
    "name": "leaks",
    "detect": {
        "trigger": {
            "receipt_kind": "constitution.evaluate.deny",
            "deny_reason": "forbid_rule_matched",
            "forbid_rule_id": "no-leaks",
        },
        "count_threshold": 2,
        "time_window": "1m",
        "group_by": "principal",
    },
    "coach": {"cooldown": "1s", "guidance_template": "Stop."},
    "quarantine": {
        "escalate_after": "2h",
        "expires_after": None,
        "compliance_check": {"no_more_of": "no-leaks", "for": "5m"},
    },
    "evict": {"escalate_after": "30d", "require_countersign": False},
    "severity": "high",
}


def rules(text):
    source = Source("engine.yaml", text)
    engine = check_constitution(Source("c.cedar", POLICY), source, {}, Settings()).engine
    assert parse_engine(source) == engine
    return engine.model_dump(mode="json")["enforcement_rules"]


def edited(old, new):
    assert old in ENGINE
    return ENGINE.replace(old, new, 1)


SPELLINGS = {
    "plain": ENGINE,
    "document markers": f"%YAML 1.1\n---\n{ENGINE}...\n",
    "a marker at the end": f"---\n{ENGINE}---\n",
    "empty sections": f'schema_version: "1.1.0"\npredicates: []\nscoring_rules:\nprocedures: {{}}\n{ENGINE}',
    "no for false": edited("false", "no"),
    "Off for false": edited("false", "Off"),
    "capitals": edited("high", "HIGH").replace("principal", "Principal").replace("constitution.", "Constitution."),
    "a quoted count": edited("threshold: 2", 'threshold: "2"'),
    "a duration in words": edited("60s", "1 Minute"),
    "tabs after colons": ENGINE.replace(": ", ":\t"),
    "tabs at line ends": ENGINE.replace("\n", "\t\n\t\n"),
    "tabs before comments": ENGINE.replace("\n", "\t# note\n"),
    "an alias": edited("id: no-leaks", "id: &rule no-leaks").replace("of: no-leaks", "of: *rule"),
}


@pytest.mark.parametrize("text", SPELLINGS.values(), ids=SPELLINGS)
def test_spellings_mean_the_same(text):
    assert rules(text) == [EXPECTED]


@pytest.mark.parametrize("text", ["", "# none\n", "---\n", "{}", "enforcement_rules:\n", "enforcement_rules: []"])
def test_a_file_may_hold_no_rules(text):
    assert rules(text) == []


@pytest.mark.parametrize("name", ["no", "2024", "1.10"])
def test_a_name_stays_as_typed(name):
    assert rules(edited("name: leaks", f"name: {name}"))[0]["name"] == name


@pytest.mark.parametrize("typed", ["on_behalf_of", "On_Behalf_Of", "' on_behalf_of '"])
def test_a_rule_can_group_by_end_user(typed):
    assert rules(edited("principal", typed))[0]["detect"] == EXPECTED["detect"] | {"group_by": "on_behalf_of"}


def test_a_rule_can_be_merged_into_another():
    text = edited("- name", "- &first\n    name") + "  - {<<: *first, name: second, coach: null, evict: ~}\n"
    assert rules(text) == [EXPECTED, EXPECTED | {"name": "second", "coach": None, "evict": None}]


FAULTS = {
    "top key": (edited("enforcement_rules", "enforcement_rule"), 1, "no key 'enforcement_rule'", "'enforcement_rules'"),
    "rule key": (edited("quarantine", "quarentine"), 12, "no key 'quarentine'", "'quarantine'"),
    "required key": (edited("time_window", "timeWindow"), 9, "no key 'timeWindow'", "'time_window'"),
    "key with an alias": (edited("for:", "fore:"), 14, "no key 'fore'", "'for'"),
    "key at the wrong level": (edited("      group_by", "    group_by"), 10, "no key 'group_by'", "under detect"),
    "missing key": (edited("      count_threshold: 2\n", ""), 3, "'count_threshold' is missing", ""),
    "repeated key": (ENGINE + "    severity: low\n", 19, "already given on line 18", "Keep one"),
    "repeated name": (ENGINE + ENGINE.partition("\n")[2], 19, "already named 'leaks'", "own name"),
    "unsupported section": (ENGINE + "procedures:\n  - name: x\n", 19, "not supported", "Remove"),
    "receipt kind": (edited("evaluate.deny", "evaluate.denied"), 5, "no receipt_kind", "'constitution.evaluate.deny'"),
    "deny reason": (edited("rule_matched", "rule_match"), 6, "no deny_reason", "'forbid_rule_matched'"),
    "grouping": (edited("principal", "on-behalf-of"), 10, "no group_by 'on-behalf-of'", "'on_behalf_of'"),
    "severity": (edited("high", "hihg"), 18, "no severity 'hihg'", "'high'"),
    "rule id": (edited("id: no-leaks", "id: no_leaks"), 7, "@id 'no_leaks'", "'no-leaks'"),
    "id of a permit": (edited("of: no-leaks", "of: all"), 14, "no forbid", "no-leaks"),
    "bare number": (edited("60s", "60"), 9, "'60' is not a duration", "a unit"),
    "unknown unit": (edited("30d", "30 dys"), 16, "'30 dys' is not a duration", "30d"),
    "no duration": (edited(" 2h", ""), 13, "escalate_after has no value", ""),
    "zero window": (edited("60s", "0s"), 9, "zero", "60s"),
    "zero count": (edited("threshold: 2", "threshold: 0"), 8, "greater than or equal to 1", ""),
    "true as a count": (edited("threshold: 2", "threshold: true"), 8, "integer", ""),
    "not a boolean": (edited("false", "maybe"), 17, "boolean", ""),
    "reason on a pass": (edited("evaluate.deny", "evaluate.pass"), 6, "never has", "constitution.evaluate.deny"),
    "reason of another step": (edited("forbid_rule_matched", "out_of_scope"), 6, "never has", "capability.check.deny"),
    "rule id with no_permit": (edited("forbid_rule_matched", "no_permit"), 7, "never names a rule", "Leave out"),
    "rule id on another kind": (
        edited("constitution.evaluate.deny\n        deny_reason: forbid_rule_matched", "tool.call"),
        6,
        "never names a rule",
        "constitution.evaluate.deny",
    ),
    "receipt of no agent": (edited("evaluate.deny", "activate"), 5, "no agent", ""),
    "false as a stage": (edited('{cooldown: 1s, guidance_template: "Stop."}', "false"), 11, "mapping", "null"),
    "rules without a dash": (edited("  - name", "    name"), 1, "must be a list", "dash"),
    "a list at the top": ("- name: x", 1, "must be a mapping", "enforcement_rules"),
    "a list as a value": (edited("high", "[high]"), 18, "single value", ""),
    "tab for indentation": (edited("      count", "\tcount"), 8, "not YAML", "spaces, not tabs"),
    "no-break space": (edited("name: ", "name:\xa0"), 2, "no-break space", "plain"),
    "open quote": (edited('"Stop."', '"Stop.'), 11, "not YAML", ""),
    "no space after a colon": (edited("window: 60s", "window:60s"), 9, "not YAML", ""),
    "two documents": (f"{ENGINE}---\n{ENGINE}", 20, "second document", "---"),
    "control character": (edited("high", "hi\0gh"), 18, "control character", "UTF-8"),
    "escape out of range": (edited("Stop.", r"\UFFFFFFFF"), 11, "escape", ""),
    "lone surrogate": (edited("Stop.", r"\ud800"), 11, "guidance_template", ""),
    "tag": (edited("high", "!!python/name:os.getcwd high"), 18, "tag", ""),
    "alias of itself": ("schema_version: &a [*a]", 1, "no anchor &a", ""),
}


@pytest.mark.parametrize(("text", "line", "what", "advice"), FAULTS.values(), ids=FAULTS)
def test_a_fault_is_refused_with_its_line(text, line, what, advice):
    with pytest.raises(Invalid) as refusal:
        rules(text)
    assert refusal.value.message.startswith(f"engine.yaml:{line}: ")
    assert what in refusal.value.message
    assert advice in refusal.value.advice


def aliases(width):
    return "a0: &a0 x\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * width}]\n" for n in range(30))


EXCESSES = {
    "brackets": ("a: " + "[" * 100_000, "levels of nesting"),
    "dashes": ("- " * 100_000, "levels of nesting"),
    "aliases that deepen": (aliases(1), "levels of nesting"),
    "aliases that multiply": (aliases(9), "100,000 values"),
    "size": ("#" * (2**20 + 1), "PINFOLD_MAX_POLICY_BYTES"),
}


@pytest.mark.parametrize(("text", "what"), EXCESSES.values(), ids=EXCESSES)
def test_an_excess_is_refused(text, what):
    with pytest.raises(LimitExceeded, match=rf"^engine\.yaml:\d+: .*{what}"):
        rules(text)
