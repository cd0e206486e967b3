"""A backup holds open runs and waiting mail, with which the original swarm may have gone on."""

import asyncio
import shutil
from collections import Counter
from contextlib import asynccontextmanager
from datetime import timedelta
from pathlib import Path

import pytest

import pinfold
from pinfold.model.runs import HoldEnd
from pinfold.swarm import backups, orders
from pinfold.swarm.swarm import core_of
from tests.cli.harness import PERMIT_ALL, write
from tests.console.scene import fill
from tests.operations.retries import ended, reconcile
from tests.operations.test_backups import restored
from tests.released.runs import shop, snapshot
from tests.runs.support import until

app, paid, keys, slow = pinfold.App("bank", constitution=None), [], [], {}


@app.tool
async def pay(invoice: str) -> str:
    paid.append(invoice)
    if invoice in slow:
        await slow[invoice].wait()
    return "paid"


@app.tool(idempotent=True)
def book(invoice: str) -> None:
    keys.append(pinfold.current().idempotency_key)


@app.agent(listens=True)
async def payer(invoice: str) -> str:
    return await pinfold.call(pay, invoice=invoice)


@app.agent
async def clerk(invoice: str) -> str:
    await pinfold.call(pay, invoice=f"{invoice} deposit")
    await pinfold.ask("customer", f"Pay the rest of {invoice}?")
    await pinfold.call(book, invoice=invoice)
    return await pinfold.call(pay, invoice=f"{invoice} rest")


@pytest.fixture
def original(project):
    for each in (paid, keys, slow):
        each.clear()
    with pinfold.Swarm.create() as swarm:
        swarm.apply(app)
        swarm.activate(write("rules.cedar", PERMIT_ALL))
        swarm.add_agent("customer")
        yield swarm


async def back_up(swarm):
    await asyncio.to_thread(backups.back_up, core_of(swarm), Path("backup"), True, None)


@asynccontextmanager
async def working(swarm):
    with swarm:
        async with pinfold.up(app, swarm=swarm) as client:
            yield client
        assert swarm.verify().warnings == ()


async def say_yes(swarm):
    for question in swarm.inbox("customer"):
        await swarm.agent("customer").send("clerk", "yes", in_reply_to=question.id)


async def at_rest(client):
    """Whatever the workers would start by themselves, they have."""
    await reconcile(client)
    assert await client.run(payer, "new") == "paid"
    paid.remove("new")


@pytest.mark.usefixtures("temporal")
async def test_runs_and_mail_wait_for_the_operator_and_then_go_on_from_the_backup(original, cli, monkeypatch, caplog):
    async with pinfold.up(app, swarm=original) as client:
        kept, dropped, left = [await client.start(clerk, invoice, session=invoice) for invoice in "ABC"]
        await until(lambda: len(original.inbox("customer")) == 3)
    for invoice in "DE":
        await original.agent("customer").send("payer", invoice)
    await back_up(original)
    async with pinfold.up(app, swarm=original) as client:
        await say_yes(original)
        await until(lambda: len(original.runs(status="completed")) == 5)
    first_keys = set(keys)
    paid.clear()

    monkeypatch.setenv("PINFOLD_HOME", "new")
    assert "3 runs and 2 envelopes. See `pinfold held`" in cli("restore", "backup").out
    async with working(swarm := pinfold.Swarm.open()) as client:
        assert "Held since a restore: 3 runs and 2 envelopes" in caplog.text
        await say_yes(swarm)
        next_turn = await client.start(payer, "next turn", session="B")
        await swarm.agent("customer").send("payer", "new mail")
        await until(lambda: paid)
        await at_rest(client)
        assert paid == ["new mail"]
        assert (await (await client.attach(kept.id)).status())["doing"] == ["Held since a restore"]
        held = {each.input: each for each in swarm.held()}
        assert {name: each.done for name, each in held.items()} == {
            **{name: {"pay": 1, "send": 1} for name in "ABC"},
            **{name: {} for name in "DE"},
        }
        assert swarm.why(kept.run_id).remedies[-1].command == "pinfold held"
        assert [row[4] for row in cli("runs").rows[:3]] == ["held"] * 3
        assert "held since a restore: 3 runs and 2 envelopes" in (await asyncio.to_thread(cli, "doctor")).out

        cli("held", dropped.run_id[:12], held["D"].id[:12], "--cancel")
        await (await client.attach(left.id)).cancel()
        for run in (dropped, left):
            with pytest.raises(pinfold.RunCancelled):
                await (await client.attach(run.id)).result()
        assert await next_turn.result() == "paid"
        assert len(cli("held", "--resume", "--all", "--json").objects) == 2
        assert await (await client.attach(kept.id)).result() == "paid"
        await until(lambda: "E" in paid)
        await at_rest(client)

        assert sorted(paid) == ["A rest", "E", "new mail", "next turn"]
        assert (set(keys), len(keys)) == (first_keys, 4), "An idempotent tool gets the key that it had the first time."
        assert (swarm.held(), swarm.receipt_counts(kind="hold.end")) == ([], {"hold.end": 4})


@pytest.mark.usefixtures("temporal")
async def test_a_call_that_was_under_way_is_made_again_only_if_the_operator_says_that_it_did_not_happen(
    original, postgres
):
    slow.update({invoice: asyncio.Event() for invoice in "ABC"})
    async with pinfold.up(app, swarm=original) as client:
        *runs, cancelled = [await client.start(payer, invoice) for invoice in "ABC"]
        await until(lambda: len(paid) == 3)
        await back_up(original)
        for event in slow.values():
            event.set()
    paid.clear()

    async with working(swarm := restored(Path("backup"), "new", postgres.new_database())) as client:
        await (await client.attach(cancelled.id)).cancel()
        await until(lambda: len(swarm.held()) == 2)
        for held in swarm.held():
            (call,) = held.unknown_outcomes
            swarm.resolve(call.id, happened=call.arguments == {"invoice": "A"}, force=True)
            swarm.resume_held(held.id)

        first, second = [await (await client.attach(run.id)).result() for run in runs]
        ends = Counter(each.evidence["status"] for each in swarm.receipts(kind="tool.result"))

    assert ends == {"outcome_unknown": 3, "returned": 1}, "Each call has a result's receipt, however its hold ended."
    assert ("took effect" in first, second, paid) == (True, "paid", ["B"])


