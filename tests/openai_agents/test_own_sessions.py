import asyncio
import time
from contextlib import closing, contextmanager, suppress
from datetime import timedelta
from types import SimpleNamespace

import pytest
from agents import (
    GuardrailFunctionOutput,
    OpenAIChatCompletionsModel,
    OpenAIResponsesCompactionSession,
    OutputGuardrailTripwireTriggered,
    Runner,
    SQLiteSession,
    function_tool,
    output_guardrail,
)
from openai import AsyncOpenAI

import pinfold
from pinfold.adapters.openai_agents import stores
from pinfold.model.errors import Unavailable
from pinfold.store import sessions, tables
from pinfold.swarm.journal import Dropped
from pinfold.swarm.swarm import core_of
from tests.cli.conftest import project, temporal  # noqa: F401
from tests.openai_agents.test_approvals import approver
from tests.openai_agents.test_sessions import AGENT
from tests.operations.retries import ended, retried, serving
from tests.provider import calling, failing
from tests.runs.support import PERMIT, until

UNTRACED = {"tracing_disabled": True}


class InMemory:
    """The protocol and no more."""

    def __init__(self):
        self.items = []

    async def get_items(self, limit=None):
        return list(self.items)

    async def add_items(self, items):
        self.items += items


async def deploy(swarm, sessions, *agents):
    await swarm.deploy(pinfold.App("shop", agents or [AGENT], sessions=sessions))
    swarm.govern(PERMIT)


async def test_a_sqlite_session_ends_up_as_after_native_runs_and_is_closed(swarm, provider, tmp_path):
    made = []

    def opened(name):
        assert asyncio.get_running_loop()  # A store may be bound to the thread that made it.
        made.append(SQLiteSession(name, tmp_path / "chats.db", session_settings={"limit": 4}))
        return made[-1]

    client = AsyncOpenAI(base_url=provider.url, api_key="not-a-key", max_retries=0)
    chat = AGENT.clone(name="chat", model=OpenAIChatCompletionsModel("m", client))
    await deploy(swarm, opened, AGENT, chat)

    async def natively(agent, text, name):
        with closing(opened(name)) as store:
            await Runner.run(agent, text, session=store, run_config=UNTRACED)

    async def governed(agent, text, name):
        await swarm.run(agent, text, session=name)

    async def conversation(agent, run):
        name = f"{agent.name} {run.__name__}"
        provider.reset()
        provider.answers += ["Hello.", calling("look_up", order="A1"), "It was sent.", failing(401), "Yes."]
        await natively(agent, "Hello, I am Ann.", name)
        await run(agent, "Where is A1?", name)
        with pytest.raises(Exception, match="401"):
            await run(agent, "Are you there?", name)
        await run(agent, "Sure?", name)
        with closing(opened(name)) as store:
            return await store.get_items(100), [request.conversation for request in provider.requests]

    for agent in (AGENT, chat):
        held, sent = await conversation(agent, governed)
        assert (held, sent) == await conversation(agent, natively)
        assert (len(held), len(sent[1]), len(sent[-1])) == (9, 3, 5)
    for store in made:
        with pytest.raises(RuntimeError, match="closed"):
            await store.get_items()


async def test_a_store_that_the_factory_keeps_stays_open_and_is_one_end_users(swarm, provider):
    kept = SQLiteSession("s")

    async def opened(name):
        return kept

    await deploy(swarm, opened)
    provider.script = lambda _: "noted"
    for text in ("one", "two"):
        await swarm.run(AGENT, text, session="s", on_behalf_of="ann")
    with pytest.raises(pinfold.GuardrailTripped):
        await swarm.run(AGENT, "my secret", session="s", on_behalf_of="ann")
    with pytest.raises(pinfold.PinfoldError, match="session"):
        await swarm.run(AGENT, "I am Bob", session="s", on_behalf_of="bob")

    assert [item["content"] for item in await kept.get_items() if item["role"] == "user"] == ["one", "two"]


async def test_a_turn_whose_output_is_refused_leaves_its_input_as_the_sdk_does(swarm, provider):
    agent = AGENT.clone(output_guardrails=[output_guardrail(lambda *_: GuardrailFunctionOutput(None, True))])
    native, governed = InMemory(), InMemory()
    await deploy(swarm, lambda _: governed, agent)
    provider.script = lambda _: "You fool."

    with pytest.raises(OutputGuardrailTripwireTriggered):
        await Runner.run(agent, "Hello.", session=native, run_config=UNTRACED)
    with pytest.raises(pinfold.GuardrailTripped):
        await swarm.run(agent, "Hello.", session="s")

    assert governed.items == native.items == [{"role": "user", "content": "Hello."}]


