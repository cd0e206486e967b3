"""Capabilities at the gate. The rules' own boundaries are in tests/rules/test_capabilities.py."""

from datetime import timedelta

import pytest

from pinfold import ActionDescriptor, CapabilityDenied, Invalid, Scope
from pinfold.model.capability import CALL, SEND, Capability
from tests.gate.rig import CALLING, PERMIT, SENDING, forbid, in_open_swarm, kinds, reason


def test_tag_caveats_read_the_envelopes_tags(rig):
    capability = rig.issue(only_if_tagged=["a", "b"], never_if_tagged=["x", "y"])
    tried = [["a"], ["a", "b"], ["a", "b", "y"]]
    assert [reason(rig.send(capability=capability, tags=t)) for t in tried] == ["caveat_unmet", "allow", "caveat_unmet"]


def test_tag_caveats_read_a_tools_declared_tags(rig):
    app = rig.app(tools=[rig.tools["look"]])
    app.tool(rig.tools["pay"], tags=["money"])
    rig.swarm.apply(app)
    capability = rig.issue(scope=CALLING, never_if_tagged=["money"])
    assert reason(rig.claim("pay", capability=capability).verdict) == "caveat_unmet"
    assert reason(rig.claim("look", capability=capability).verdict) == "allow"


def test_a_window_and_hours_follow_the_gates_clock(rig):
    capability = rig.issue(not_before=rig.now + timedelta(hours=1), expires="1d", hours="13:00-14:00")
    story = []
    for span in ("0s", "1h", "1h", "23h"):
        rig.wait(span)
        story.append(reason(rig.send(capability=capability)))
    assert story == ["capability_not_yet_valid", "allow", "caveat_unmet", "capability_expired"]
    assert rig.swarm.capability(capability).status == "expired"


def test_a_version_caveat_follows_activations(rig):
    capability = rig.issue(min_constitution_version=2, max_constitution_version=2)
    story = []
    for _ in range(3):
        story.append(reason(rig.send(capability=capability)))
        rig.govern()
    assert story == ["caveat_unmet", "allow", "caveat_unmet"]


def test_bounds_read_payloads_and_arguments(rig):
    capability = rig.issue(scope=Scope.for_action(SEND, CALL, max={"amount": 5}))
    payloads = [{"amount": 5}, {"amount": 5.01}, {}, "5"]
    assert [reason(rig.send(payload=p, capability=capability)) for p in payloads] == ["allow", *["out_of_scope"] * 3]
    claims = [rig.claim(arguments={"amount": n, "memo": ""}, capability=capability) for n in (5, 6)]
    assert [reason(claim.verdict) for claim in claims] == ["allow", "out_of_scope"]


def test_a_rate_is_a_sliding_span_that_only_allowed_requests_use(rig):
    rig.govern()
    capability = rig.issue(rate="2/1m")
    assert reason(rig.send(capability=capability, tags=["leak"])) == "forbid_rule_matched"
    story = []
    for span in ("0s", "30s", "29s999999us", "1us", "0s", "30s"):
        rig.wait(span)
        story.append(rig.send(capability=capability).allowed)
    assert story == [True, True, False, True, False, True]


def test_everything_below_a_link_shares_its_rate(rig):
    root = rig.issue(rate="3/1m", delegable=True)
    bobs, carols = rig.narrow(root, to="bob", rate="1/1m").id, rig.narrow(root, to="carol", rate="99/1s").id
    uses = [("bob", bobs), ("bob", bobs), ("carol", carols), ("alice", root), ("carol", carols), ("alice", root)]
    assert [rig.send(agent, capability=c).allowed for agent, c in uses] == [True, False, True, True, False, False]


def test_a_child_that_states_no_limit_keeps_its_parents(rig):
    root = rig.issue(scope=Scope.for_action(SEND, recipients=["bob"]), only_if_tagged=["ok"], expires="1h")
    child = rig.narrow(root, expires="9d").id
    assert reason(rig.send(capability=child, tags=["ok"])) == "allow"
    assert reason(rig.send(capability=child)) == "caveat_unmet"
    assert reason(rig.send(to="carol", capability=child, tags=["ok"])) == "out_of_scope"
    rig.wait("1h")
    assert reason(rig.send(capability=child, tags=["ok"])) == reason(rig.narrow(child)) == "capability_expired"


