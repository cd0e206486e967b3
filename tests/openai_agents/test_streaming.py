import pytest
from agents import (
    Agent,
    GuardrailFunctionOutput,
    Model,
    ModelSettings,
    OpenAIChatCompletionsModel,
    OpenAIResponsesModel,
    Runner,
    function_tool,
    output_guardrail,
)
from openai import AsyncOpenAI
from pydantic import BaseModel

import pinfold
from pinfold.testing import ScriptedModel, calls
from tests.provider import Broken, Held, calling
from tests.runs.support import PERMIT, history

ANSWER = "It was sent on Monday."


@function_tool
def look_up(order: str) -> str:
    return f"{order} was sent"


def on_both_apis(provider):
    client = AsyncOpenAI(base_url=provider.url, api_key="not-a-key")
    models = {"responses": OpenAIResponsesModel, "chat": OpenAIChatCompletionsModel}
    return [Agent(name=name, model=model("m", client), tools=[look_up]) for name, model in models.items()]


async def deploy(swarm, agents, model=None, **options):
    await swarm.deploy(pinfold.App("shop", agents, **options), model=model)
    swarm.govern(PERMIT)


async def events_of(swarm, agent, stream=True):
    return [event async for event in (await swarm.start(agent, "Where is A1?", stream=stream)).events()]


def text_of(events):
    return "".join(event.text for event in events if event.kind == "text")


async def test_text_arrives_while_the_model_is_still_answering_and_the_run_is_the_same(swarm, provider):
    await deploy(swarm, agents := on_both_apis(provider))
    for agent in agents:
        provider.reset()
        asking = ["Let me look.", calling("look_up", order="A1")]
        provider.answers += [asking, held := Held(ANSWER, after=2), asking, ANSWER]

        run, events = await swarm.start(agent, "Where is A1?", stream=True), []
        async for event in run.events():
            events.append(event)
            if text_of(events) == "Let me look.It was":
                held.release()
        streamed, whole = await run.result(), await swarm.run(agent, "Where is A1?")

        assert text_of(events) == f"Let me look.{ANSWER}"
        others = [event.kind for event in events if event.kind != "text"]
        assert others == ["model", "tool_call", "tool_result", "model", "finished"]
        assert len({event.call for event in events if event.kind in ("model", "text")}) == 2
        assert [bool(request.get("stream")) for request in provider.requests] == [True, True, False, False]
        assert provider.requests[1].conversation == provider.requests[3].conversation
        assert streamed.final_output == whole.final_output == ANSWER
        assert streamed.context_wrapper.usage == whole.context_wrapper.usage
        assert streamed.context_wrapper.usage.total_tokens == 10


@pytest.mark.parametrize("quietly", [False, True], ids=["the connection breaks", "the stream just ends"])
async def test_a_stream_that_is_cut_short_is_tried_again_and_marked(swarm, provider, quietly):
    uncounted = ModelSettings(include_usage=False)
    await deploy(swarm, agents := [agent.clone(model_settings=uncounted) for agent in on_both_apis(provider)])
    provider.script = lambda request: (
        ANSWER if sum(each.path == request.path for each in provider.requests) > 1 else Broken("No, never.", 1, quietly)
    )
    runs = [await swarm.start(agent, "Where is A1?", stream=True) for agent in agents]
    for run in runs:
        events = [event async for event in run.events()]

        (retry,) = (at for at, event in enumerate(events) if event.kind == "retry")
        assert (text_of(events[:retry]), text_of(events[retry:]), events[-1].text) == ("No,", ANSWER, ANSWER)
        assert len({event.call for event in events[:-1]}) == 1
    assert not any("stream_options" in request for request in provider.requests)


async def test_the_history_does_not_grow_with_the_number_of_tokens(swarm, provider):
    await deploy(swarm, [agent := Agent(name="desk")])
    lengths = []
    for answer in ("word", " ".join(["word"] * 300)):
        provider.answers.append(answer)
        run = await swarm.start(agent, "Talk.", stream=True)
        assert text_of([event async for event in run.events()]) == answer
        lengths.append(
            sum(not each.HasField("marker_recorded_event_attributes") for each in await history(swarm, run.id))
        )

    assert lengths[0] == lengths[1]


async def test_which_text_is_streamed(swarm):
    class Verdict(BaseModel):
        private: str

    @output_guardrail
    async def asks_a_judge(context, agent, output):
        return GuardrailFunctionOutput(None, (await Runner.run(judge, output)).final_output == "Refuse it.")

    async def body(text):
        return (await Runner.run(judge, text)).final_output

    async def as_the_judge_says(context, agent):
        return (await Runner.run(judge, "What shall I do?")).final_output

    judge = Agent(name="judge")
    guarded = Agent(name="guarded", output_guardrails=[asks_a_judge])
    structured = Agent(name="structured", output_type=Verdict)
    boss = Agent(name="boss", instructions=as_the_judge_says, tools=[judge.as_tool("ask", "Asks.")])
    lines = {
        "judge": ["Refuse it."],
        "guarded": ["You fool."],
        "structured": ['{"private": "x"}'],
        "boss": [calls("ask", input="Well?"), "The judge has spoken."],
    }
    await deploy(swarm, [guarded, structured, boss, body], ScriptedModel(lines))

    checked, unchecked = await events_of(swarm, guarded), await events_of(swarm, guarded, "unchecked")
    assert [event.kind for event in checked] == ["guardrail", "finished"]
    assert "fool" not in str(checked)
    assert text_of(unchecked) == "You fool."
    (finished,) = await events_of(swarm, structured)
    assert finished.data["output"] == {"private": "x"}
    assert text_of(await events_of(swarm, boss)) == "The judge has spoken."
    assert text_of(await events_of(swarm, body)) == "Refuse it."
    assert text_of(await events_of(swarm, body, stream=False)) == ""


async def test_a_model_that_cannot_stream_says_its_text_at_once(swarm, provider):
    class Whole(Model):
        async def get_response(self, *args, **kwargs):
            return await on_both_apis(provider)[0].model.get_response(*args, **kwargs)

        def stream_response(self, *args, **kwargs):
            raise NotImplementedError

    await deploy(swarm, [agent := Agent(name="desk", model=Whole())])
    provider.answers.append(ANSWER)

    assert [event.text for event in await events_of(swarm, agent) if event.kind == "text"] == [ANSWER]


async def test_the_sdks_own_streaming_is_refused_with_the_way_out(swarm):
    helper = Agent(name="helper")

    async def body(text):
        Runner.run_streamed(helper, text)

    with pytest.raises(pinfold.Invalid, match=r"on_stream on ask.*stream=True"):
        pinfold.App("shop", [Agent(name="boss", tools=[helper.as_tool("ask", "Asks.", on_stream=print)])]).catalog()
    await deploy(swarm, [body], helpers=[helper])
    with pytest.raises(pinfold.Invalid, match=r"run_streamed.*stream=True"):
        await swarm.run(body, "hello")
