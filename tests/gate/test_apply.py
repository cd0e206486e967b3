"""Applying an app's declarations, and activating a constitution."""

import pytest

from pinfold import App, Invalid, Scope, Swarm
from pinfold.model.capability import CALL
from tests.gate.rig import (
    EVICT_AT_ONCE,
    PERMIT,
    POLICY,
    QUARANTINE_AT_ONCE,
    SENDING,
    cases,
    forbid,
    in_open_swarm,
    kinds,
    plain_agent,
    reason,
    rule,
)

LARGE = forbid("large", "context.args.amount > 100", '== Yutha::Action::"tool:pay"') + PERMIT


def granting(rig, **options):
    app = rig.app()
    app.grant("alice", "mail", SENDING, **options)
    return app


def statuses(rig):
    return [capability.status for capability in rig.swarm.capabilities("alice")]


def snapshot(rig):
    return rig.everything(), sorted((rig.core.home / "keys").rglob("*"))


def pay_in_words():
    def pay(amount: str) -> None: ...

    return pay


def test_applying_again_changes_nothing_and_needs_no_operators_key(rig):
    assert rig.swarm.apply(granting(rig, expires="1h", rate="5/1m")).changes == ("issued mail to alice",)
    rig.core.keyring.operator_file.unlink()
    rig.reopen()
    rig.wait("2h")
    before = snapshot(rig)
    assert rig.swarm.apply(granting(rig, expires="60m", rate="5/minute")).changes == ()
    assert snapshot(rig) == before


def test_a_changed_declaration_supersedes_and_a_dropped_one_ends(rig):
    by_hand = rig.issue()
    rig.swarm.apply(granting(rig, delegable=True))
    bobs = rig.narrow(rig.swarm.capabilities()[-1].id, to="bob").id
    rig.swarm.apply(granting(rig, only_if_tagged=["ok"]))
    assert statuses(rig) == ["active", "revoked", "active"]
    assert reason(rig.send(capability="mail")) == "caveat_unmet"
    assert reason(rig.send("bob", capability=bobs)) == "capability_revoked"
    rig.swarm.apply(rig.app())
    assert (statuses(rig), reason(rig.send(capability=by_hand))) == (["active", "revoked", "revoked"], "allow")
    assert rig.swarm.apply(granting(rig)).changes == ("issued mail to alice",)


def test_a_revoked_declaration_stays_revoked_whatever_the_clock_or_the_declaration_does(rig):
    for count in range(1, 6):
        rig.swarm.apply(granting(rig, rate=f"{count}/1m"))
        rig.now = rig.now.replace(hour=12 - count)
    rig.swarm.revoke_capability(next(c.id for c in rig.swarm.capabilities() if c.status == "active"))
    for app in (granting(rig, rate="5/1m"), rig.app(), granting(rig)):
        applied = rig.swarm.apply(app)
    assert applied.warnings == ("the capability mail of alice was revoked, and stays so. Rename it to issue anew.",)
    assert reason(rig.send(capability="mail")) == "capability_revoked"


@cases(("revoke", "why"), {"ended with the passport": (False, "allow"), "then revoked": (True, "capability_revoked")})
def test_only_a_readmit_brings_back_an_evicted_agents_declarations(rig, revoke, why):
    rig.swarm.apply(granting(rig))
    rig.evict(capability="mail")
    assert rig.swarm.apply(granting(rig)).changes == ()
    assert (rig.standing(), statuses(rig)) == ("evicted", ["revoked"])
    if revoke:
        rig.swarm.revoke_capability(rig.swarm.capabilities()[0].id)
    rig.swarm.readmit("alice")
    rig.swarm.apply(granting(rig))
    assert reason(rig.send(capability="mail")) == why


@cases(
    ("meanwhile", "left"),
    {
        "a revocation": (lambda rig: rig.swarm.revoke_capability(rig.swarm.capabilities()[0].id), ["revoked"]),
        "another apply": (lambda rig: rig.swarm.apply(granting(rig, rate="1/1m")), ["revoked", "active"]),
    },
)
def test_an_apply_does_not_undo_what_came_after_its_plan(rig, meanwhile, left):
    rig.swarm.apply(granting(rig))
    elsewhere = rig.another()
    elsewhere.home = rig.folder
    submit = elsewhere.gate.submit_together
    elsewhere.gate.submit_together = lambda requests: (meanwhile(rig), submit(requests))
    with Swarm(elsewhere) as swarm, pytest.raises(Invalid, match="Apply again"):
        swarm.apply(granting(rig, rate="2/1m"))
    assert statuses(rig) == left


async def test_a_keyed_send_is_the_same_after_its_capability_is_superseded(rig):
    ids = set()
    for rate in ("1/1m", "2/1m"):
        rig.swarm.apply(granting(rig, rate=rate))
        ids.add(await rig.swarm.agent("alice").send("bob", "once", capability="mail", idempotency_key="k"))
    assert (len(ids), rig.mail()) == (1, ["once"])


def test_unchanged_files_are_not_activated_over_the_operators_later_choice(rig):
    (rig.folder / "emergency.cedar").write_text(POLICY + forbid("halt", "true"))
    assert rig.swarm.activate(rig.folder / "emergency.cedar").enforcement_rules == ("leaks", "spam")
    rig.swarm.apply(rig.app(agents=("alice", "bob", "carol", "dave")))
    assert rig.send().denial.rule_ids == ("halt",)
    rig.write(POLICY)
    assert "activated the constitution" in rig.swarm.apply(rig.app()).changes
    assert rig.send().allowed