def test_only_a_delegable_capability_is_delegated(rig):
    fixed, free = rig.issue(), rig.issue(delegable=True)
    assert reason(rig.narrow(fixed, to="bob")) == reason(rig.narrow(fixed, delegable=True)) == "not_delegable"
    bobs = rig.narrow(free, to="bob").id
    assert reason(rig.narrow(bobs, "bob", to="carol")) == "not_delegable"
    assert reason(rig.narrow(bobs, "bob")) == reason(rig.send("bob", capability=bobs)) == "allow"
    assert reason(rig.send("alice", capability=bobs)) == "subject_mismatch"


def test_revoking_a_link_ends_all_below_it_and_nothing_else(rig):
    root = rig.issue(delegable=True)
    bobs, sibling = rig.narrow(root, to="bob", delegable=True).id, rig.narrow(root, to="bob").id
    carols = rig.narrow(bobs, "bob", to="carol").id
    assert reason(rig.revoke(bobs, by="carol")) == "subject_mismatch"
    assert kinds(rig.revoke(bobs, by="alice")) == ["capability.revoke"]
    uses = [("alice", root), ("bob", bobs), ("bob", sibling), ("carol", carols)]
    assert [reason(rig.send(agent, capability=c)) for agent, c in uses] == ["allow", "capability_revoked"] * 2
    assert [capability.status for capability in rig.swarm.capabilities()] == ["active", "revoked"] * 2
    assert kinds(rig.revoke(bobs, by="alice")) == []


def test_a_delegation_does_not_return_with_its_readmitted_delegator(rig):
    root = rig.issue(delegable=True)
    bobs = rig.narrow(root, to="bob").id
    rig.swarm.revoke_agent("alice")
    rig.swarm.readmit("alice")
    assert reason(rig.send("bob", capability=bobs)) == reason(rig.send(capability=root)) == "capability_revoked"
    assert reason(rig.send()) == "capability_required"


def test_a_capability_is_mandatory_only_for_its_actions_and_tools(rig):
    rig.issue(scope=Scope.for_action(CALL, tools=["pay"]))
    assert reason(rig.claim("pay").verdict) == "capability_required"
    assert reason(rig.claim("look").verdict) == reason(rig.send()) == "allow"
    assert reason(rig.claim("pay", agent="bob").verdict) == "allow"


def test_a_delegation_makes_nothing_mandatory(rig):
    rig.narrow(rig.issue(delegable=True), to="bob", scope=Scope.for_action(SEND, recipients=[]))
    assert reason(rig.send("bob")) == reason(rig.send("bob", automatic=True)) == "allow"


def test_an_agent_admitted_as_requiring_capabilities_needs_one_for_everything(rig):
    rig.swarm.add_agent("dave", require_capability=True)
    assert reason(rig.send("dave")) == reason(rig.claim(agent="dave").verdict) == "capability_required"


def test_automatic_presentation_picks_the_oldest_that_covers_the_request(rig):
    to_carol = rig.issue(scope=Scope.for_action(SEND, recipients=["carol"]))
    once = [rig.issue(rate="1/1m") for _ in range(5)]
    assert [rig.send(automatic=True).receipts[0].evidence["capability"] for _ in once] == once
    assert rig.send(to="carol", automatic=True).receipts[0].evidence["capability"] == to_carol
    refused = rig.send(automatic=True)
    assert (reason(refused), kinds(refused)) == ("caveat_unmet", ["capability.check.deny"])