@pytest.mark.usefixtures("temporal")
async def test_a_copy_that_takes_over_the_originals_temporal_goes_on_though_its_workflows_completed_there(
    original, cli, monkeypatch
):
    async with pinfold.up(app, swarm=original) as client:
        run = await client.start(clerk, "A")
        await until(lambda: original.inbox("customer"))
    await original.agent("customer").send("payer", "B")
    shutil.copytree(original.home, "copy", ignore=shutil.ignore_patterns("temporal"))
    async with pinfold.up(app, swarm=original) as client:
        await say_yes(original)
        await until(lambda: len(original.runs(status="completed")) == 2)
        await (await client.attach(original.runs()[-1].id)).result()
        await (await client.attach(run.id)).result()
        paid.clear()

    monkeypatch.setenv("PINFOLD_HOME", "copy")
    assert "1 run and 1 envelope" in cli("restore", "--in-place").out
    shutil.copytree(original.home / "temporal", "copy/temporal")
    assert "another copy" in (await asyncio.to_thread(cli, "bind", code=1)).err
    await asyncio.to_thread(cli, "bind", "--take-over")

    async with working(swarm := pinfold.Swarm.open(reconcile_interval="100ms")) as client:
        await at_rest(client)
        assert paid == []
        swarm.resume_held([each.id for each in swarm.held()])
        await say_yes(swarm)

        assert await (await client.attach(run.id)).result() == "paid"
        await until(lambda: len(paid) == 2)
    assert sorted(paid) == ["A rest", "B"]


@pytest.mark.usefixtures("temporal")
async def test_of_a_backup_in_format_1_graphs_go_on_and_runs_without_a_journal_repeat_nothing():
    kept = snapshot.KEPT / "0001" / "sqlite"
    workflows = snapshot.manifest(kept)["workflows"]
    with await snapshot.restore(kept, "", timedelta(0)) as swarm:
        shutil.rmtree(snapshot.TEMPORAL)
        backups.set_apart(core_of(swarm))
        runs = {order: swarm.run_info(workflows[order]).id for order in ("plain-reply", "openai-reply", "graph-reply")}
        has_journal = {each.id: each.has_journal for each in swarm.held()}
        assert [has_journal[run] for run in runs.values()] == [False, False, True]
        before = Counter(shop.EFFECTS.read_text().splitlines())

        async with snapshot.running(swarm) as (_, client):
            for question in swarm.inbox("supplier"):
                await swarm.agent("supplier").send(question.sender, "in stock", in_reply_to=question.id)
            swarm.resume_held(runs.values())
            await (await client.attach(runs.pop("graph-reply"))).result()
            for run in runs.values():
                await ended(await client.attach(run), "has no journal")

    assert Counter(shop.EFFECTS.read_text().splitlines()) - before == {"pay graph-reply": 1}


def test_the_listing_shows_what_may_have_happened_and_keeps_text_as_text(rig, tmp_path, cli, monkeypatch):
    run = fill(rig, 'say "yes"')
    backups.back_up(rig.core, tmp_path / "backup", True, None)
    monkeypatch.setenv("PINFOLD_HOME", str(tmp_path / "backup"))
    monkeypatch.delenv("PINFOLD_DATABASE_URL", raising=False)

    (held,), shown = cli("held", "--json").objects, cli("held").out

    assert (held["id"], len(held["approvals"]), len(held["prompts"])) == (run, 1, 1)
    assert {call["arguments"]["amount"] for call in held["unknown_outcomes"]} == {5}
    for words in ('used since: pay with {"amount": 50', "pinfold resolve", "look x1"):
        assert words in shown
    assert r'answered since: "say \"yes\""' in shown

    (approval,) = cli("approvals", "--json").objects
    assert "Its run is still held" in cli("approve", approval["id"], "--as", "olive").out


async def test_a_hold_ends_only_by_the_operators_clear_word(original, cli, monkeypatch):
    await original.agent("customer").send("payer", "A")
    await back_up(original)
    assert original.held() == []
    monkeypatch.setenv("PINFOLD_HOME", "backup")
    (held,) = (each["id"] for each in cli("held", "--json").objects)

    for unclear in (["--resume"], ["--all"], [held], [held, "--all", "--resume"], [held, "--resume", "--cancel"]):
        cli("held", *unclear, code=2)
    cli("restore", code=2)
    for wrong in ("", "0" * 12):
        assert "is not held" in cli("held", held, wrong, "--resume", code=1).err
    with pinfold.Swarm.open() as swarm:
        with pytest.raises(pinfold.Invalid, match="cannot be signed"):
            core_of(swarm).actor("payer").submit(HoldEnd, None, held=held, agent="payer", resumed=True)
        assert [each.id for each in swarm.held()] == [held]
        assert swarm.cancel_held([held, held[:8]]) == [held]
        with pytest.raises(pinfold.Invalid, match="is not held"):
            core_of(swarm).gate.submit(orders.order(core_of(swarm), HoldEnd, held=held, agent="payer", resumed=True))
        assert "the operator cancelled a message to payer" in cli("why", next(swarm.receipts(kind="hold.end")).id).out
