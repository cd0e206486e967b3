"""A crew that is changed while a run waits. The run goes on, and repeats no model call and no effect."""

import asyncio
import uuid
from contextlib import ExitStack, contextmanager
from itertools import count

import pytest
from crewai import BaseLLM
from crewai.hooks.dispatch import HookAborted, InterceptionPoint, register, unregister
from crewai.tools import tool

import pinfold
from pinfold.adapters.crewai.deploys import first_labels
from pinfold.testing import calls, hands_off
from tests.crews.support import agent, crew_of, deploy, desk, echo, handoffs, task
from tests.provider import calling, failing

PAY = [calls("refund", order="A1", amount=5), echo]


@pytest.fixture
def swarm_settings():
    return {"model_attempts": 1, "resume_timeout": "2s"}


@tool
def lookup(order: str) -> str:
    """Finds an order."""
    return "Found."


@contextmanager
def hooked(point, function):
    register(point, function)
    try:
        yield
    finally:
        unregister(point, function)


def then_reviewed(*tasks, **options):
    """A crew whose last task waits for a person."""
    return pinfold.App("desk", [crew_of(*tasks, task(agent("Reviewer"), "Review.", human_input=True), **options)])


async def waiting(swarm, app, scripts=None, name="desk", **options):
    await deploy(swarm, app, scripts, restartable=True)
    handle = await swarm.start(name, "A1", **options)
    await swarm.settle()
    return handle, await handle.prompt()


async def accepted(swarm, handle, prompt):
    swarm.answer(prompt.id, "")
    return await handle.result()


async def test_every_prompt_and_role_is_reworded_and_the_model_and_tools_change(swarm, provider, refund, paid):
    def office(word, model, *more):
        clerk = agent(f"Clerk{word}", allow_delegation=True, llm=model)
        cashier, writer = agent(f"Cashier{word}", refund, *more, llm=model), agent(f"Writer{word}", *more, llm=model)
        for each in (clerk, cashier, writer):
            each.goal, each.backstory = each.goal + word, each.backstory + word
        crew = crew_of(
            task(clerk, f"Settle{word}: {{input}}"),
            task(writer, f"Write{word}."),
            task(cashier, f"Check{word}.", human_input=True),
            task(clerk, f"Close{word}."),
        )
        app = pinfold.App("desk", [crew])
        app.member(crew, writer.role, name="writer")
        return app

    delegation = calling("delegate_work_to_coworker", task="Pay.", context="", coworker="Cashier")
    provider.answers = [delegation, calling("refund", order="A1", amount=5), "Paid.", "Settled."]
    provider.answers += ["Thought: Easy.\nFinal Answer: Written.", "Checked.", "Closed."]
    handle, prompt = await waiting(swarm, office("", "gpt-4o"))

    await deploy(swarm, office(" Two", "gpt-4.1", lookup))
    result = await accepted(swarm, handle, prompt)

    assert [each.raw for each in result.tasks_output] == ["Settled.", "Written.", "Checked.", "Closed."]
    assert (paid, len(provider.requests), len(handoffs(swarm))) == ([("A1", 5)], 7, 3)
    last = provider.requests[-1]
    assert (last["model"], "Clerk Two" in last.instructions, "Close Two." in last.prompt) == ("gpt-4.1", True, True)


@pytest.mark.parametrize("is_native", [True, False])
async def test_the_model_gives_way_to_one_that_calls_tools_in_the_other_way(swarm, refund, paid, is_native):
    answers = ["Paid.", "Fine."]
    native = [{"id": "1", "function": {"name": "refund", "arguments": '{"order": "A1", "amount": 5}'}}]
    answers.insert(
        0, native if is_native else 'Thought: Pay.\nAction: refund\nAction Input: {"order": "A1", "amount": 5}'
    )

    class Own(BaseLLM):
        def supports_function_calling(self):
            return self.model == "True"

        def call(self, *_, **__):
            return answers.pop(0)

    def app(model):
        clerk = agent("Clerk", refund, llm=Own(model=str(model)))
        return pinfold.App("desk", [crew_of(task(clerk), task(clerk, "Review.", human_input=True))])

    handle, prompt = await waiting(swarm, app(is_native))
    await deploy(swarm, app(not is_native))

    assert ([each.raw for each in (await accepted(swarm, handle, prompt)).tasks_output]) == ["Paid.", "Fine."]
    assert paid == [("A1", 5)]


