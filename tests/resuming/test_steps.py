import asyncio
import gc
import json
import threading
import uuid
from collections import Counter
from datetime import timedelta

import pytest
from temporalio.client import Client

import pinfold
from pinfold.app.stepping import stepping
from pinfold.app.threads import blocking, invoke
from pinfold.swarm.swarm import core_of
from pinfold.testing import TestSwarm
from pinfold.worker.workers import app_worker, replayer
from tests.resuming.support import step
from tests.runs.support import PERMIT, kinds, until


def counted(runs, name, value=None):
    async def work():
        runs[name] += 1
        return value

    return step(name, work)


async def test_each_call_and_send_is_in_the_history_by_name_with_its_receipts(governed):
    def double(number: int) -> int:
        return 2 * number

    async def worker(number):
        more = await counted(Counter(), "add", number + 1)
        await pinfold.send("worker", "halfway")
        return await pinfold.call(double, number=more)

    app = pinfold.App("office", [worker], tools=[double])
    await governed.deploy(app)
    handle = await governed.start(worker, 20)

    assert await governed.result(handle) == 42
    recorded = await governed.temporal.get_workflow_handle(handle.id).fetch_history()
    markers = [each for each in recorded.events if each.HasField("marker_recorded_event_attributes")]
    results = (each.marker_recorded_event_attributes.details["result"].payloads[0].data for each in markers)
    shown = {
        json.loads(marker.user_metadata.summary.data): [receipt["kind"] for receipt in json.loads(result)["receipts"]]
        for marker, result in zip(markers, results, strict=True)
    }
    assert list(shown) == ["worker starts", "worker sends to worker", "worker calls double"]
    assert shown["worker calls double"] == ["tool.call", "tool.result"]
    assert "envelope.send" in shown["worker sends to worker"]
    await replayer(core_of(governed)).replay_workflow(recorded)


async def test_another_worker_repeats_no_finished_step_and_sees_the_same_errors(tmp_path, database_url):
    runs, seen = Counter(), []

    class Declined(KeyError):
        def __init__(self, *, code):
            super().__init__("no")
            self.code = code

    async def fail():
        runs["fail"] += 1
        raise Declined(code=7)

    async def worker(_):
        seen.append((await stepping().remember("id", str(uuid.uuid4())), await counted(runs, "first", (1, "\ud800"))))
        try:
            await step("fail", fail)
        except KeyError as error:
            seen.append((type(error).__name__, str(error), error.code))
        return await stepping().ask_person({"ok?": 1})

    app = pinfold.App("office", [worker])
    async with TestSwarm.running(tmp_path, database_url=database_url) as swarm:
        await swarm.deploy(app, restartable=True)
        handle = await swarm.start(worker)
        prompt = await handle.prompt()
        await swarm.deploy(app)
        swarm.answer(prompt.id, {"yes": [1.5]})

        assert await swarm.result(handle) == {"yes": [1.5]}
        assert (prompt.question, await handle.prompt(), swarm.prompts()) == ({"ok?": 1}, None, [])
        assert kinds(swarm, run=handle.run_id) == ["run.start", "input.request", "input.answer", "run.finish"]
    assert runs == {"first": 1, "fail": 1}
    first, declined = (seen[0][0], [1, "\ud800"]), ("Declined", "'no'", 7)
    assert seen == [first, declined] * 2


async def test_a_failed_step_names_the_users_line(governed):
    async def divide():
        return 1 / 0

    async def worker(_):
        await step("divide", divide)

    await governed.deploy(pinfold.App("office", [worker]))
    line = divide.__code__.co_firstlineno + 1

    with pytest.raises(pinfold.RunFailed, match=rf"ZeroDivisionError: division by zero \(test_steps.py:{line}\)"):
        await governed.run(worker)


async def test_parallel_steps_run_at_once_and_do_not_hold_up_each_others_successors(governed):
    released = asyncio.Event()

    async def release():
        released.set()

    async def quick():
        await counted(Counter(), "one")
        await step("two", release)

    async def worker(_):
        await asyncio.gather(step("slow", released.wait), quick())
        return "done"

    await governed.deploy(pinfold.App("office", [worker]))

    assert await governed.run(worker) == "done"


