"""Ways around the gate. Each is refused, with nothing delivered and no tool run."""

import pytest

from pinfold import Envelope, Recipient, Scope
from pinfold.model.capability import CALL, SEND
from pinfold.model.content import Content
from pinfold.model.documents import Author, fresh_id
from pinfold.model.errors import NotAuthentic
from pinfold.model.identity import Admission, Release
from pinfold.model.keys import PrivateKey
from pinfold.swarm.keyring import load_key
from tests.gate.rig import ERRING, PERMIT, cases, forbid, reason, rule

BOTH = Scope.for_action(SEND, CALL)


@pytest.fixture(autouse=True)
def nothing_happens(rig):
    yield
    rig.assert_nothing_happened()


def test_a_bad_signature_is_refused_and_nobody_is_blamed(rig):
    payload = Content.of("hello", "the payload")
    fields = {"recipient": Recipient.for_agent("bob"), "tags": ["leak"], "payload_digest": payload.digest}
    good = rig.core.actor("alice").sign(Envelope, None, **fields)

    def signed(key, swarm=rig.core.id, signer="agent:alice"):
        return Author(swarm, signer, key).sign(Envelope, request_id=fresh_id(), time=rig.now, **fields)

    def key_of(name):
        return load_key(rig.core.keyring.agent_file(rig.core.agent(name).key_id), name)

    call, arguments = rig.call_request()
    before = rig.everything()
    for request, content in [
        (good.model_copy(update={"signature": ""}), payload),
        (good.model_copy(update={"signature": "not base64"}), payload),
        (good.model_copy(update={"signature": key_of("bob").sign(good.signed_bytes)}), payload),
        (good.model_copy(update={"tags": ()}), payload),
        (good, Content.of("goodbye", "the payload")),
        (good, None),
        (signed(PrivateKey.generate()), payload),
        (signed(key_of("bob")), payload),
        (signed(key_of("alice"), swarm="another"), payload),
        (signed(rig.core.operator.key, signer="operator"), payload),
        (signed(load_key(rig.core.keyring.log_file, "the log"), signer="log"), payload),
    ]:
        with pytest.raises(NotAuthentic):
            rig.gate.submit(request, content)
    with pytest.raises(NotAuthentic):
        rig.gate.call(call.model_copy(update={"tool": "look"}), arguments)
    assert rig.everything() == before


def test_an_agent_cannot_sign_the_operators_orders(rig):
    alice = rig.core.actor("alice")
    with pytest.raises(NotAuthentic):
        alice.submit(Admission, None, agent="alice", tier="supervisor", roles=(), require_capability=False)
    rig.quarantine()
    with pytest.raises(NotAuthentic):
        alice.submit(Release, None, agent="alice")
    assert (rig.standing(), rig.swarm.agent_info("alice").tier) == ("quarantined", "standard")


async def test_someone_elses_capability_is_refused(rig):
    theirs = rig.issue("bob", BOTH, delegable=True)
    assert reason(rig.send(capability=theirs)) == "subject_mismatch"
    assert await rig.use(capability=theirs) == "subject_mismatch"
    assert reason(rig.narrow(theirs)) == reason(rig.revoke(theirs)) == "subject_mismatch"
    assert [capability.status for capability in rig.swarm.capabilities()] == ["active"]


async def test_leaving_out_the_capability_is_refused_even_after_the_last_is_revoked(rig):
    capability = rig.issue(scope=BOTH)
    assert reason(rig.send()) == await rig.use() == "capability_required"
    rig.swarm.revoke_capability(capability)
    assert reason(rig.send()) == await rig.use() == "capability_required"
    assert reason(rig.send(automatic=True)) == await rig.use(automatic=True) == "capability_required"