async def test_new_guardrails_callbacks_and_hooks_judge_only_what_is_not_done_yet(swarm, refund, paid):
    seen = []

    def app(is_new):
        def new(name, function=lambda _: None):
            return (lambda given: seen.append(name) or function(given)) if is_new else None

        first = task(
            agent("Clerk", refund, step_callback=new("first step")),
            guardrail=new("first guardrail", lambda _: (False, "No.")),
            callback=new("first callback"),
            human_input=is_new,
        )
        last = task(agent("Reviewer"), "Review.", human_input=True, guardrail=new("guardrail", lambda out: (True, out)))
        before = [new("before")] if is_new else []
        return pinfold.App(
            "desk", [crew_of(first, last, task_callback=new("callback"), before_kickoff_callbacks=before)]
        )

    def abort(context):
        raise HookAborted("No.")

    handle, prompt = await waiting(swarm, app(False), {"Clerk": PAY, "Reviewer": ["Fine."]})
    with ExitStack() as hooks:
        for point in ("execution_start", "input", "pre_step", "pre_model_call", "post_model_call", "pre_tool_call"):
            hooks.enter_context(hooked(InterceptionPoint(point), abort))
        hooks.enter_context(hooked(InterceptionPoint.POST_TOOL_CALL, lambda _: "[masked]"))
        hooks.enter_context(hooked(InterceptionPoint.POST_STEP, lambda _: seen.append("hook")))
        model = await deploy(swarm, app(True), {"Clerk": PAY})
        result = await accepted(swarm, handle, prompt)

    assert [each.raw for each in result.tasks_output] == ["Refunded 5.00 on A1.", "Fine."]
    assert (seen, paid, model.turns) == (["guardrail", "hook", "callback"], [("A1", 5)], [])


async def test_a_new_hook_blocks_a_call_that_is_still_to_come(swarm, refund, paid):
    app = then_reviewed(task(agent("Clerk", refund)))
    scripts = {"Clerk": PAY, "Reviewer": ["Fine."]}
    handle, prompt = await waiting(swarm, app, scripts)

    with hooked(InterceptionPoint.PRE_TOOL_CALL, lambda _: False):
        crew = crew_of(
            task(clerk := agent("Clerk", refund)),
            task(agent("Reviewer"), "Review.", human_input=True),
            task(clerk, "Again."),
        )
        await deploy(swarm, pinfold.App("desk", [crew]), scripts)
        result = await accepted(swarm, handle, prompt)

    assert ("blocked by hook" in result.raw, paid) == (True, [("A1", 5)])


async def test_a_guardrail_that_is_added_during_anothers_retry_judges_the_outcome(swarm):
    judged = []

    def old(output):
        return output.raw == "Second.", output.raw

    def new(output):
        judged.append(output.raw)
        return True, output

    def clerk(turn):
        return "Second." if "failed validation" in turn.input else "First."

    handle, prompt = await waiting(swarm, desk(guardrails=[old], human_input=True), {"Clerk": clerk})
    swarm.answer(prompt.id, "")
    prompt = await handle.prompt()
    await deploy(swarm, desk(guardrails=[new, old], human_input=True), {"Clerk": clerk})

    assert ((await accepted(swarm, handle, prompt)).raw, judged) == ("Second.", ["Second."])


async def test_what_a_removed_guardrail_and_callback_did_stands(swarm, refund, paid):
    def clerk(turn):
        return echo(turn) or calls("refund", order="A2" if "failed validation" in turn.input else "A1", amount=5)

    def stamp(output):
        output.raw += " Stamped."

    checked = task(agent("Clerk", refund), guardrail=lambda out: ("A2" in out.raw, out.raw), callback=stamp)
    handle, prompt = await waiting(swarm, then_reviewed(checked), {"Clerk": clerk, "Reviewer": ["Fine."]})
    model = await deploy(swarm, then_reviewed(task(agent("Clerk", refund))), {"Clerk": clerk})

    assert (await accepted(swarm, handle, prompt)).tasks_output[0].raw == "Refunded 5.00 on A2. Stamped."
    assert (len(paid), model.turns) == (2, [])


