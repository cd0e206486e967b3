"""The SDK's own approval flags, what cannot wait for a person, and whose tokens count."""

import pytest
from agents import Agent, GuardrailFunctionOutput, Runner, WebSearchTool, function_tool, input_guardrail

import pinfold
from pinfold.testing import ScriptedModel, calls
from tests.provider import Broken, calling
from tests.runs.support import PERMIT, kinds, until


def approver(swarm):
    swarm.add_person("dana", ["approver"])
    return swarm.person("dana")


def report(turn):
    return " | ".join(turn.results)


@pytest.fixture
def paid():
    return []


@pytest.fixture
def refund(paid):
    async def is_large(run, arguments, call_id):
        return arguments["amount"] > run.context["limit"]

    @function_tool(needs_approval=is_large)
    def refund(amount: int = 50) -> str:
        paid.append(amount)
        return f"paid {amount}"

    return refund


async def deploy(swarm, agent, scripts, policy="", engine=None, **options):
    await swarm.deploy(pinfold.App("shop", [agent], **options), model=scripts and ScriptedModel(scripts))
    swarm.govern(policy + PERMIT, engine)


async def test_a_function_decides_which_calls_wait_and_a_rejection_is_the_tools_answer(swarm, refund, paid):
    never = 'forbid (principal, action == Yutha::Action::"tool:refund", resource) when { context.args.amount > 999 };'
    given = [{"amount": 5}, {}, {"amount": 500}, {"amount": 5000}, {"amount": "all"}]
    lines = [*(calls("refund", **arguments) for arguments in given), report]
    await deploy(swarm, Agent("desk", tools=[refund]), {"desk": lines}, never)
    dana, run = approver(swarm), await swarm.start("desk", "go", context={"limit": 10})

    (first,) = await until(swarm.approvals)
    assert (first.content, first.needs, paid) == ({"amount": 50}, {"approver": 1}, [5])
    dana.approve(first)
    dana.reject(*await until(swarm.approvals), "Too much.")

    result = await run.result()
    small, approved, rejected, forbidden, malformed = result.final_output.split(" | ")
    assert (small, approved, paid, result.interruptions) == ("paid 5", "paid 50", [5, 50], [])
    assert rejected.startswith("Denied (approval_rejected)")
    assert rejected.endswith("Too much.")
    assert forbidden.startswith("Denied (forbid_rule_matched)")
    assert malformed.startswith("Denied (invalid_arguments)")


async def test_a_sub_agent_waits_to_start_and_so_do_its_own_tools(swarm, refund, paid):
    ask = Agent("cashier", tools=[refund]).as_tool("ask", "Asks.", needs_approval=True)
    scripts = {"desk": [calls("ask", input="Pay."), report], "cashier": [calls("refund", amount=50), report]}
    await deploy(swarm, Agent("desk", tools=[ask]), scripts)
    dana, run = approver(swarm), await swarm.start("desk", "go", context={"limit": 10})

    for tool in ("ask", "refund"):
        (approval,) = await until(swarm.approvals)
        assert (approval.tool, paid) == (tool, [])
        dana.approve(approval)

    assert ((await run.result()).final_output, paid) == ("paid 50", [50])


async def test_an_agent_inside_a_guardrail_waits_and_one_inside_a_tool_is_told_that_it_cannot(swarm, refund, paid):
    cashier, heard = Agent("cashier", tools=[refund]), []

    async def consult() -> str:
        heard.append((await Runner.run(cashier, "Pay.", context={"limit": 10})).final_output)
        return "asked"

    @input_guardrail
    async def consulting(*_):
        return GuardrailFunctionOutput(await consult(), False)

    desk = Agent("desk", tools=[function_tool(consult)], input_guardrails=[consulting])
    scripts = {"desk": [calls("consult"), report], "cashier": [calls("refund", amount=50), report]}
    await deploy(swarm, desk, scripts, helpers=[cashier])
    dana, run = approver(swarm), await swarm.start(desk, "go")

    dana.approve(*await until(swarm.approvals))
    await run.result()

    assert [answer.partition(":")[0] for answer in heard] == ["paid 50", "Denied (approval_cannot_wait)"]
    assert (paid, swarm.approvals()) == ([50], [])


async def test_a_hosted_tool_that_would_need_an_approval_is_withheld(swarm, provider):
    asks = '@id("ask") @approval("approver") forbid (principal, action == Yutha::Action::"tool:web_search", resource);'
    await deploy(swarm, Agent("desk", tools=[WebSearchTool()]), None, asks)
    provider.answers.append("I cannot look.")

    await swarm.run("desk", "go")

    (withheld,) = swarm.receipts(kind="tool.withhold")
    assert (withheld.evidence["deny_reason"], provider.requests[0].tools) == ("approval_cannot_wait", [])
    assert "approval.request" not in kinds(swarm)


async def test_every_models_answer_is_counted_once(swarm, provider):
    helper = Agent("helper")

    @input_guardrail
    async def judged(*_):
        return GuardrailFunctionOutput((await Runner.run(helper, "Fine?")).final_output, False)

    desk = Agent("desk", tools=[helper.as_tool("ask", "Asks.")], input_guardrails=[judged])
    await swarm.deploy(pinfold.App("shop", [desk]))
    swarm.govern(PERMIT, "budgets: {tokens: {count: tokens, per: end_user}}")
    provider.answers += ["Fine.", calling("ask", input="Well?"), "Well.", Broken("Lost."), "Done."]

    assert (await swarm.run(desk, "go", on_behalf_of="ann")).final_output == "Done."

    uses = [
        (each.evidence["charged"]["tokens"], "estimated" in each.evidence) for each in swarm.receipts(kind="model.use")
    ]
    lost = uses[3][0]
    assert uses == [(5, False)] * 3 + [(lost, True), (5, False)]
    assert [each.spent for each in swarm.budgets("tokens", on_behalf_of="ann")[0].spending] == [20 + lost]
