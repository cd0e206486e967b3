"""A crew's text reaches the run's client as the model writes it."""

import asyncio
from datetime import timedelta

import pytest
from crewai import LLM, BaseLLM
from crewai.events.event_listener import event_listener
from crewai.hooks import register_after_llm_call_hook, unregister_after_llm_call_hook
from pydantic import BaseModel

import pinfold
from pinfold.testing import hands_off
from pinfold.worker import workers
from tests.crews.support import agent, crew_of, deploy, desk, echo, followed, shown, task
from tests.provider import Broken, Held, calling


@pytest.fixture(params=[{}, {"api": "responses"}, {"is_litellm": True}], ids=["chat", "responses", "litellm"])
def llm(request, provider, monkeypatch):
    monkeypatch.setenv("LITELLM_LOCAL_MODEL_COST_MAP", "true")
    return LLM(model="gpt-4o", **request.param)


async def text_so_far(handle):
    return await anext(event.text async for event in handle.events() if event.kind == "text")


async def test_text_comes_before_the_answer_ends_and_the_run_is_the_same_as_without(swarm, provider, llm, refund):
    crew = crew_of(task(agent("Clerk", refund, llm=llm)))
    paying = ["One moment.", *(calling("refund", order=order, amount=5) for order in ("A1", "A2"))]
    held = Held("Both are paid.", after=1)
    provider.answers = [paying, held, paying, held.answer]
    await deploy(swarm, pinfold.App("desk", [crew]))

    handle, events = await swarm.start(crew, "A1", stream=True), []
    async for event in handle.events():
        events.append(event)
        if event.text == "Both":
            held.release()
    streamed, whole = await handle.result(), await swarm.run(crew, "A1")

    assert shown(events) == [("Clerk", "One moment."), ("Clerk", "Both are paid.")]
    assert [bool(request.get("stream")) for request in provider.requests] == [True, True, False, False]
    assert provider.requests[1].conversation == provider.requests[3].conversation
    assert (streamed.raw, streamed.token_usage) == (whole.raw, whole.token_usage)
    assert whole.token_usage.total_tokens == 10


@pytest.mark.parametrize(
    ("llm", "quietly"),
    [({}, False), ({}, True), ({"is_litellm": True}, False), ({"is_litellm": True}, True)],
    indirect=["llm"],
    ids=str,
)
async def test_a_stream_that_breaks_off_is_tried_again_and_marked(swarm, provider, llm, quietly):
    provider.answers = [Broken("It is not paid.", after=2, quietly=quietly), "It is paid."]
    await deploy(swarm, pinfold.App("desk", [crew_of(task(agent("Clerk", llm=llm)))]))

    events = await followed(swarm, "desk")

    told = [event for event in events if event.kind in ("text", "retry")]
    assert "".join(event.text if event.kind == "text" else "|" for event in told) == "It is|It is paid."
    assert (len({event.call for event in told}), events[-1].text) == (1, "It is paid.")


async def test_a_restart_in_mid_answer_withdraws_that_answer_alone(swarm, provider, refund, paid, monkeypatch):
    monkeypatch.setitem(workers._WORKER_OPTIONS, "graceful_shutdown_timeout", timedelta(0))
    paying = ["One moment.", calling("refund", order="A1", amount=5)]
    provider.answers = [paying, Held("Never ends.", after=1), "It is paid."]
    app, events = desk(refund), []
    await deploy(swarm, app, restartable=True)

    async for event in (await swarm.start("desk", "A1", stream=True)).events():
        events.append(event)
        if event.text == "Never":
            await deploy(swarm, app)

    assert (shown(events), len(paid)) == ([("Clerk", "One moment."), ("Clerk", "It is paid.")], 1)


async def test_runs_that_stream_at_once_hear_only_their_own_and_nothing_is_printed(swarm, provider, monkeypatch):
    held = {name: Held(f"{name}1 {name}2 {name}3", after=1) for name in ("ann", "bob", "cat")}
    provider.script = lambda request: next(answer for name, answer in held.items() if f": {name}" in request.prompt)
    monkeypatch.setattr(event_listener.formatter, "verbose", False)  # A crew turns it on for the whole process.
    crew = crew_of(task(agent("Clerk", llm=LLM("gpt-4o", stream=True))), stream=True, verbose=True)
    await deploy(swarm, pinfold.App("desk", [crew]))

    handles = {name: await swarm.start(crew, name, stream=name != "cat") for name in held}
    assert [await text_so_far(handles[name]) for name in ("ann", "bob")] == ["ann1", "bob1"]
    await asyncio.to_thread(held["cat"].arrived.wait)
    assert event_listener.formatter._pending_stream_panel is None  # What it prints when any call ends.
    for answer in held.values():
        answer.release()

    for name, handle in handles.items():
        assert (await handle.result()).raw == held[name].answer
        assert shown([event async for event in handle.events()]) == [("Clerk", held[name].answer)] * (name != "cat")