async def test_a_wide_run_on_two_workers_takes_each_step_once(governed):
    runs = Counter()

    async def branch(number):
        return await counted(runs, f"a{number}", 1) + await counted(runs, f"b{number}", number)

    async def worker(width):
        return sum(await asyncio.gather(*map(branch, range(width))))

    app = pinfold.App("office", [worker])
    await governed.deploy(app)
    second = await Client.connect(governed.temporal.service_client.config.target_host)
    async with app_worker(core_of(governed), second, app.catalog()):
        assert await governed.run(worker, 60) == 60 + sum(range(60))

    assert (len(runs), set(runs.values())) == (120, {1})


async def test_a_step_waits_in_place(governed):
    runs = Counter()

    def pay(amount: int) -> str:
        runs["pay"] += 1
        return "paid"

    async def node():
        runs["node"] += 1
        thought = await counted(runs, "think", "hm")
        paid, _ = await asyncio.gather(pinfold.call(pay, amount=1), pinfold.sleep("30d"))
        return [thought, paid, (await pinfold.ask("oracle", 2)).payload]

    async def worker(_):
        return await step("node", node)

    async def oracle(number):
        return number * 21

    app = pinfold.App("office", [worker], tools=[pay])
    app.agent(oracle, listens=True)
    await governed.deploy(app)
    began = governed.now

    assert await governed.run(worker) == ["hm", "paid", 42]
    assert runs == {"node": 1, "think": 1, "pay": 1}
    assert governed.now - began >= timedelta(days=30)


async def test_an_idempotent_tool_that_runs_again_repeats_none_of_its_steps(governed):
    runs = Counter()

    async def delegate() -> str:
        thought = await counted(runs, "think", str(uuid.uuid4()))
        runs[thought] += 1
        if runs[thought] == 1:
            raise pinfold.OutcomeUnknown
        return "done"

    async def caller():
        return await pinfold.call(delegate)

    app = pinfold.App("office", [caller])
    app.tool(delegate, idempotent=True)
    await governed.deploy(app)

    assert await governed.run(caller) == "done"
    assert sorted(runs.values()) == [1, 2]


async def test_a_loop_on_a_thread_is_unwound_when_its_run_is_cancelled(tmp_path):
    started, unwound, cut_short = asyncio.Event(), threading.Event(), asyncio.Event()

    async def endless():
        started.set()
        try:
            await asyncio.Event().wait()
        finally:
            cut_short.set()

    def stubborn():
        try:
            while True:
                try:
                    blocking(step("endless", endless))
                except Exception:
                    continue
        finally:
            unwound.set()

    async def worker(_):
        await invoke(stubborn)

    async with TestSwarm.running(tmp_path, heartbeat_timeout="2s") as swarm:
        await swarm.deploy(pinfold.App("office", [worker]))
        handle = await swarm.start(worker)
        await started.wait()
        await handle.cancel()

        with pytest.raises(pinfold.RunCancelled):
            await handle.result()
        await cut_short.wait()
        await until(unwound.is_set)


async def test_blocking_code_on_the_workers_own_loop_can_call_a_tool(governed):
    def echo(text: str) -> str:
        return text

    async def node():
        return blocking(pinfold.call(echo, text="hello"))

    async def worker(_):
        return await step("node", node)

    await governed.deploy(pinfold.App("office", [worker], tools=[echo]))

    assert await governed.run(worker) == "hello"


async def test_a_stopped_agent_asks_no_model_whatever_its_framework_catches(governed):
    asked = []

    async def model(advice, _):
        asked.append(advice)
        core_of(governed).database.write(
            lambda tx: pinfold.store.tables.agents.update(tx, {"name": "worker"}, quarantines=1)
        )

    async def worker(_):
        for _ in range(3):
            try:
                await stepping().ask_model("worker", model)
            except BaseException:
                continue
        return "swallowed"

    await governed.deploy(pinfold.App("office", [worker]))

    with pytest.raises(pinfold.CapabilityDenied, match="subject_quarantined"):
        await governed.run(worker)
    assert asked == [[]]


