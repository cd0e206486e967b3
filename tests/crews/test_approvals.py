"""A crew that waits for an approval, and whose tokens count."""

import threading

from crewai import BaseLLM

import pinfold
from pinfold.activities import runs as run_activities
from pinfold.adapters.crewai import timing
from pinfold.testing import calls, hands_off
from tests.crews.support import agent, crew_of, deploy, echo, task
from tests.crews.test_restarts import crew_threads
from tests.runs.support import PERMIT, until

ASK_FIRST = f'@id("ask") @approval("approver") forbid (principal, action, resource);{PERMIT}'
TOKENS = "budgets: {tokens: {count: tokens, per: end_user}}"


def approver(swarm):
    swarm.add_person("dana", ["approver"])
    return swarm.person("dana")


def spent(swarm, user):
    return [each.spent for each in swarm.budgets("tokens", on_behalf_of=user)[0].spending]


async def test_a_waiting_crew_holds_no_thread_and_goes_on_from_where_it_was(swarm, refund, paid, monkeypatch):
    monkeypatch.setattr(run_activities, "IDLE_SECONDS", 0.2)
    clerk = agent("Clerk", allow_delegation=True, max_execution_time=600)
    crew = crew_of(task(clerk, async_execution=True), task(agent("Writer")), others=[agent("Cashier", refund)])
    app = pinfold.App("desk", [crew])
    app.member(crew, "Writer")
    both = [calls("refund", order=order, amount=5) for order in ("A1", "A2")]
    scripts = {"Clerk": [hands_off("Cashier"), echo], "Cashier": [both, echo], "Writer": ["Written."]}
    model, dana = await deploy(swarm, app, scripts, ASK_FIRST), approver(swarm)
    handle = await swarm.start(crew, "A1")

    for tools in ([None], ["refund", "refund"], ["refund"], [None]):
        await until(lambda tools=tools: [each.tool for each in swarm.approvals()] == tools and not crew_threads())
        dana.approve(swarm.approvals()[0])

    assert (await handle.result()).raw == "Written."
    assert (sorted(paid), len(model.turns)) == ([("A1", 5), ("A2", 5)], 5)


async def test_a_wait_for_an_approval_does_not_count_as_execution_time(swarm, refund, paid, monkeypatch):
    seconds, looks = 0, []
    monkeypatch.setattr(timing, "monotonic", lambda: looks.append(seconds) or seconds)
    monkeypatch.setattr(timing, "_LOOK_EVERY_SECONDS", 0.01)
    cashier = agent("Cashier", refund, max_execution_time=100)
    crew = crew_of(task(agent("Clerk", allow_delegation=True, max_execution_time=100)), others=[cashier])
    both = [calls("refund", order=order, amount=5) for order in ("A1", "A2")]
    policy = ASK_FIRST.replace("action", 'action == Yutha::Action::"tool:refund"', 1)
    scripts = {"Clerk": [hands_off("Cashier"), echo], "Cashier": [both, echo]}
    await deploy(swarm, pinfold.App("desk", [crew]), scripts, policy)
    dana, handle = approver(swarm), await swarm.start(crew, "A1")

    for _ in both:
        await swarm.settle()
        seconds += 1000
        await until(lambda now=seconds: looks.count(now) > 4 or not crew_threads())
        dana.approve(swarm.approvals()[0])

    assert (await handle.result()).raw == "Refunded 5.00 on A1. | Refunded 5.00 on A2."


async def test_a_planners_and_a_guardrails_tokens_count_and_a_resumed_crews_do_not_again(swarm, provider, monkeypatch):
    monkeypatch.setattr(run_activities, "IDLE_SECONDS", 0.2)
    crew = crew_of(task(agent("Clerk"), guardrail="Be polite.", human_input=True), planning=True)
    plan = '{"list_of_plans_per_task": [{"task_number": 1, "task": "Handle", "plan": "Handle it."}]}'
    provider.answers += [plan, "Done.", '{"valid": true, "feedback": null}']
    await deploy(swarm, pinfold.App("desk", [crew]), engine=TOKENS)
    handle = await swarm.start(crew, "A1", on_behalf_of="ann")
    prompt = await handle.prompt()
    await until(lambda: not crew_threads())
    swarm.answer(prompt.id, "")

    assert (await handle.result()).raw == "Done."
    assert (len(provider.requests), spent(swarm, "ann")) == (3, [15])


async def test_runs_that_share_a_model_of_the_users_own_class_are_each_charged_their_own_tokens(swarm):
    both_are_asking = threading.Barrier(2)

    class Own(BaseLLM):
        def call(self, messages, **_):
            both_are_asking.wait()
            self._track_token_usage_internal({"prompt_tokens": 100 if "long" in str(messages[-1]) else 7})
            both_are_asking.wait()
            return "Final Answer: Done."

    crew = crew_of(task(agent("Clerk", llm=Own(model="own"))))
    await deploy(swarm, pinfold.App("desk", [crew]), engine=TOKENS)

    runs = [await swarm.start(crew, text, on_behalf_of=user) for user, text in (("ann", "long"), ("ben", "short"))]

    assert [(await run.result()).token_usage.total_tokens for run in runs] == [100, 7]
    assert (spent(swarm, "ann"), spent(swarm, "ben")) == ([100], [7])
