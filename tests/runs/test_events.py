"""A run's events, and how models' text gets among them."""

import asyncio

import pytest
from temporalio.service import RPCError, RPCStatusCode

import pinfold
from pinfold.store import streams
from pinfold.swarm.speech import speech
from pinfold.swarm.swarm import core_of
from pinfold.worker.reconciler import Reconciler
from tests.runs.support import NO_SECRETS, until


@pytest.fixture
async def served(swarm):
    app = pinfold.App("desk")

    @app.tool
    def double(number: int) -> int:
        return 2 * number

    @app.agent(listens=True)
    async def oracle(_: str) -> str:
        return "yes"

    @app.agent
    async def clerk(number: int) -> dict[str, int]:
        doubled = await pinfold.call(double, number=number)
        try:
            await pinfold.send(oracle, "psst", tags=["secret"])
        except pinfold.Denied:
            if number < 0:
                raise
        await pinfold.ask(oracle, "may I?")
        await pinfold.sleep("1h")
        return {"doubled": doubled}

    @app.agent
    async def sleeper() -> None:
        await pinfold.sleep("1h")

    swarm.govern(NO_SECRETS)
    await swarm.deploy(app)
    return swarm


async def all_of(events):
    return [event async for event in events]


async def test_events_come_as_they_happen_and_a_client_can_carry_on_after_any(served):
    client, seen = served.client("clerk"), []
    async for event in client.stream("clerk", 21, idempotency_key="k"):
        seen.append(event)
        if event.data.get("for") == "time":
            await served.advance("1h")

    call, result, denial, send, asks, sleeps, end = seen
    assert [event.id for event in seen] == [1, 2, 3, 4, 5, 6, 7]
    assert (call.kind, call.agent, call.tool, call.data) == (
        "tool_call",
        "clerk",
        "double",
        {"arguments": {"number": 21}},
    )
    assert (result.kind, result.call, result.data) == ("tool_result", call.call, {"status": "returned", "result": 42})
    assert (denial.kind, denial.data["rule_ids"], denial.data["to"]) == ("denial", ["no-secrets"], "oracle")
    assert "no-secrets" in denial.text
    assert (send.kind, asks.kind, asks.data["for"], sleeps.data["span"]) == ("send", "wait", "reply", "1h")
    assert (end.kind, end.text) == ("finished", '{"doubled": 42}')
    assert [event.public for event in seen] == [*[{}] * 6, {"status": "completed", "output": {"doubled": 42}}]
    for after in (3, "6", 7):
        again = await all_of(client.stream("clerk", 21, idempotency_key="k", after=after))
        assert (again[:-1], again[-1].id) == (seen[int(after) : -1], 7)
    assert [run.agent for run in served.runs()] == ["clerk", "oracle"]


async def test_the_last_event_says_how_a_run_went_wrong_but_not_to_the_public(served):
    *_, denied = await all_of(served.client("clerk").stream("clerk", -1))
    waiting = await served.start("sleeper")
    await waiting.cancel()
    *_, cancelled = await all_of(waiting.events())
    served.revoke_agent("clerk")
    [refused] = await all_of(served.client("clerk").stream("clerk", 1, idempotency_key="k"))
    [again] = await all_of(served.client("clerk").stream("clerk", 1, idempotency_key="k", after=refused.id))

    assert (denied.data["deny_reason"], refused.data["deny_reason"]) == ("forbid_rule_matched", "subject_revoked")
    assert again.data == refused.data
    assert "no-secrets" in denied.text
    assert [each.public for each in (denied, cancelled)] == [
        {"status": "denied", "output": None},
        {"status": "cancelled", "output": None},
    ]


async def test_an_outage_is_waited_out_even_as_the_run_ends_and_its_own_error_is_no_outage(swarm, monkeypatch):
    async def needy() -> None:
        raise pinfold.Unavailable("the warehouse is down")

    swarm.govern(NO_SECRETS)
    await swarm.deploy(pinfold.App("needy", [needy]))
    handle = await swarm.start(needy)
    with pytest.raises(pinfold.Unavailable, match="warehouse"):
        await handle.result()
    outages, output = [RPCError("connection refused", RPCStatusCode.UNAVAILABLE, b"")], handle._end_of

    async def once_down(execution):
        if outages:
            raise outages.pop()
        return await output(execution)

    monkeypatch.setattr(handle, "_end_of", once_down)
    [end] = await all_of(handle.events())

    assert (outages, end.data["status"], end.text) == ([], "failed", "the warehouse is down")


async def test_reconnecting_never_starts_a_run(served):
    for options, words in [
        ({"after": 3}, "no run to reconnect to"),
        ({"after": 3, "idempotency_key": "never seen"}, "no run to reconnect to"),
        *(({"after": bad}, "not the id of an event") for bad in ("-1", "three", "²", 10**12)),
    ]:
        with pytest.raises(pinfold.Invalid, match=words):
            await all_of(served.client("clerk").stream("clerk", 1, **options))
    await served.settle()

    assert served.runs() == []


async def test_events_are_forgotten_a_while_after_their_run_and_its_end_is_still_told(served):
    ended, core = await served.start("clerk", -1), core_of(served)
    reconciler = Reconciler(core, served.temporal, served._wakeups)
    for span, kinds in [("23h", ["tool_call", "tool_result", "denial", "finished"]), ("2h", ["finished"])]:
        await served.advance(span)
        await reconciler.reconcile()
        assert [event.kind for event in await all_of(ended.events())] == kinds


class TestText:
    @pytest.fixture
    def swarm_settings(self, database_url):
        return {"database_url": database_url}

    @pytest.fixture
    async def run(self, served):
        handle = await served.start("sleeper")
        await served.settle()
        return handle.run_id

    @pytest.fixture
    def database(self, served):
        return core_of(served).database

    @pytest.fixture
    def told(self, database, run):
        return lambda: database.read(lambda tx: streams.read(tx, run, 0, 10_000))

    async def test_an_attempt_that_was_given_up_is_heard_no_more(self, database, run, told):
        async with speech(database, run, "clerk", "call") as say_first:
            say_first("Hel\x00\ud800")
            await until(lambda: len(told()) == 2)
            async with speech(database, run, "clerk", "call") as say_second:
                say_first("lo")
                say_second("Good day")

        assert [(event.kind, event.text) for event in told()] == [
            ("model", ""),
            ("text", "Hel\x00?"),
            ("retry", ""),
            ("text", "Good day"),
        ]

    async def test_calls_on_many_threads_keep_their_own_words_in_far_fewer_events(self, database, run, told):
        async def speak(call):
            async with speech(database, run, "clerk", call) as say:
                await asyncio.to_thread(lambda: [say(f"{call}{number} ") for number in range(500)])

        await asyncio.gather(*map(speak, "abcd"))

        events = told()
        assert [event.id for event in events] == list(range(1, len(events) + 1))
        assert len(events) < 500
        for call in "abcd":
            words = "".join(event.text for event in events if event.call == call)
            assert words.split() == [f"{call}{number}" for number in range(500)]

    async def test_text_is_told_once_if_its_commit_only_seemed_to_fail(self, database, run, told, monkeypatch):
        write, lost = database.write, []

        def write_and_lose_the_answer(work):
            done = write(work)
            if not lost and any(event.text for event in told()):
                lost.append(work)
                raise pinfold.Unavailable("the connection broke")
            return done

        monkeypatch.setattr(database, "write", write_and_lose_the_answer)
        async with speech(database, run, "clerk", "call") as say:
            say("once")

        assert (len(lost), [event.text for event in told()]) == (1, ["", "once"])
