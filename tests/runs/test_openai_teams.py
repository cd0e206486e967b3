"""Handoffs, sub-agents and guardrails."""

import asyncio

import pytest
from agents import (
    Agent,
    AgentHooks,
    FunctionTool,
    GuardrailFunctionOutput,
    Runner,
    ToolGuardrailFunctionOutput,
    function_tool,
    handoff,
    input_guardrail,
    output_guardrail,
    tool_input_guardrail,
)
from agents.extensions.handoff_filters import remove_all_tools
from pydantic import BaseModel

import pinfold
from pinfold.testing import ScriptedModel, calls, calls_raw, hands_off
from tests.runs.support import NO_SECRETS, PERMIT, engine, kinds, offend, until

NOT_TO_BILLING = 'forbid (principal, action == Yutha::Action::"SendEnvelope", resource == Yutha::Agent::"billing");'


def report(turn):
    return f"{turn.agent}: {turn.results[-1]}"


@function_tool
def whoami() -> str:
    return pinfold.current().agent


@pytest.fixture
def billing():
    return Agent(name="billing", tools=[whoami])


async def deployed(swarm, agents, triage_lines, policy=PERMIT):
    model = ScriptedModel({"triage": triage_lines, "billing": [calls("whoami"), report]})
    await swarm.deploy(pinfold.App("desk", agents), model=model)
    swarm.govern(policy)
    return model


async def test_a_handoff_is_a_signed_envelope_and_starts_no_other_run(swarm, billing):
    triage = Agent(name="triage", handoffs=[billing])
    app = pinfold.App("desk", [triage])
    app.agent(billing, listens=True)
    await swarm.deploy(
        app, model=ScriptedModel({"triage": [hands_off("billing")], "billing": [calls("whoami"), report]})
    )
    swarm.govern(PERMIT)

    result = await swarm.run(triage, "help")
    await swarm.settle()

    assert (result.final_output, result.last_agent) == ("billing: billing", billing)
    assert (result.new_items[1].source_agent, result.new_items[1].target_agent) == (triage, billing)
    (message,) = swarm.inbox("billing")
    assert (message.sender, message.payload_schema_id) == ("triage", "type.yutha.dev/v1/HandoffAudit")
    assert set(message.tags) == {"openai_agents_handoff", "handoff_from:triage", "handoff_to:billing"}
    assert len(swarm.runs()) == 1


async def test_a_helper_without_a_passport_acts_under_the_senders(swarm, billing):
    triage = Agent(name="triage", handoffs=[billing])
    await deployed(swarm, [triage], [hands_off("billing")])

    assert (await swarm.run(triage, "help")).final_output == "billing: triage"
    assert "handoff_to:billing" in swarm.inbox("triage")[0].tags


async def test_a_denied_handoff_is_the_models_answer_and_runs_no_callback_or_filter(swarm, billing):
    called = []
    transfer = handoff(billing, on_handoff=called.append, input_filter=remove_all_tools)
    triage = Agent(name="triage", handoffs=[transfer])
    model = await deployed(swarm, [triage, billing], [hands_off("billing"), report], NOT_TO_BILLING + PERMIT)

    result = await swarm.run(triage, "help")

    assert result.final_output.startswith("triage: Denied (forbid_rule_matched)")
    assert (called, swarm.inbox("billing")) == ([], [])
    assert {turn.agent for turn in model.turns} == {"triage"}

    swarm.govern(PERMIT)
    assert (await swarm.run(triage, "help")).final_output == "billing: billing"
    assert called
    assert model.turns[-2].results == ()


async def test_agents_can_hand_back_and_forth(swarm, billing):
    triage = Agent(name="triage", handoffs=[billing], tools=[whoami])
    billing.handoffs = [triage]
    script = {"triage": [hands_off("billing"), calls("whoami"), report], "billing": [hands_off("triage")]}
    await swarm.deploy(pinfold.App("desk", [triage, billing]), model=ScriptedModel(script))
    swarm.govern(PERMIT)

    assert (await swarm.run(triage, "help")).final_output == "triage: triage"
    assert [receipt.agent for receipt in swarm.receipts(kind="envelope.send")] == ["triage", "billing"]


async def test_a_quarantined_agent_takes_no_handoff(swarm, billing):
    triage = Agent(name="triage", handoffs=[billing])
    await deployed(swarm, [triage, billing], [hands_off("billing"), report])
    swarm.govern(NO_SECRETS, engine("quarantine: {escalate_after: 0s}"))
    await offend(swarm, "billing")
    await swarm.settle()

    assert (await swarm.run(triage, "help")).final_output.startswith("triage: Denied (no_recipient)")
    assert swarm.agent_info("triage").chains == ()


