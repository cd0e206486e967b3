"""Labels that could not work as meant are refused at activation."""

import pytest

from pinfold import Invalid
from pinfold.model.constitution import Source
from pinfold.model.settings import Settings
from pinfold.rules.constitution import check_constitution
from tests.gate.rig import PERMIT, cases, forbid, on_sqlite
from tests.labels.support import ENGINE, govern
from tests.test_docs import blocks

TOOLS = {name: {"type": "object", "properties": {}} for name in ("look", "review", "fetch_page", "send_email", "vouch")}


def check(condition="true", engine=ENGINE):
    policy = Source("rules.cedar", PERMIT + forbid("rule", condition))
    return check_constitution(policy, Source("engine.yaml", engine), TOOLS, Settings.load())


@cases(
    ("line", "message"),
    {
        "unknown tool": ("web: {tools: [lok]}", "no tool 'lok'.*Did you mean 'look'"),
        "unknown remover": ("web: {removed_by: [reveiw]}", "no tool 'reveiw'.*Did you mean 'review'"),
        "unknown key": ("web: {tool: [look]}", "no key 'tool'.*Did you mean 'tools'"),
        "unknown tool, not in a list": ("web: {tools: lok}", "no tool 'lok'"),
        "blank": ("web: {tools: }", "tools has no value"),
        "no mapping": ("web: [look]", "must be a mapping.*tools, agents, roles, removed_by"),
        "gives and removes": ("web: {tools: [look], removed_by: [look]}", "both gives and removes"),
        "star alone": ('"*": {tools: [look]}', "wrong place"),
        "star inside": ("a:*:b: {tools: [look]}", "wrong place"),
        "star after a part": ("a:b*: {tools: [look]}", "wrong place"),
        "too long": ("w" * 129 + ": {tools: [look]}", "128"),
        "repeated": ("untrusted: {}", "already given on line 2"),
    },
)
def test_a_bad_declaration_is_refused_with_its_line(line, message):
    with pytest.raises(Invalid, match=f"(?s)engine.yaml:4: .*{message}"):
        check(engine=f"{ENGINE}  {line}\n")


@cases(
    ("condition", "message"),
    {
        "misspelt": ('context.labels.contains("untrsted")', "nothing gives.*Did you mean 'untrusted'"),
        "in a set": ('context.labels.containsAny(["untrusted", "web"])', "nothing gives the label 'web'"),
        "foreign": ('context.foreign_labels.contains("vendr:*")', r"nothing gives.*Did you mean 'vendor:\*'"),
        "family": ('context.labels.contains("vendor:*")', "Only context.foreign_labels"),
    },
)
def test_a_rule_that_waits_for_a_label_which_nothing_gives_is_refused(condition, message):
    with pytest.raises(Invalid, match=f"(?s)rules.cedar:2: .*{message}"):
        check(condition)


@pytest.mark.parametrize(
    "condition",
    [
        'context.labels.containsAll(["untrusted", "vendor:anyone", "client:alpha", "retired"])',
        'context.foreign_labels.containsAny(["vendor:*", "client:*"])',
        "context.labels.contains(context.on_behalf_of)",
        'context.labels.contains(if "a" == context.on_behalf_of then "untrusted" else "retired")',
        'context.tags.contains("labels")',
    ],
)
def test_a_rule_may_name_whatever_is_declared(condition):
    assert "rule" in check(condition, ENGINE + "  client:alpha: {agents: [alpha]}\n  retired: {}\n").rule_ids


@on_sqlite
def test_a_label_for_an_agent_that_does_not_exist_gets_a_warning(rig):
    (warning,) = govern(rig, PERMIT, "labels: {outside: {agents: [bobb]}}").warnings
    assert "Did you mean 'bob'" in warning


def test_the_guides_examples_activate():
    policies, engines = (blocks("docs/provenance.md", language) for language in ("cedar", "yaml"))
    checked = [
        check_constitution(Source("rules.cedar", policy), Source("engine.yaml", engine), TOOLS, Settings.load())
        for policy, engine in zip(policies, engines, strict=True)
    ]
    assert [len(each.rule_ids) for each in checked] == [1, 1, 1]
