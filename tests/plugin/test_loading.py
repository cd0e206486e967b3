"""What cannot be governed is refused before any activity runs."""

import asyncio
import logging
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor

import pytest
from temporalio import activity
from temporalio.common import RawValue
from temporalio.plugin import SimplePlugin
from temporalio.worker import Interceptor, Worker

import pinfold
from pinfold import Activities, App, Invalid, WorkerPlugin
from tests.plugin import billing
from tests.plugin.billing import charge, notify


@activity.defn(dynamic=True)
async def anything(args: Sequence[RawValue]) -> None: ...


@activity.defn
async def many(*orders: str) -> None: ...


@activity.defn(name="charge")
async def other_charge(cents: int) -> None: ...


def listening():
    app = App("shop")
    app.agent(Activities("biller", [charge]), listens=True)
    return app


@pytest.mark.parametrize(
    ("declare", "words"),
    [
        (lambda: App("shop", [Activities("biller", [anything])]), "a dynamic activity cannot be a tool"),
        (lambda: App("shop", [Activities("biller", [many])]), r"the activity many takes \*orders"),
        (lambda: App("shop", [Activities("biller", [billing.book])]), "book is not a Temporal activity"),
        (lambda: App("shop", [Activities("biller", charge)]), "takes a name and a list"),
        (lambda: App("shop", [Activities("biller", [charge, other_charge])]), "two different tools named 'charge'"),
        (lambda: App("shop", [Activities(name, [charge]) for name in "ab"]), "a tool of both a and b"),
        (lambda: App("shop", [charge]), "the activity charge cannot be an agent"),
        (lambda: App("shop", helpers=[Activities("biller", [charge])]), "cannot be a helper"),
        (listening, "mail can start no run"),
    ],
)
def test_a_declaration_is_refused(declare, words):
    with pytest.raises(Invalid, match=words):
        declare().catalog()


def test_options_are_set_under_the_activitys_own_name_whatever_instance_is_given():
    app = App("shop", [Activities("refunder", [billing.Bank.pay_back, billing.Ping])])
    app.tool(billing.Bank("any").pay_back, idempotent=True)
    app.tool(billing.Ping(), tags=["cheap"])

    records = [(each.name, each.idempotent, each.tags) for each in app.catalog().records()]

    assert records == [("Ping", False, ("cheap",)), ("refund", True, ())]


async def test_a_worker_that_does_not_fit_the_app_is_refused(team, caplog):
    def build(activities, app=billing.app, **config):
        return WorkerPlugin(app).configure_worker({"task_queue": team.queue, "activities": activities, **config})

    with pytest.raises(Invalid, match=r"dynamic activity would stand in for .*notify"):
        build([charge, anything])
    with pytest.raises(Invalid, match="charge has other arguments than the app's"):
        build([other_charge])
    with ProcessPoolExecutor() as pool, pytest.raises(Invalid, match="refund would run in another process"):
        build([charge, billing.Bank("any").pay_back], activity_executor=pool)
    with pytest.raises(Invalid, match="has no activities to gate"):
        build([charge], App("shop"))
    with pytest.raises(Invalid, match="the task queue billing has the app's name"):
        Worker(team.client, task_queue="billing", activities=[charge], plugins=[WorkerPlugin(billing.app)])
    with caplog.at_level(logging.INFO, "pinfold"):
        build([charge, billing.look_up], App("shop", [Activities("biller", [charge, notify])]))
    assert [message.rpartition(": ")[2] for message in caplog.messages] == ["notify", "look_up"]


async def test_a_worker_that_cannot_be_trusted_to_gate_does_not_start(team):
    async def start(activities, *plugins):
        async with team.worker(workflows=[], activities=activities, plugins=plugins):
            await asyncio.Event().wait()

    changed = App("billing", [Activities("biller", [other_charge])])
    later = SimplePlugin("later", interceptors=[Interceptor()])
    with pytest.raises(Invalid, match=r"no record of biller's activity charge as it is\. Run `pinfold apply`"):
        await asyncio.create_task(start([other_charge], WorkerPlugin(changed, swarm=team.swarm)))
    with pytest.raises(Invalid, match="List `WorkerPlugin` last"):
        await asyncio.create_task(start([charge], WorkerPlugin(billing.app, swarm=team.swarm), later))


async def test_apply_says_what_is_not_gated_and_the_agent_cannot_be_run(team, address, monkeypatch):
    monkeypatch.setenv("TEMPORAL_ADDRESS", address)
    monkeypatch.setenv("TEMPORAL_NAMESPACE", team.client.namespace)
    client = await pinfold.connect(billing.app, swarm=team.swarm)

    with pytest.raises(Invalid, match="biller is a set of activities, so there is nothing to run"):
        await client.start("biller")
    assert "Rules cannot read the argument money of exchange, given its type." in team.swarm.apply(billing.app).notes
