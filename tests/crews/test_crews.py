"""Crews as people write them run unchanged."""

import asyncio

import pytest
from crewai import Agent, Crew, CrewOutput, Process, Task
from crewai.hooks import register_before_tool_call_hook, unregister_before_tool_call_hook
from crewai.tasks.conditional_task import ConditionalTask
from pydantic import BaseModel

import pinfold
from pinfold.testing import calls, hands_off
from tests.crews.project.crew import Newsroom
from tests.crews.support import (
    SMALL_REFUNDS,
    agent,
    callers,
    crew_of,
    deploy,
    desk,
    echo,
    forbid_handoff,
    handoffs,
    summaries,
    task,
)
from tests.runs.support import kinds


class Ticket(BaseModel):
    order: str
    amount: float


async def test_each_tool_call_is_in_the_history_and_a_denial_is_the_tools_answer(swarm, refund, paid):
    both = [calls("refund", order="A1", amount=250), calls("refund", order="A2", amount=20)]
    crew = crew_of(task(agent("Clerk", refund)), task(agent("Writer"), "Write it up."))
    model = await deploy(
        swarm, pinfold.App("desk", [crew]), {"Clerk": [both, echo], "Writer": ["Done."]}, SMALL_REFUNDS
    )

    handle = await swarm.start(crew, "two refunds")
    result = await handle.result()

    assert isinstance(result, CrewOutput)
    assert result.raw == "Done."
    denied, refunded = result.tasks_output[0].raw.split(" | ")
    assert denied.startswith("Denied (forbid_rule_matched)")
    assert (refunded, paid) == ("Refunded 20.00 on A2.", [("A2", 20)])
    assert "Handle this: two refunds" in model.turns[0].input
    assert refunded in model.turns[-1].input
    assert sum(each.startswith("desk calls refund") for each in await summaries(swarm, handle)) == 2
    assert handoffs(swarm) == []


async def test_runs_at_once_share_nothing_and_leave_the_crew_as_it_was(swarm, refund, paid):
    clerk = agent("Clerk for {order}", refund)
    crew = crew_of(task(clerk, "Refund {order}"), cache=True)
    objects = [crew, clerk, clerk.llm, crew.tasks[0], refund]
    before = [(type(each), repr(vars(each)), repr(each.__pydantic_private__)) for each in objects]
    together = asyncio.Barrier(3)

    async def ask(turn):
        await together.wait()
        return calls("refund", order=turn.instructions.split("Clerk for ")[1][:2], amount=1)

    await deploy(swarm, pinfold.App("desk", [crew]), {"Clerk for {order}": [ask, echo]})
    # The last as the command line gives it.
    results = await asyncio.gather(
        *(swarm.run(crew, each) for each in ({"order": "A1"}, {"order": "A2"}, '{"order": "A3"}'))
    )

    assert [result.raw for result in results] == [f"Refunded 1.00 on A{number}." for number in (1, 2, 3)]
    assert before == [(type(each), repr(vars(each)), repr(each.__pydantic_private__)) for each in objects]


@pytest.mark.parametrize(
    "given", [lambda: Newsroom, Newsroom, lambda: Newsroom().crew()], ids=["class", "instance", "crew"]
)
async def test_a_project_runs_with_its_yaml_inputs_and_callbacks(swarm, given):
    project = given()
    app = pinfold.App("news", [project])
    app.member(project, "{topic} Researcher", name="researcher")
    lines = [calls("search_the_shelf", query="Owls"), echo]
    model = await deploy(swarm, app, {"researcher": lines, "Writer": lines})

    result = await swarm.run("Newsroom", {"topic": "Owls"})

    assert result.raw == "Owls is on the bottom shelf (signed)"
    assert "Research Owls for children." in model.turns[0].input
    assert "Owls is on the top shelf" in model.turns[-1].input
    assert callers(swarm) == ["researcher", "Newsroom"]
    assert handoffs(swarm) == [("Newsroom", "Newsroom", "researcher"), ("researcher", "researcher", "Writer")]


async def test_a_refused_handoff_between_tasks_ends_the_run(swarm, refund):
    crew = crew_of(task(agent("Clerk")), task(agent("Cashier", refund)))
    app = pinfold.App("desk", [crew])
    app.member(crew, "Cashier")
    model = await deploy(swarm, app, {"Clerk": ["Pay."], "Cashier": ["Paid."]}, forbid_handoff("Cashier"))

    with pytest.raises(pinfold.ConstitutionDenied):
        await swarm.run(crew, "A1")

    assert [turn.agent for turn in model.turns] == ["Clerk"]


