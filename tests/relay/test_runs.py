"""An app that knows nothing of hosts, with one agent that has joined one."""

import asyncio
import threading

import pytest

import pinfold
from pinfold.model.envelope import Draft
from pinfold.swarm import core, relay
from pinfold.swarm.swarm import core_of
from tests.cli.harness import PERMIT_ALL, write
from tests.gate.rig import together
from tests.runs.support import PERMIT, until


def cost(item: str) -> int:
    return {"fence": 70}[item]


async def vendor(input):
    if input == "ask":
        return (await pinfold.ask("buyer", "How many?", timeout="1h")).payload
    if input == "bid":
        return await pinfold.send("buyer", "a bid")
    return 2 * await pinfold.call(cost, item=input)


@pytest.fixture
async def joined(swarm, host, front):
    (await pinfold.join(front.url, host.swarm.invite("vendor"), home=swarm.home)).close()
    host.allow("vendor")
    app = pinfold.App("yard", tools=[cost])
    app.agent(vendor, listens=True)
    swarm.govern(PERMIT)
    await swarm.deploy(app)
    return swarm


async def replies(host, question):
    return await until(lambda: [each for each in host.swarm.inbox("buyer") if each.in_reply_to == question])


async def test_a_hosts_question_starts_a_run_whose_tools_stay_at_home(joined, host, front):
    def ask(item):
        question = Draft(recipient=pinfold.Recipient.for_agent("vendor"), payload=item, purpose="question")
        return core_of(host.swarm).actor("buyer").send(question, None, None).id

    (answer,) = await replies(host, ask("fence"))
    (regret,) = await replies(host, ask("moat"))

    assert (answer.payload, regret.performative, regret.payload) == (140, "error", "its run ended as failed")
    assert joined.receipt_counts(kind="tool.call") == {"tool.call": 2}
    assert [kind for kind in host.swarm.receipt_counts() if kind.startswith(("tool.", "run."))] == []
    assert not any(b"cost" in request for _, request in front.seen)


async def test_a_run_waits_for_the_hosts_reply(joined, host):
    run = await joined.client(vendor).start(vendor, "ask")
    (question,) = await until(lambda: host.swarm.inbox("buyer"))
    await host.buyer.send("vendor", 40, in_reply_to=question.id)

    assert await run.result() == 40
    assert len(joined.runs()) == 1


async def test_a_run_waits_for_a_person_at_the_host(joined, host):
    ask_first = '@id("ask") @approval("clerk") forbid (principal, action, resource);'
    host.swarm.activate(write(host.folder / "ask.cedar", ask_first + PERMIT_ALL))
    host.swarm.add_person("clerk", ["clerk"])

    run = await joined.client(vendor).start(vendor, "bid")
    (approval,) = await until(host.swarm.approvals)
    assert host.mail() == []
    await asyncio.to_thread(host.swarm.person("clerk").approve, approval)

    assert await run.result() == host.swarm.inbox("buyer")[0].id
    assert host.mail() == ["a bid"]
    sent = next(host.swarm.receipts(kind="envelope.send"))
    assert host.swarm.why(sent.id).checks[-1].words == "clerk approved it"
    assert host.swarm.replay(host.folder / "ask.cedar").newly_waiting == 0


def test_threads_that_first_need_an_agent_at_once_share_its_link(tmp_path, monkeypatch):
    both_making, make = threading.Barrier(2), core.Forwarder

    def racing(*args):
        both_making.wait(30)
        return make(*args)

    with pinfold.Swarm.create(tmp_path) as swarm:
        swarm.add_agent("vendor")
    with pinfold.Swarm.open(tmp_path) as swarm:
        monkeypatch.setattr(core, "Forwarder", racing)
        first, second = together(*[lambda: core_of(swarm).actor("vendor")] * 2)

    assert first is second


async def test_mail_goes_on_after_its_link_was_closed_in_mid_request(joined, host, monkeypatch):
    carry, cut = relay.Carrier.carry, []

    async def cut_off_once(self, wait):
        if not cut:
            cut.append(self)
            raise asyncio.CancelledError
        return await carry(self, wait)

    monkeypatch.setattr(relay.Carrier, "carry", cut_off_once)
    await until(lambda: cut)
    await host.buyer.send("vendor", "fence")

    await until(joined.runs)