async def test_a_factory_that_is_a_context_manager_does_its_own_closing(swarm, provider):
    items, log = [], []

    @contextmanager
    def opened(name):
        store = InMemory()
        store.items, store.close = items, lambda: log.append("closed")
        yield store
        log.append(f"left {name} with {len(items)}")

    await deploy(swarm, opened)
    provider.answers.append("noted")
    await swarm.run(AGENT, "hello", session="s")

    assert log == ["left s with 0", "left s with 2"]


async def test_a_turn_is_added_once_however_far_a_broken_attempt_got(swarm, provider):
    class Breaking(InMemory):
        faults = ()

        async def add_items(self, items):
            count, error = self.faults.pop() if self.faults else (None, None)
            await super().add_items(items[:count])
            if error:
                raise error

    store = Breaking()
    await deploy(swarm, lambda _: store)
    # Every turn is the very same, so the store's last items cannot tell whether it has this one.
    message = {"type": "message", "id": "__fake_id__", "role": "assistant", "status": "completed"}
    said = {**message, "content": [{"type": "output_text", "text": "Yes.", "annotations": []}]}
    provider.script = lambda _: (200, {"id": "resp", "output": [said]})
    # After `Dropped` the run starts again from its journal, as it does after a crash.
    faults = [[], [(0, OSError())], [(1, OSError())], [(2, OSError())], [(2, Dropped())]]
    for turns, store.faults in enumerate(faults, 1):
        await swarm.run(AGENT, "Again?", session="s")

        assert not store.faults
        assert store.items == [{"role": "user", "content": "Again?"}, said] * turns


async def test_a_run_keeps_the_history_that_it_read_until_it_has_completed(swarm, provider):
    store, dana = InMemory(), approver(swarm)
    store.items = exchange("earlier", "noted")
    agent = AGENT.clone(tools=[function_tool(lambda: "paid", name_override="pay", needs_approval=True)])
    await swarm.deploy(app := pinfold.App("shop", [agent], sessions=lambda _: store), restartable=True)
    swarm.govern(PERMIT)
    provider.answers += [calling("pay"), "Done."]
    run = await swarm.start(agent, "Pay.", session="s")
    approvals = await until(swarm.approvals)

    store.items += exchange("I am another writer.", "Noted too.")
    await swarm.deploy(app)
    dana.approve(*approvals)

    assert ((await swarm.result(run)).final_output, len(store.items)) == ("Done.", 8)
    assert "another writer" not in str(provider.requests)
    assert "earlier" not in str(core_of(swarm).database.read(lambda tx: tables.steps.all(tx, run=run.run_id)))


async def test_an_outage_of_pinfolds_store_is_not_blamed_on_the_users(swarm, provider, monkeypatch):
    put_note, store, faults = sessions.put_note, InMemory(), [Unavailable("the store is down")] * 4

    def failing_at_first(*args, **kwargs):
        if faults:
            raise faults.pop()
        put_note(*args, **kwargs)

    def answer(_):
        monkeypatch.setattr(stores, "PATIENCE", timedelta(seconds=0.3))  # Less than the pauses after those faults.
        return "noted"

    monkeypatch.setattr(sessions, "put_note", failing_at_first)
    await deploy(swarm, lambda _: store)
    provider.script = answer

    await swarm.run(AGENT, "hello", session="s")

    assert (faults, len(store.items)) == ([], 2)


async def test_a_store_that_fails_or_hangs_fails_the_run_clearly(swarm, provider, monkeypatch):
    over = asyncio.Event()

    async def hang(*_):
        while not over.is_set():  # As a SQLiteSession's write does, it sits out a cancellation.
            with suppress(asyncio.CancelledError):
                await over.wait()

    async def fail(*_):
        raise OSError("the disk is full")

    async def empty():
        return []

    async def empty_in_time():
        monkeypatch.setattr(stores, "PATIENCE", timedelta(seconds=0.05))  # From the next use on.
        return []

    broken = {
        "read the history: OSError: the disk is full": SimpleNamespace(get_items=fail, add_items=fail),
        "add the turn: OSError: the disk is full": SimpleNamespace(get_items=empty, add_items=fail),
        "gave a str, which is no Session": "chats.db",
        "did not add the turn within": SimpleNamespace(get_items=empty_in_time, add_items=hang),
        "did not read the history within": SimpleNamespace(get_items=hang, add_items=hang),
    }
    monkeypatch.setattr(stores, "_PAUSES_SECONDS", (0,))
    await deploy(swarm, broken.get)
    provider.script = lambda _: "noted"
    for words in broken:
        with pytest.raises(pinfold.PinfoldError, match=words):
            await swarm.run(AGENT, "hello", session=words)
    over.set()