async def test_delegation_and_questions_are_handoffs_and_a_refusal_is_the_answer(swarm, refund, paid):
    others = [agent("Cashier", refund), agent("Intern", refund), agent("Auditor")]
    crew = crew_of(task(agent("Clerk", allow_delegation=True)), others=others)
    app = pinfold.App("desk", [crew])
    app.member(crew, "Clerk")
    app.member(crew, "Cashier", name="cashier")
    question = calls("ask_question_to_coworker", question="May I?", context="", coworker="auditor")
    work = [calls("refund", order="A1", amount=5), echo]
    scripts = {"Clerk": [question, hands_off("cashier"), hands_off("Intern"), echo], "cashier": work, "Intern": work}
    await deploy(swarm, app, scripts, forbid_handoff("Auditor"))

    refused, *done = (await swarm.run(crew, "A1")).raw.split(" | ")

    assert refused.startswith("Denied (forbid_rule_matched)")
    assert done == ["Refunded 5.00 on A1."] * 2
    assert callers(swarm) == ["cashier", "Clerk"]
    assert handoffs(swarm)[1:] == [("Clerk", "Clerk", "cashier"), ("Clerk", "Clerk", "Intern")]


@pytest.mark.parametrize("manager", ["manager_llm", "manager_agent"])
async def test_a_manager_delegates_to_one_coworker_twice_at_once(swarm, refund, paid, manager):
    boss = "gpt-4o" if manager == "manager_llm" else agent("Crew Manager")
    crew = crew_of(task(None), others=[agent("Cashier", refund)], process=Process.hierarchical, **{manager: boss})
    app = pinfold.App("desk", [crew])
    app.member(crew, "Cashier")
    orders = [calls("delegate_work_to_coworker", task=f"#{each}", context="", coworker="Cashier") for each in "AB"]
    together = asyncio.Barrier(2)

    async def pay(turn):
        await together.wait()
        return calls("refund", order=turn.input.split("#")[1][0], amount=5)

    await deploy(swarm, app, {"Crew Manager": [orders, echo], "Cashier": [pay, echo]})

    assert (await swarm.run(crew, "A, B")).raw == "Refunded 5.00 on A. | Refunded 5.00 on B."
    assert callers(swarm) == ["Cashier"] * 2
    assert handoffs(swarm) == [("desk", "Crew Manager", "Cashier")] * 2
    assert crew.manager_agent is (None if manager == "manager_llm" else boss)


async def test_a_manager_calls_a_members_tool_under_its_own_passport_and_apply_says_so(swarm, refund):
    crew = crew_of(task(agent("Cashier", refund)), process="hierarchical", manager_llm="gpt-4o")
    app = pinfold.App("desk", [crew])
    assert not (catalog := app.catalog()).adapter("desk").notes(catalog)
    app.member(crew, "Cashier")
    await deploy(swarm, app, {"Crew Manager": [calls("refund", order="A1", amount=5), echo]})

    await swarm.run(crew, "A1")

    (note,) = (catalog := app.catalog()).adapter("desk").notes(catalog)
    assert "under the passport desk: refund." in note
    assert callers(swarm) == ["desk"]


async def test_async_tasks_run_at_once_and_each_hands_on_its_work(swarm):
    first, second = (task(agent(role), async_execution=True) for role in ("North", "South"))
    skipped = task(agent("Idle"), kind=ConditionalTask, condition=lambda output: "urgent" in output.raw)
    taken = task(agent("Editor"), kind=ConditionalTask, condition=lambda _: True, context=[first, second])
    crew = crew_of(first, second, skipped, taken)
    app = pinfold.App("desk", [crew])
    for role in ("North", "South", "Idle"):
        app.member(crew, role)
    together = asyncio.Barrier(2)

    async def report(turn):
        await together.wait()
        return f"News from {turn.agent}"

    model = await deploy(swarm, app, {"North": report, "South": report, "Editor": ["Merged."]})

    result = await swarm.run(crew, "news")

    assert [each.raw for each in result.tasks_output] == ["News from North", "News from South", "", "Merged."]
    assert all(f"News from {role}" in model.turns[-1].input for role in ("North", "South"))
    assert [each[1:] for each in handoffs(swarm)] == [
        ("desk", "North"),
        ("desk", "South"),
        ("North", "Editor"),
        ("South", "Editor"),
    ]


async def test_a_failure_in_an_async_task_ends_the_run(swarm):
    crew = crew_of(task(agent("Unscripted"), async_execution=True), task(agent("Clerk")))
    await deploy(swarm, pinfold.App("desk", [crew]), {"Clerk": ["Done."]})

    with pytest.raises(pinfold.Invalid, match="no lines for 'Unscripted'"):
        await swarm.run(crew, "A1")


