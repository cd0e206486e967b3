import pytest

from pinfold import ConstitutionDenied
from pinfold.app.acting import Caller
from pinfold.app.model_attempts import current_attempt
from pinfold.model.errors import Unavailable
from pinfold.swarm.direct import Direct
from tests.budgets.support import pay, spent
from tests.gate.rig import forbid, on_sqlite, reason

pytestmark = pytest.mark.asyncio


def acting(rig, run=None):
    return Direct.of(rig.core, Caller(agent="alice", run=run), "root")


async def uncounted(advice, say):
    return "Ten."


async def test_the_answer_that_reaches_the_limit_is_the_last(rig):
    rig.budget(words="count: tokens, per: end_user, window: 1h, limit: 100")
    first, asked = acting(rig, rig.run_for("customer-1")), []

    async def model(advice, say):
        asked.append(1)
        await first.count_tokens(50)

    for _ in range(2):
        await first.ask_model("alice", model)
    with pytest.raises(ConstitutionDenied, match="words allows 100 tokens per end user in 1h") as refused:
        await first.ask_model("alice", model)
    assert (len(asked), refused.value.deny_reason) == (2, "budget_exceeded")
    uses = [(use.evidence["charged"], use.evidence.get("used_up")) for use in rig.receipts("model.use")]
    assert uses == [({"words": 50}, None), ({"words": 50}, ["words"])]
    assert await acting(rig, rig.run_for("customer-2")).ask_model("alice", uncounted) == "Ten."
    assert pay(rig, run=first.caller.run) == "allow"
    rig.wait("1h")
    assert await first.ask_model("alice", uncounted) == "Ten."


@on_sqlite
async def test_an_answer_is_charged_in_full_and_rules_can_read_it(rig):
    rig.budget(forbid("quiet", "context.budgets.words > 500"), words="count: tokens, per: run, limit: 100")
    for tokens in (900, -900, 0):
        await acting(rig).count_tokens(tokens)
    assert (spent(rig, "words"), reason(rig.send())) == ({"no run": "900"}, "forbid_rule_matched")


@on_sqlite
async def test_an_answer_is_charged_once_though_the_gates_reply_is_lost(rig, monkeypatch):
    rig.budget(words="count: tokens, per: swarm")
    submit = rig.gate.submit

    def lose_reply(*request):
        submit(*request)
        monkeypatch.setattr(rig.gate, "submit", submit)
        raise Unavailable("the connection broke")

    monkeypatch.setattr(rig.gate, "submit", lose_reply)
    await acting(rig).count_tokens(7)
    assert spent(rig, "words") == {"swarm": "7"}


@on_sqlite
async def test_nothing_is_written_unless_a_budget_counts_tokens(rig):
    rig.budget(calls="count: calls, per: swarm")
    before = rig.everything()

    async def model(advice, say):
        current_attempt().report(7, "Ten.")

    await acting(rig).ask_model("alice", model)
    assert rig.everything() == before