def test_narrowing_to_a_disjoint_scope_is_refused(rig):
    parent = rig.issue(scope=Scope.for_action(SEND, CALL, recipients=["carol"], tools=["look"]))
    for scope in (
        Scope.for_action(SEND, recipients=["bob"]),
        Scope.for_action(CALL, tools=["pay"]),
        Scope.for_action("report.publish"),
    ):
        assert reason(rig.narrow(parent, scope=scope)) == "out_of_scope"
    assert [capability.id for capability in rig.swarm.capabilities()] == [parent]
    assert reason(rig.send(automatic=True)) == "out_of_scope"


@cases(("stop", "why"), {"quarantined": ("quarantine", "subject_quarantined"), "evicted": ("evict", "subject_evicted")})
async def test_a_quarantined_or_evicted_agent_is_refused_also_after_reopening_and_applying(rig, stop, why):
    run, capability = rig.start().id, rig.issue(scope=BOTH)
    getattr(rig, stop)(capability=capability)
    for _ in range(2):
        verdicts = [
            rig.send(),
            rig.send(capability=capability),
            rig.send(run=run, purpose="handoff", automatic=True),
            rig.narrow(capability),
            rig.revoke(capability),
            rig.start(),
        ]
        assert {*map(reason, verdicts), await rig.use(), await rig.use(capability=capability)} == {why}
        rig.reopen()
        rig.swarm.apply(rig.app())


@cases("to", {"swarm": Recipient.for_swarm(), "role": Recipient.for_role("staff")})
def test_a_forbidden_recipient_is_not_reached_by_broadcast(rig, to):
    rig.govern(forbid("not-carol", 'resource == Yutha::Agent::"carol"') + PERMIT)
    assert rig.send(to=to).denial.rule_ids == ("not-carol",)
    rig.govern(PERMIT)
    only_bob = rig.issue(scope=Scope.for_action(SEND, recipients=["bob"]))
    assert reason(rig.send(to=to, capability=only_bob)) == "out_of_scope"


async def test_a_forbid_that_errors_refuses_and_evicts_nobody(rig):
    evicting = rule(trigger="", evict="escalate_after: 0s, require_countersign: false")
    rig.govern(forbid("broken", ERRING, action="") + PERMIT, evicting)
    assert reason(rig.send()) == await rig.use() == "evaluation_error"
    assert rig.receipts("enforcement.detect") == []
    assert (rig.standing(), rig.reputation()) == ("active", "1.00")


async def test_a_tool_under_a_forbid_on_call_tool_does_not_run(rig):
    rig.govern(forbid("no-tools", "true", action='in Yutha::Action::"CallTool"') + PERMIT)
    assert await rig.use() == await rig.use("look", '{"word": "a"}') == "forbid_rule_matched"


async def test_a_quarantined_agents_delegate_is_refused(rig):
    root = rig.issue(scope=BOTH, delegable=True)
    bobs = rig.narrow(root, to="bob", scope=BOTH, delegable=True).id
    carols = rig.narrow(bobs, "bob", to="carol", scope=BOTH).id
    rig.quarantine(capability=root)
    for agent, capability in (("bob", bobs), ("carol", carols)):
        assert reason(rig.send(agent, "alice", capability=capability)) == "subject_quarantined"
        assert await rig.use(agent=agent, capability=capability) == "subject_quarantined"
        assert reason(rig.narrow(capability, agent)) == "subject_quarantined"
        assert rig.standing(agent) == "active"


@cases(
    "spellings",
    {
        "broken JSON": ['{"amount": 5', "amount=5", '{"amount": NaN}', '{"amount": 5} {}', '{"amount": 1e999}'],
        "missing": ["", "{}", '{"memo": "rent"}', '{"amout": 5}'],
        "null": ["null", '{"amount": null}', '{"amount": 5, "memo": null}'],
        "wrong type": ['{"amount": "5"}', '{"amount": true}', '{"amount": 5.5}', '{"amount": [5]}', "[5]", "5"],
    },
)
async def test_tool_arguments_that_do_not_fit_are_refused(rig, spellings):
    assert [await rig.use(arguments=text) for text in spellings] == ["invalid_arguments"] * len(spellings)
    assert rig.receipts("tool.call") == []