async def test_a_react_agent_tells_its_final_answer_alone(swarm, provider, refund, paid, monkeypatch):
    llm = LLM("gpt-4o")
    monkeypatch.setattr(type(llm), "supports_function_calling", lambda _: False)
    provider.answers = [
        'Pay.\nAction: refund\nAction Input: {"order": "A1", "amount": 5}\nObservation: No.\nFinal Answer: Invented.',
        "Thought: It worked.\nFinal Answer: It is paid.",
    ]
    await deploy(swarm, pinfold.App("desk", [crew_of(task(agent("Clerk", refund, llm=llm)))]))

    assert (shown(await followed(swarm, "desk")), paid) == ([("Clerk", "It is paid.")], [("A1", 5)])


async def test_converters_and_structured_answers_are_not_told(swarm, provider, refund):
    class Ticket(BaseModel):
        order: str

    provider.answers = ["It was A1.", "A1, I said.", '{"order": "A1"}']
    await deploy(swarm, desk(refund, output_pydantic=Ticket))

    events = await followed(swarm, "desk")

    assert (shown(events), events[-1].data["output"]) == ([("Clerk", "It was A1.")], {"order": "A1"})
    assert [bool(request.get("stream")) for request in provider.requests] == [True, False, False]


async def test_each_task_is_told_but_no_planner_coworker_or_crew_in_a_callback(swarm):
    judge = crew_of(task(agent("Judge")), name="court")
    first = task(agent("Clerk", allow_delegation=True), callback=lambda _: judge.kickoff({"input": "this"}))
    crew = crew_of(first, task(agent("Writer")), others=[agent("Cashier")], planning=True)
    scripts = {
        "Task Execution Planner": ['{"list_of_plans_per_task": []}'],
        "Clerk": [hands_off("Cashier"), lambda turn: f"I hear: {echo(turn)}"],
        "Cashier": ["Paid."],
        "Judge": ["Fair."],
        "Writer": ["Dear customer, it is paid."],
    }
    model = await deploy(swarm, pinfold.App("desk", [crew], helpers=[judge]), scripts)

    events = await followed(swarm, "desk")

    assert {turn.agent for turn in model.turns} == scripts.keys()
    assert shown(events) == [("Clerk", "I hear: Paid."), ("Writer", "Dear customer, it is paid.")]


async def test_an_answer_that_is_demanded_of_a_model_that_cannot_stream_is_told_whole(swarm, refund):
    class Canned(BaseLLM):
        lines: list[str]

        def call(self, messages, **_):
            return self.lines.pop(0)

    lines = ['Action: refund\nAction Input: {"order": "A1", "amount": 5}', "Thought: Late.\nFinal Answer: It is paid."]
    clerk = agent("Clerk", refund, llm=Canned(model="canned", lines=lines), max_iter=1)
    await deploy(swarm, pinfold.App("desk", [crew_of(task(clerk))]))

    assert shown(await followed(swarm, "desk")) == [("Clerk", "It is paid.")]


def polite(output):
    return "Go" not in output.raw, output.raw


def rude_at_first():
    lines = iter(["Go away.", "Welcome."] * 2)
    return lambda _: next(lines)


async def test_no_text_precedes_a_guardrail_unless_asked_for_and_then_a_refused_answer_is_withdrawn(swarm):
    crew = crew_of(task(agent("Reader")), task(agent("Clerk"), guardrail=polite), task(agent("Writer")))
    await deploy(
        swarm, pinfold.App("desk", [crew]), {"Reader": ["Read."], "Clerk": rude_at_first(), "Writer": ["Bye."]}
    )

    checked, unchecked = await followed(swarm, crew), await followed(swarm, crew, "unchecked")

    assert [event.agent for event in checked if event.kind == "text"] == ["Writer"]
    assert "Go away." in "".join(event.text for event in unchecked)
    assert shown(unchecked) == [("Reader", "Read."), ("Clerk", "Welcome."), ("Writer", "Bye.")]


async def test_an_agents_own_guardrail_holds_its_text_back_too(swarm):
    agents = [agent("Clerk", guardrail=polite), agent("Writer")]
    await deploy(swarm, pinfold.App("desk", agents), {"Clerk": rude_at_first(), "Writer": ["Bye."]})

    assert shown(await followed(swarm, "Clerk")) == []
    assert shown(await followed(swarm, "Clerk", "unchecked")) == [("Clerk", "Welcome.")]
    assert shown(await followed(swarm, "Writer")) == [("Writer", "Bye.")]


@pytest.mark.parametrize(("stream", "texts"), [(True, []), ("unchecked", [("Clerk", "Welcome.")])])
async def test_so_does_a_person_who_reviews_the_output(swarm, stream, texts):
    await deploy(swarm, desk(human_input=True), {"Clerk": rude_at_first()})
    handle = await swarm.start("desk", "A1", stream=stream)

    for feedback in ("Kinder.", ""):
        swarm.answer((await handle.prompt()).id, feedback)

    assert shown([event async for event in handle.events()]) == texts


async def test_so_does_a_hook_that_may_rewrite_the_answer(swarm):
    def redact(context):
        return context.response.replace("1234", "****")

    await deploy(swarm, desk(), {"Clerk": ["The code is 1234."]})
    register_after_llm_call_hook(redact)
    try:
        events = await followed(swarm, "desk")
    finally:
        unregister_after_llm_call_hook(redact)

    assert (shown(events), events[-1].text) == ([], "The code is ****.")