async def test_a_prompt_may_gain_a_placeholder_that_a_new_callback_fills(swarm):
    scripts = {"Clerk": ["Done."], "Reviewer": ["Fine."]}
    handle, prompt = await waiting(swarm, then_reviewed(task(agent("Clerk"))), scripts)
    dated = task(agent("Clerk"), "On {day}, handle {input}")
    model = await deploy(
        swarm, then_reviewed(dated, before_kickoff_callbacks=[lambda it: it | {"day": "Monday"}]), scripts
    )

    assert ((await accepted(swarm, handle, prompt)).raw, model.turns) == ("Fine.", [])


async def test_a_task_that_is_put_in_anothers_place_does_not_get_its_answer(swarm):
    def app(*descriptions):
        clerk = agent("Clerk")
        return then_reviewed(*(task(clerk, each, context=[]) for each in descriptions))

    scripts = {"Clerk": lambda turn: "Booked." if "Book." in turn.input else "Counted.", "Reviewer": ["Fine."]}
    handle, prompt = await waiting(swarm, app("Book."), scripts)
    await deploy(swarm, app("Count.", "Book."), scripts)
    swarm.answer(prompt.id, "")
    swarm.answer((await handle.prompt()).id, "")

    assert [each.raw for each in (await handle.result()).tasks_output] == ["Counted.", "Booked.", "Fine."]


@pytest.mark.parametrize(
    ("first", "labels", "known_as"),
    [("abc", "aBc", "abc"), ("ab", "XY", "ab"), ("ab", "Abc", "abc"), ("ab", "ba", "ba"), ("ab", "aXY", "aXY")],
)
def test_a_label_is_reworded_only_if_it_is_in_the_very_place_of_one_that_is_gone(first, labels, known_as):
    class Resumed:
        def note(self, name, value):
            return list(first)

    assert first_labels(Resumed(), "tasks", list(labels)) == list(known_as)


async def test_crews_and_agents_that_code_kicks_off_may_be_reworded_and_guarded(swarm, refund, paid):
    def app(word, **options):
        crew = crew_of(task(agent("Clerk", refund), f"Handle{word}: {{input}}"))
        cashier = agent(f"Cashier{word}", refund, **options)
        review = crew_of(task(agent("Reviewer"), human_input=True))

        async def boss(text):
            said = [(await crew.akickoff({"input": text})).raw, (await cashier.kickoff_async(text)).raw]
            await review.akickoff({"input": text})
            return said

        return pinfold.App("desk", [boss], helpers=[crew, cashier, review])

    handle, prompt = await waiting(swarm, app(""), {"Clerk": PAY, "Cashier": PAY, "Reviewer": ["Fine."]}, "boss")
    model = await deploy(swarm, app(" Two", guardrail=lambda _: (False, "No.")), {"Clerk": PAY})

    assert await accepted(swarm, handle, prompt) == ["Refunded 5.00 on A1."] * 2
    assert (len(paid), model.turns) == (2, [])