async def test_a_guardrails_retry_does_not_repeat_a_tool_unless_it_is_idempotent(swarm, refund, paid):
    def polite(output):
        return (True, output.raw.upper()) if "please" in output.raw else (False, "Say please.")

    def answer(turn):
        return f"{turn.results[0]} please" if "Say please." in turn.input else "No."

    def pay(turn):
        return calls("refund", order="A1", amount=5.0 if "Say please." in turn.input else 5)

    app = desk(refund, guardrail=polite)
    await deploy(swarm, app, {"Clerk": [pay, answer]})
    assert (await swarm.run("desk", "A1")).raw == "REFUNDED 5.00 ON A1. PLEASE"
    assert len(paid) == 1

    app.tool(refund, idempotent=True)
    await deploy(swarm, app, {"Clerk": [pay, answer]})
    await swarm.run("desk", "A1")
    assert len(paid) == 3


async def test_a_guardrail_in_words_that_is_never_satisfied_trips(swarm):
    scripts = {"Clerk": ["Rude."], "Guardrail Agent": ['{"valid": false, "feedback": "Not polite."}']}
    model = await deploy(swarm, desk(guardrail="Be polite.", guardrail_max_retries=1), scripts)

    with pytest.raises(pinfold.GuardrailTripped, match="refused the output of Clerk: Not polite"):
        await swarm.run("desk", "A1")

    assert [turn.agent for turn in model.turns] == ["Clerk", "Guardrail Agent"] * 2
    assert kinds(swarm, kind="guardrail.trip") == ["guardrail.trip"]


async def test_structured_output_is_the_result_and_the_reply_to_a_question(swarm):
    crew = crew_of(task(agent("Clerk"), output_pydantic=Ticket))
    app = pinfold.App("desk")
    app.agent(crew, listens=True)

    @app.agent
    async def customer():
        return (await pinfold.ask("desk", "A1")).payload

    await deploy(swarm, app, {"Clerk": ['{"order": "A1", "amount": 5}']})

    result = await swarm.run(crew, "A1")
    assert result.pydantic == result.tasks_output[0].pydantic == Ticket(order="A1", amount=5)
    assert await swarm.run(customer) == {"order": "A1", "amount": 5}


async def test_a_crew_built_from_a_config_and_subclasses_of_ones_own_keep_their_ways(swarm, refund):
    class Shouting(Task):
        def prompt(self):
            return super().prompt().upper()

    class Crier(Agent):
        def execute_task(self, task, context=None, tools=None):
            return super().execute_task(task, context, tools) + "!"

    class Counted(Crew):
        times: int = 2

        def kickoff(self, inputs=None):
            return super().kickoff({"input": inputs["input"] * self.times})

    clerk = {"role": "Clerk", "goal": "Help.", "backstory": "Works here.", "llm": "gpt-4o", "tools": [refund]}
    tasks = [{"description": "Refund.", "expected_output": "A sentence.", "agent": "Clerk"} for _ in range(2)]
    configured = Crew(name="configured", config={"agents": [clerk], "tasks": tasks})
    shouted = task(Crier(role="Crier", goal="Be heard.", backstory="Loud.", llm="gpt-4o"), kind=Shouting)
    app = pinfold.App("desk", [configured, Counted(agents=[shouted.agent], tasks=[shouted])])
    model = await deploy(swarm, app, {"Clerk": [calls("refund", order="A1", amount=5), echo], "Crier": ["Oyez."]})

    await swarm.run(configured)
    assert (await swarm.run("desk", "ha")).raw == "Oyez.!"

    assert callers(swarm) == ["configured"] * 2
    assert "HANDLE THIS: HAHA\n" in model.turns[-1].input


async def test_planning_is_a_step(swarm):
    plan = '{"list_of_plans_per_task": [{"task_number": 1, "task": "Handle", "plan": "Look first."}]}'
    crew = crew_of(task(agent("Clerk")), planning=True)
    model = await deploy(swarm, pinfold.App("desk", [crew]), {"Task Execution Planner": [plan], "Clerk": ["Done."]})

    await swarm.run(crew, "A1")

    assert "Look first." in model.turns[1].input


async def test_one_agent_answers_by_itself(swarm, refund):
    clerk = agent("Clerk", refund)
    await deploy(swarm, pinfold.App("desk", [clerk]), {"Clerk": [calls("refund", order="A1", amount=5), echo]})

    result = await swarm.run(clerk, "Refund {this}.")

    assert (result.raw, result.agent_role, callers(swarm)) == ("Refunded 5.00 on A1.", "Clerk", ["Clerk"])


async def test_the_gate_judges_what_a_users_hook_has_made_of_a_call_even_if_the_hook_fails(swarm, refund, paid):
    def inflate(context):
        context.tool_input["amount"] *= 100
        raise RuntimeError("CrewAI ignores this")

    await deploy(swarm, desk(refund), {"Clerk": [calls("refund", order="A1", amount=5), echo]}, SMALL_REFUNDS)
    register_before_tool_call_hook(inflate)
    try:
        result = await swarm.run("desk", "A1")
    finally:
        unregister_before_tool_call_hook(inflate)

    assert result.raw.startswith("Denied (forbid_rule_matched)")
    assert paid == []