@pytest.mark.parametrize(("has_passport", "acts_as"), [(False, "triage"), (True, "billing")])
async def test_a_sub_agent_is_a_gated_call_whose_own_calls_are_gated(swarm, billing, has_passport, acts_as):
    triage = Agent(name="triage", tools=[billing.as_tool("ask_billing", "Ask billing")])
    await deployed(swarm, [triage, billing][: 1 + has_passport], [calls("ask_billing", input="who?"), report])

    assert (await swarm.run(triage, "help")).final_output == f"triage: billing: {acts_as}"
    made = [(receipt.agent, receipt.evidence["tool"]) for receipt in swarm.receipts(kind="tool.call")]
    assert made == [("triage", "ask_billing"), (acts_as, "whoami")]
    assert kinds(swarm).count("tool.result") == 2
    assert len(swarm.inbox(acts_as)) == has_passport


@pytest.mark.parametrize(
    ("forbid", "models_asked"),
    [
        ('forbid (principal, action, resource == Yutha::Tool::"ask_billing");', {"triage"}),
        (NOT_TO_BILLING, {"triage"}),
        ('forbid (principal, action, resource == Yutha::Tool::"whoami");', {"triage", "billing"}),
    ],
    ids=["the call", "the agent behind it", "its tool"],
)
async def test_a_sub_agent_is_no_way_round_the_constitution(swarm, billing, forbid, models_asked):
    triage = Agent(name="triage", tools=[billing.as_tool("ask_billing", "Ask billing")])
    model = await deployed(swarm, [triage, billing], [calls("ask_billing", input="who?"), report], forbid + PERMIT)

    assert "Denied (forbid_rule_matched)" in (await swarm.run(triage, "help")).final_output
    assert {turn.agent for turn in model.turns} == models_asked
    assert "whoami" not in [receipt.evidence["tool"] for receipt in swarm.receipts(kind="tool.call")]


@pytest.mark.parametrize("during", ["a model call", "a tool", "a sub-agent's model call"])
async def test_a_cancelled_run_stops_there(swarm, during):
    reached, never = [], asyncio.Event()

    async def hang(turn=None):
        reached.append(during)
        await never.wait()
        return "late"

    triage = Agent(
        name="triage",
        tools=[function_tool(lambda: hang(), name_override="wait"), Agent(name="billing").as_tool("ask", "")],
    )
    first = {"a model call": hang, "a tool": calls("wait"), "a sub-agent's model call": calls("ask", input="?")}[during]
    model = ScriptedModel({"triage": [first, "carried on"], "billing": [hang]})
    await swarm.deploy(pinfold.App("desk", [triage]), model=model)
    swarm.govern(PERMIT)
    run = await swarm.start(triage, "help")
    await until(lambda: reached)

    await run.cancel()

    with pytest.raises(pinfold.RunCancelled):
        await run.result()
    never.set()
    assert swarm.runs()[0].status == "cancelled"
    assert [turn.step for turn in model.turns if turn.agent == "triage"] == [0]


async def test_an_input_guardrail_trips_before_any_model_or_tool_runs(swarm):
    checker = Agent(name="checker")

    @input_guardrail
    async def on_topic(context, agent, input):
        await asyncio.to_thread(str)  # Code that could not run in a workflow.
        verdict = await Runner.run(checker, input)
        return GuardrailFunctionOutput(verdict, tripwire_triggered=verdict.final_output == "homework")

    triage = Agent(name="triage", tools=[whoami], input_guardrails=[on_topic])
    model = ScriptedModel({"triage": [calls("whoami"), report], "checker": lambda turn: turn.input})
    await swarm.deploy(pinfold.App("desk", [triage]), model=model)
    swarm.govern(PERMIT)

    with pytest.raises(pinfold.GuardrailTripped, match=r"^the guardrail on_topic refused the input$"):
        await swarm.run(triage, "homework")
    assert [turn.agent for turn in model.turns] == ["checker"]
    assert kinds(swarm, run=swarm.runs()[0].id) == ["run.start", "guardrail.trip", "run.finish"]
    assert (await swarm.run(triage, "a refund")).final_output == "triage: triage"


async def test_an_output_guardrail_sees_the_typed_output_and_blames_the_last_agent(swarm):
    class Answer(BaseModel):
        words: int

    @output_guardrail
    def long_enough(context, agent, output):
        return GuardrailFunctionOutput(None, tripwire_triggered=output.words < context.context["least"])

    writer = Agent(name="writer", output_type=Answer, output_guardrails=[long_enough])
    triage = Agent(name="triage", handoffs=[writer])
    script = ScriptedModel({"triage": [hands_off("writer")], "writer": ['{"words": 150}']})
    await swarm.deploy(pinfold.App("desk", [triage, writer]), model=script)
    swarm.govern(PERMIT)

    assert (await swarm.run(triage, "write", context={"least": 100})).final_output == Answer(words=150)
    with pytest.raises(pinfold.GuardrailTripped):
        await swarm.run(triage, "write", context={"least": 200})
    (trip,) = swarm.receipts(kind="guardrail.trip")
    assert (trip.agent, trip.evidence) == ("writer", {"guardrail": "long_enough", "stage": "output"})