def test_a_chosen_capability_is_binding_only_for_its_own_action(rig):
    for_sends, spent = rig.issue(), rig.issue(only_if_tagged=["never"])
    for_calls = rig.issue(scope=CALLING)
    assert reason(rig.send(capability=spent, automatic=True)) == "caveat_unmet"
    assert rig.send(capability=for_calls, automatic=True).receipts[0].evidence["capability"] == for_sends
    assert reason(rig.send(capability=for_calls)) == "out_of_scope"
    assert reason(rig.send(capability="misspelt", automatic=True)) == "capability_unknown"


def test_in_a_closed_swarm_only_the_operator_issues_roots(rig):
    assert reason(rig.narrow(None)) == "admission_closed"
    assert reason(rig.narrow("0" * 64)) == "capability_unknown"
    assert rig.swarm.capabilities() == []


@in_open_swarm
def test_in_an_open_swarm_an_agent_issues_itself_what_the_constitution_permits(rig):
    no_tools = forbid("no-tools", 'resource.actions.contains("tool.call")', '== Yutha::Action::"IssueCapability"')
    rig.govern(no_tools + PERMIT)
    assert reason(rig.narrow(None, scope=CALLING)) == "forbid_rule_matched"
    assert reason(rig.narrow(None, to="bob")) == "subject_mismatch"
    own = rig.narrow(None)
    assert kinds(own) == ["capability.issue"]
    assert (reason(rig.send()), reason(rig.send(capability=own.id))) == ("capability_required", "allow")


def test_the_constitution_judges_agents_capability_operations_but_not_the_operators(rig):
    rig.govern('permit (principal, action == Yutha::Action::"SendEnvelope", resource);')
    root = rig.issue()
    assert kinds(rig.narrow(root)) == kinds(rig.revoke(root)) == ["constitution.evaluate.deny"]
    assert [capability.status for capability in rig.swarm.capabilities()] == ["active"]
    rig.swarm.revoke_capability(root)
    assert rig.swarm.capability(root).status == "revoked"


def test_the_constitution_sees_a_childs_inherited_limits(rig):
    wide = forbid("no-wide", "resource.any_recipient", '== Yutha::Action::"AttenuateCapability"')
    rig.govern(wide + PERMIT)
    assert reason(rig.narrow(rig.issue())) == "forbid_rule_matched"
    assert reason(rig.narrow(rig.issue(scope=Scope.for_action(SEND, recipients=["bob"])))) == "allow"


def test_an_agent_cannot_name_a_capability_or_give_one_to_the_departed(rig):
    root = rig.issue(delegable=True)
    with pytest.raises(Invalid, match="only the operator can name"):
        rig.core.actor("alice").submit(Capability, None, subject="bob", scope=SENDING, parent=root, name="mail")
    rig.swarm.revoke_agent("bob")
    with pytest.raises(Invalid, match="bob is revoked"):
        rig.narrow(root, to="bob")
    with pytest.raises(Invalid, match="Did you mean 'carol'"):
        rig.issue("karol")


async def test_a_handle_works_from_the_start_of_an_id(rig):
    root = rig.issue(scope=Scope.for_action(SEND, max={"bid.total": 10}), delegable=True)
    alice, bob = rig.swarm.agent("alice"), rig.swarm.agent("bob")
    bobs = await alice.attenuate(root[:8], to="bob")
    await bob.send("alice", {"bid": {"total": 10}}, capability=bobs[:8])
    with pytest.raises(CapabilityDenied, match="out_of_scope"):
        await bob.check(bobs[:8], ActionDescriptor(action=SEND, values={"bid": {"total": 11}}))
    await alice.revoke(bobs[:8])
    with pytest.raises(CapabilityDenied, match="capability_revoked"):
        await bob.check(bobs, SEND)
    assert rig.mail("alice") == [{"bid": {"total": 10}}]


def test_a_misspelt_tool_is_refused_and_one_that_is_yet_to_come_is_not(rig):
    with pytest.raises(Invalid, match="Did you mean 'look'"):
        rig.issue(scope=Scope.for_action(CALL, tools=["lookk"]))
    rig.issue(scope=Scope.for_action(CALL, tools=["translate"]))
    assert [capability.scope.tools for capability in rig.swarm.capabilities()] == [("translate",)]