def test_a_changed_signature_revalidates_the_constitution_and_a_refusal_leaves_nothing(rig):
    rig.write(LARGE)
    rig.swarm.apply(rig.app())
    before = snapshot(rig)
    for tools in ([pay_in_words()], []):
        app = rig.app(agents=("alice", "bob", "carol", "dave"), tools=tools)
        app.grant("alice", "mail", SENDING)
        with pytest.raises(Invalid, match=r"does not fit the app's tools: constitution\.cedar:1"):
            rig.swarm.apply(app)
        assert snapshot(rig) == before
    rig.write(LARGE.replace("> 100", '== "all"'))
    rig.tools = {"pay": pay_in_words()}
    rig.swarm.apply(rig.app())
    assert rig.claim(arguments={"amount": "all"}).verdict.denial.rule_ids == ("large",)


def test_two_apps_share_a_tool_only_if_it_is_the_same(rig):
    with pytest.raises(Invalid, match="different tools named 'pay'"):
        rig.swarm.apply(rig.app("bank", ["dave"], [pay_in_words()]))
    rig.swarm.apply(rig.app("bank", ["dave"], [rig.tools["pay"]]))
    assert rig.claim(agent="dave").verdict.allowed


def test_a_renamed_app_keeps_its_agents_and_may_change_its_tools(rig):
    passports = [agent.id for agent in rig.swarm.agents()]
    rig.swarm.apply(rig.app("store", tools=[pay_in_words()]))
    assert [(agent.id, agent.app) for agent in rig.swarm.agents()] == [(each, "store") for each in passports]


def test_a_capability_for_a_misspelt_tool_is_refused(rig):
    app = rig.app()
    app.grant("alice", "paying", Scope.for_action(CALL, tools=["pey"]))
    with pytest.raises(Invalid, match="Did you mean 'pay'"):
        rig.swarm.apply(app)


@in_open_swarm
def test_a_stranger_does_not_inherit_a_declared_name(rig):
    rig.swarm.register("dave")
    with pytest.raises(Invalid, match="registered itself"):
        rig.swarm.apply(rig.app("bank", ["dave"]))
    assert rig.swarm.agent_info("dave").roles == ()


def test_a_misspelt_constitution_is_refused_with_its_place_and_the_old_one_stays(rig):
    before = rig.everything()
    for policy, rules, fault in [
        (PERMIT + forbid("a", 'context.tgas.contains("x")'), "", r"constitution\.cedar:2: .*tags"),
        (PERMIT + forbid("a", "true", '== Yutha::Action::"tool:pey"'), "", r"constitution\.cedar:2: .*pay"),
        (POLICY, rule(quarantine="escalate_after: 5 minuets"), r"engine\.yaml:2: .*duration"),
        (POLICY, rule(quarantine="escalate_afer: 5m"), r"engine\.yaml:2: .*escalate_after"),
    ]:
        with pytest.raises(Invalid, match=fault):
            rig.govern(policy, rules)
        with pytest.raises(Invalid, match=fault):
            rig.swarm.apply(rig.app())
    assert rig.everything() == before
    assert rig.send(tags=["leak"]).denial.rule_ids == ("no-leaks",)


def test_files_saved_on_windows_are_the_same_files(rig):
    rig.write(POLICY, QUARANTINE_AT_ONCE)
    rig.swarm.apply(rig.app())
    for file in (rig.folder / "constitution.cedar", rig.folder / "engine.yaml"):
        file.write_bytes(b"\xef\xbb\xbf" + file.read_bytes().replace(b"\n", b"\r\n"))
    assert rig.swarm.apply(rig.app()).changes == ()
    activated = rig.swarm.activate(rig.folder / "constitution.cedar", rig.folder / "engine.yaml")
    assert (activated.version, activated.enforcement_rules) == (3, ("leaks",))


def test_a_second_app_cannot_replace_the_first_ones_rules_by_accident(rig):
    (rig.folder / "lax.cedar").write_text(PERMIT)
    other = App("other", [plain_agent("dave")], constitution=rig.folder / "lax.cedar")
    with pytest.raises(Invalid, match="would replace that of the app shop"):
        rig.swarm.apply(other)
    assert reason(rig.send(tags=["leak"])) == "forbid_rule_matched"

    rig.govern(PERMIT)
    rig.write(POLICY, QUARANTINE_AT_ONCE + EVICT_AT_ONCE)
    assert "activated the constitution" not in rig.swarm.apply(other).changes
    (warning,) = rig.swarm.apply(rig.app()).warnings
    assert warning.startswith("the active constitution is not this app's")


@cases(("kept", "warning"), {"engine": (["constitution"], "no engine.yaml"), "both": ([], "no constitution.cedar")})
def test_a_file_that_has_gone_is_reported_and_its_rules_stay(rig, kept, warning):
    app = rig.app()
    for file in {"constitution", "engine"}.difference(kept):
        setattr(app, file, None)

    assert warning in " ".join(rig.swarm.apply(app).warnings)
    assert kinds(rig.send(tags=["leak"])) == ["constitution.evaluate.deny", "enforcement.detect"]


def test_an_empty_policy_allows_nothing_and_says_so(rig):
    assert rig.govern("").warnings == ("the constitution has no rules, so nothing is allowed.",)
    assert reason(rig.send()) == "no_permit"