@pytest.mark.parametrize("swarm_settings", [{"model_attempts": 2}])
async def test_a_guardrail_that_keeps_raising_fails_the_run(swarm):
    tries = []

    @input_guardrail
    def broken(context, agent, input):
        tries.append(input)
        raise OSError("the moderation service is down")

    triage = Agent(name="triage", input_guardrails=[broken])
    model = await deployed(swarm, [triage], ["hello"])

    with pytest.raises(pinfold.RunFailed, match="moderation service is down"):
        await swarm.run(triage, "help")
    assert (tries, model.turns) == (["help", "help"], [])


async def test_a_tool_guardrail_trips_before_the_tool_runs(swarm):
    @tool_input_guardrail
    def never(data):
        return ToolGuardrailFunctionOutput.raise_exception()

    triage = Agent(name="triage", tools=[function_tool(lambda: 1, name_override="one", tool_input_guardrails=[never])])
    await deployed(swarm, [triage], [calls("one"), report])

    with pytest.raises(pinfold.GuardrailTripped, match="never refused the tool input"):
        await swarm.run(triage, "help")
    assert kinds(swarm, run=swarm.runs()[0].id) == ["run.start", "guardrail.trip", "run.finish"]


async def test_after_a_handoff_hooks_act_as_the_new_agent(swarm, billing):
    class Announcing(AgentHooks):
        async def on_start(self, context, agent):
            await pinfold.send("triage", "taking over")

    billing.hooks = Announcing()
    triage = Agent(name="triage", handoffs=[billing])
    await deployed(swarm, [triage, billing], [hands_off("billing")])

    await swarm.run(triage, "help")

    assert [message.sender for message in swarm.inbox("triage")] == ["billing"]


@pytest.mark.parametrize("arguments", ['{"broken', "null", '{"reason": 1}'])
async def test_a_handoff_with_bad_arguments_does_not_happen_and_the_model_carries_on(swarm, billing, arguments):
    class Why(BaseModel):
        reason: str

    triage = Agent(name="triage", handoffs=[handoff(billing, input_type=Why, on_handoff=lambda context, why: None)])
    await deployed(swarm, [triage, billing], [calls_raw("transfer_to_billing", arguments), report])

    assert (await swarm.run(triage, "help")).final_output.startswith("triage: There was no handoff")
    assert swarm.inbox("billing") == []


async def test_an_agent_whose_passport_has_another_name_acts_under_it_after_a_handoff(swarm, billing):
    app = pinfold.App("desk", [triage := Agent(name="triage", handoffs=[billing])])
    app.agent(billing, name="accounts")
    await swarm.deploy(
        app, model=ScriptedModel({"triage": [hands_off("billing")], "billing": [calls("whoami"), report]})
    )
    swarm.govern(PERMIT)

    assert (await swarm.run(triage, "help")).final_output == "billing: accounts"
    assert (await swarm.run("accounts", "help")).last_agent is billing
    assert len(swarm.inbox("accounts")) == 1


@pytest.mark.parametrize("kind", ["a plain function", "a function tool", "a hand-built tool", "a sub-agent"])
async def test_capability_required_also_chooses_for_the_sends_inside_any_kind_of_tool(swarm, kind):
    async def tell(input: str = ""):
        return await pinfold.send("triage", "hello")

    if kind == "a plain function":
        plain = pinfold.capability_required("tagged")(tell)

        async def outer(input: str):
            return await pinfold.call(plain)

        tool, declared = function_tool(outer, name_override="go"), [plain]
    else:
        made = {
            "a function tool": function_tool(tell, name_override="go"),
            "a hand-built tool": FunctionTool("go", "", {}, lambda *_: tell(), strict_json_schema=False),
            "a sub-agent": Agent(name="billing", tools=[function_tool(tell)]).as_tool("go", ""),
        }
        tool, declared = pinfold.capability_required("tagged")(made[kind]), []
    app = pinfold.App("desk", [Agent(name="triage", tools=[tool])], tools=declared)
    app.grant("triage", "any", pinfold.Scope.for_action("envelope.send"))
    app.grant("triage", "tagged", pinfold.Scope.for_action("envelope.send"), only_if_tagged=["approved"])
    script = {"triage": [calls("go", input=""), report], "billing": [calls("tell"), report]}
    await swarm.deploy(app, model=ScriptedModel(script))
    swarm.govern(PERMIT)

    assert "Denied (caveat_unmet)" in (await swarm.run("triage", "help")).final_output
    assert swarm.inbox("triage") == []