@pytest.mark.parametrize(("status", "tries"), [(401, 1), (429, 2), (500, 2)])
async def test_a_model_is_tried_again_only_if_that_can_help(tmp_path, status, tries):
    errors = []

    async def model(*_):
        errors.append(error := OSError(f"status {status}"))
        error.status_code = status
        raise error

    async def worker(_):
        await stepping().ask_model("worker", model)

    async with TestSwarm.running(tmp_path, model_attempts=2) as swarm:
        await swarm.deploy(pinfold.App("office", [worker]))
        with pytest.raises(pinfold.RunFailed, match=f"the model of worker failed: OSError: status {status}"):
            await swarm.run(worker)
    assert len(errors) == tries


async def test_a_result_past_the_limit_fails_its_step(tmp_path):
    async def worker(_):
        await counted(Counter(), "big", "x" * 5000)

    async with TestSwarm.running(tmp_path, max_step_bytes=4000) as swarm:
        await swarm.deploy(pinfold.App("office", [worker]))
        with pytest.raises(pinfold.Invalid, match="PINFOLD_MAX_STEP_BYTES"):
            await swarm.run(worker)


async def test_a_cached_worker_is_not_replaced_under_its_runs(governed):
    async def worker(_):
        await stepping().ask_person("Go on?")

    app = pinfold.App("office", [worker])
    await governed.deploy(app)
    await (await governed.start(worker)).prompt()

    with pytest.raises(pinfold.Invalid, match="restartable=True"):
        await governed.deploy(app)


async def test_a_prompt_is_answered_once_and_only_while_its_run_waits(governed):
    async def worker(_):
        return await asyncio.gather(stepping().ask_person("First?"), stepping().ask_person("Second?"))

    await governed.deploy(pinfold.App("office", [worker]))
    handle = await governed.start(worker)
    await until(lambda: len(governed.prompts()) == 2)
    first, second = governed.prompts()
    await governed.temporal.get_workflow_handle(handle.id).signal("wake", "a forged answer")
    governed.answer(first.id[:8], None)

    with pytest.raises(pinfold.Invalid, match="has been answered already"):
        governed.answer(first.id, "again")
    await governed.settle()
    assert governed.prompts() == [second]
    await handle.cancel()
    with pytest.raises(pinfold.RunCancelled):
        await handle.result()
    with pytest.raises(pinfold.Invalid, match="its run ended as cancelled"):
        governed.answer(second.id, "late")
    assert governed.prompts() == []
    (answer,) = governed.receipts(kind="input.answer")
    assert (answer.request["signer"], answer.request["prompt"]) == ("operator", first.id)


async def test_a_question_that_a_step_has_replied_to_is_not_answered_again(swarm):
    async def reply():
        await pinfold.send("asker", "mine", in_reply_to=pinfold.current().message.id)

    async def oracle(_):
        await step("reply", reply)
        return "the output"

    async def consult() -> str:
        return (await pinfold.ask("oracle", "?")).payload

    async def asker():
        return await pinfold.call(consult)

    app = pinfold.App("office", [asker], tools=[consult])
    app.agent(oracle, listens=True)
    swarm.govern(PERMIT)
    await swarm.deploy(app)

    assert await swarm.run(asker) == "mine"
    await swarm.settle()
    assert [message.payload for message in swarm.inbox("asker")] == ["mine"]


async def test_a_tool_stops_waiting_for_a_reply_before_its_own_timeout(governed):
    async def consult() -> str:
        return (await pinfold.ask("asker", "?")).payload

    async def asker():
        return await pinfold.call(consult)

    app = pinfold.App("office", [asker])
    app.tool(consult, timeout="4s")
    await governed.deploy(app)

    with pytest.raises(pinfold.ToolFailed, match="no reply came within"):
        await governed.run(asker)
    assert governed.unknown_outcomes() == []


async def test_a_tool_that_is_cut_off_after_its_timeout_leaves_no_error_behind(governed):
    released, attempts, complaints = asyncio.Event(), [], []
    asyncio.get_running_loop().set_exception_handler(lambda _, context: complaints.append(context["message"]))

    async def remote() -> None:
        attempts.append(asyncio.current_task())
        await released.wait()
        raise pinfold.OutcomeUnknown

    async def worker(_):
        with pytest.raises(pinfold.Denied, match="outcome_unknown"):
            await pinfold.call(remote)

    app = pinfold.App("office", [worker])
    app.tool(remote, timeout=timedelta(milliseconds=50))
    await governed.deploy(app)
    await governed.run(worker)
    released.set()
    await asyncio.wait(attempts)
    attempts.clear()
    gc.collect()

    assert complaints == []
