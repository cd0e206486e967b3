"""Runs and webhooks that are under way while keys change."""

import asyncio

from openai import InvalidWebhookSignatureError, OpenAI

import pinfold
from tests.approvals.support import ASKING
from tests.gate.rig import on_sqlite
from tests.keys.support import rotate_all, signed_in_turn
from tests.webhooks.test_webhooks import deliver, hooked, receiver  # noqa: F401


async def test_a_run_outlives_rotations_inside_a_tool_and_while_it_waits_for_a_person(swarm):
    paid = []

    def pay(amount: int) -> str:
        paid.append(amount)
        rotate_all(swarm)
        return "paid"

    async def alice(_):
        return [await pinfold.call(pay, amount=amount) for amount in (5, 50)]

    await swarm.deploy(pinfold.App("till", [alice], tools=[pay]))
    swarm.govern(ASKING)
    swarm.add_person("dana", ["finance"])
    run = await swarm.start(alice)
    await swarm.settle()
    (waiting,) = swarm.approvals()
    await asyncio.to_thread(rotate_all, swarm)
    swarm.person("dana").approve(waiting)

    assert (await swarm.result(run), paid) == (["paid", "paid"], [5, 50])
    assert signed_in_turn(list(swarm.receipts()))


@on_sqlite
async def test_a_receiver_can_change_secrets_between_preparing_and_rotating(hooked, receiver, cli, monkeypatch):  # noqa: F811
    monkeypatch.setenv("PINFOLD_HOME", str(hooked.core.home))
    verify = OpenAI(api_key="unused").webhooks.verify_signature

    def accepts(secret):
        try:
            verify(*receiver.posts[-1][1:], secret=secret)
        except InvalidWebhookSignatureError:
            return False
        return True

    old = cli("webhook", "secret", "all").out.strip()
    assert "no prepared successor" in cli("webhook", "secret", "all", "--next", code=1).err
    assert "all, crashes" in cli("rotate", "log", "--prepare", hooked.core.keyring.folder).err
    new = cli("webhook", "secret", "all", "--next").out.strip()
    hooked.offend("alice")
    await deliver(hooked)
    assert (accepts(old), accepts(new)) == (True, True)

    assert "new secrets" in cli("rotate", "log").err
    hooked.offend("bob")
    await deliver(hooked)
    assert (accepts(old), accepts(new)) == (False, True)
    assert cli("webhook", "secret", "all").out.strip() == new