async def test_a_store_gets_the_context_if_it_asks_and_is_told_to_compact(swarm, provider):
    heard = []

    class Asking(InMemory):
        async def get_items(self, limit=None, wrapper=None):
            heard.append(wrapper and wrapper.context)
            return []

        async def add_items(self, items, wrapper=None):
            heard.append(wrapper and wrapper.context)

        pop_item = clear_session = get_items

    def decline(facts):
        heard.append((facts["response_id"][:5], len(facts["session_items"])))

    compacting = OpenAIResponsesCompactionSession("s", SQLiteSession("s"), should_trigger_compaction=decline)
    await deploy(swarm, {"asking": Asking(), "compacting": compacting}.get)
    provider.script = lambda _: "noted"

    await swarm.run(AGENT, "hello", session="asking", context={"tenant": 7})
    await swarm.run(AGENT, "hello", session="compacting")

    assert heard == [{"tenant": 7}] * 3 + [("resp_", 2)]


def words(items):
    return [stores.Mark.of(item).words for item in items]


def exchange(question, answer):
    return [{"role": "user", "content": question}, {"role": "assistant", "content": answer}]


class Flaky(InMemory):
    """Each fault says how many items get in, which another writer then adds, and what is raised."""

    faults = ()

    async def get_items(self, limit=None):
        return [{**item, "read_at": time.monotonic()} for item in self.items]

    async def add_items(self, items):
        count, foreign, error = self.faults.pop(0) if self.faults else (None, [], None)
        await super().add_items([*map(self.stored, items[:count]), *foreign])
        if error:
            raise error

    def stored(self, item):
        return item


async def test_a_store_that_changes_for_another_reason_is_not_taken_to_have_the_turn(swarm, provider):
    note, store = {"role": "system", "content": "The customer is new."}, Flaky()
    await deploy(swarm, lambda _: store)
    provider.script = lambda _: "noted"
    for count, error in [(0, OSError()), (1, OSError()), (0, Dropped())]:
        store.items, store.faults = exchange("earlier", "noted"), [(count, [note], error)]

        await swarm.run(AGENT, "hello", session="s")

        assert words(item for item in store.items[2:] if item != note) == words(exchange("hello", "noted"))


async def test_a_store_that_rewrites_its_items_gets_the_turn_once_or_the_run_says_that_nobody_knows(swarm, provider):
    store = Flaky()
    store.stored = lambda item: {**item, "content": "[masked]"}
    await deploy(swarm, lambda _: store)
    provider.script = lambda _: "noted"

    store.faults = [(2, [], Dropped())]
    await swarm.run(AGENT, "hello", session="s")
    store.faults = [(1, [], Dropped())]
    with pytest.raises(pinfold.RunFailed, match="does not tell how far"):
        await swarm.run(AGENT, "hello again", session="s")

    assert [item["role"] for item in store.items] == ["user", "assistant", "user"]


async def test_a_store_whose_limit_hides_most_of_it_gets_each_item_once(swarm, provider):
    class Limited(SQLiteSession):
        faults = ()

        async def add_items(self, items):
            await super().add_items(items[: self.faults[-1]] if self.faults else items)
            if self.faults:
                raise Dropped(self.faults.pop())

    store = Limited("s", session_settings={"limit": 1})
    await deploy(swarm, lambda _: store)
    for store.faults in ([], [2], [4]):
        provider.answers += [calling("look_up", order="A1"), "It was sent."]
        await swarm.run(AGENT, "Where is A1?", session="s")

    kinds = [item.get("role") or item["type"] for item in await store.get_items(100)]
    assert kinds == ["user", "function_call", "function_call_output", "assistant"] * 3


@pytest.mark.usefixtures("temporal", "project")
async def test_a_retry_adds_what_the_failed_run_could_not(provider, monkeypatch):
    monkeypatch.setattr(stores, "_PAUSES_SECONDS", ())
    store, others = Flaky(), exchange("I am another writer.", "Noted too.")
    async with serving(pinfold.App("shop", [AGENT], sessions=lambda _: store, constitution=None)) as client:
        for count in (0, 1, 2):
            store.items, store.faults = [], [(count, [], OSError("the disk is full"))]
            provider.answers.append("noted")
            run = await ended(await client.start(AGENT, "hello", session=f"s{count}"), "could not add the turn")
            store.items += others

            await retried(client, run)

            assert words(item for item in store.items if item not in others) == words(exchange("hello", "noted"))

        store.items, store.stored = [], lambda item: item if "role" not in item else {**item, "content": "[masked]"}
        provider.answers += [calling("look_up", order="A1"), failing(401), "It was sent."]
        await retried(client, await ended(await client.start(AGENT, "Where is A1?", session="s"), "401"))

        kinds = [item.get("role") or item["type"] for item in store.items]
        assert kinds == ["user", "function_call", "function_call_output", "assistant"]