@pytest.mark.usefixtures("forgetful")
async def test_values_that_hooks_and_callbacks_draw_are_the_same_each_time_the_crew_starts_again(swarm, refund, paid):
    serials, ids = count(1), []

    def draw(_):
        pinfold.current().context.setdefault("drawn", []).append(next(serials))

    def stamp(context):
        context.tool_input["order"] = f"{pinfold.current().context['drawn']} {asyncio.run(pinfold.once(uuid.uuid4))}"

    async def after_step(_):
        ids.append(await pinfold.once(uuid.uuid4))

    crew = crew_of(
        task(agent("Clerk", allow_delegation=True)),
        task(agent("Writer")),
        others=[agent("Cashier", refund, step_callback=after_step)],
    )
    scripts = {"Clerk": [hands_off("Cashier"), echo], "Cashier": PAY, "Writer": ["Done."]}
    with (
        hooked(InterceptionPoint.PRE_TOOL_CALL, draw),
        hooked(
            InterceptionPoint.PRE_TOOL_CALL, lambda context: stamp(context) if context.tool_name == "refund" else None
        ),
        hooked(InterceptionPoint.POST_MODEL_CALL, lambda context: f"{context.response} {next(serials)}"),
    ):
        model = await deploy(swarm, pinfold.App("desk", [crew]), scripts)
        handle = await swarm.start(crew, "A1", context={"drawn": []})
        result = await handle.result()

    drawn = (await handle.context())["drawn"]
    assert (len(paid), len(drawn), len(model.turns), len(set(ids))) == (1, 2, 5, 1)
    assert paid[0][0].startswith(f"{drawn} ")
    assert (paid[0][0] in result.tasks_output[0].raw, len(ids) > 1) == (True, True)


async def test_calls_that_are_made_at_once_share_one_context(swarm):
    @tool
    def add(number: int) -> str:
        """Adds."""
        pinfold.current().context["total"] += 100
        return "Added."

    app = then_reviewed(task(agent("Clerk", add)))
    scripts = {"Clerk": [[calls("add", number=each) for each in range(5)], "Done."], "Reviewer": ["Fine."]}
    handle, prompt = await waiting(swarm, app, scripts, context={"total": 0})
    await deploy(swarm, app, scripts)
    await accepted(swarm, handle, prompt)

    assert await handle.context() == {"total": 500}


@pytest.mark.parametrize("what", ["model", "window", "tool", "guardrail", "in words", "callback", "agent's guardrail"])
async def test_retry_takes_the_step_that_failed_again_and_no_other(swarm, provider, refund, paid, what):
    mended = []

    def fail_at_first(*_):
        if not mended:
            raise LookupError("Not yet.") from KeyError("the cause")

    @tool
    def close() -> str:
        """Closes."""
        fail_at_first()
        return "Closed."

    def judge(output):
        return bool(mended), output.raw

    verdicts = ['{"valid": false, "feedback": "No."}', '{"valid": true, "feedback": null}']
    full = (400, {"error": {"message": "This model's maximum context length is 8 tokens."}})
    own, options, answers = {
        "model": ({}, {}, [failing(401), "Done."]),
        "window": ({"respect_context_window": False}, {}, [full, "Done."]),
        "tool": ({"tool_failure_policy": "raise"}, {}, [calling("close"), "Done."]),
        "guardrail": ({}, {"guardrail": judge, "guardrail_max_retries": 0}, ["Done."]),
        "in words": ({}, {"guardrail": "Be polite.", "guardrail_max_retries": 0}, ["Done.", *verdicts]),
        "callback": ({}, {"callback": fail_at_first}, ["Done."]),
        "agent's guardrail": ({"guardrail": judge, "guardrail_max_retries": 0}, None, ["Done."]),
    }[what]
    clerk = agent("Clerk", refund, close, **own)
    app = pinfold.App("desk", [subject := clerk if options is None else crew_of(task(clerk, **options))])
    app.tool(close, idempotent=True)
    provider.answers = [calling("refund", order="A1", amount=5), *answers]
    await deploy(swarm, app)
    handle = await swarm.start(subject, "A1")
    with pytest.raises(pinfold.PinfoldError):
        await handle.result()

    mended.append(True)
    again = await swarm.client(subject).retry(handle.id)

    assert (await again.result()).raw == "Done."
    assert (paid, provider.answers) == ([("A1", 5)], [])


async def test_an_error_leaves_a_kickoff_with_its_own_cause(swarm):
    def fail(_):
        raise LookupError("Not there.") from KeyError("the cause")

    crew = crew_of(task(agent("Clerk"), callback=fail))

    async def boss():
        with pytest.raises(LookupError) as raised:
            await crew.akickoff({"input": "A1"})
        return repr(raised.value.__cause__)

    await deploy(swarm, pinfold.App("desk", [boss], helpers=[crew]), {"Clerk": ["Done."]})

    assert await swarm.run(boss) == "KeyError('the cause')"
