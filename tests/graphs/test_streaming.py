"""A chat model's text reaches the client as it comes."""

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware, PIIMiddleware, after_model
from langgraph.types import RetryPolicy

from tests.graphs.support import Log, chain, deployed, said, tool_loop
from tests.provider import Broken, Held, calling, saying


async def heard(run):
    return [event async for event in run.events() if event.kind in ("text", "retry")]


def text(events):
    return "".join(event.text for event in events if event.kind == "text")


@pytest.mark.parametrize("kind", ["blocking", "async"])
async def test_text_comes_before_the_answer_ends_and_the_answer_is_the_same(swarm, provider, llm, refund, kind):
    await deployed(swarm, tool_loop(llm, [refund]) if kind == "blocking" else create_agent(llm, [refund]))
    asking, held = calling("refund", order="A1", amount=5), Held(saying("It is paid."), after=2)
    provider.answers += [asking, held, asking, held.answer]
    run = await swarm.start("desk", "Go.", stream=True)

    events = []
    async for event in run.events():
        events.append(event)
        if text(events) == "It is":
            held.release()
    streamed, whole = await swarm.result(run), await swarm.run("desk", "Go.")

    def parts(state):
        answers = [each for each in state["messages"] if each.type == "ai"]
        return [(type(each), each.content, each.tool_calls, each.usage_metadata) for each in answers]

    assert (text(events), parts(streamed)) == ("It is paid.", parts(whole))
    assert [bool(request.get("stream")) for request in provider.requests] == [True, True, False, False]


async def test_a_model_that_may_not_stream_is_said_whole_and_one_tagged_nostream_not_at_all(swarm, provider, llm):
    models = [llm.model_copy(update={"disable_streaming": True}), llm.with_config(tags=["nostream"])]
    await deployed(swarm, chain(Log, ("ask", lambda state: {"log": [each.invoke("Well?").text for each in models]})))
    provider.answers += [saying("For the customer."), saying("For us.")]
    run = await swarm.start("desk", stream=True)

    assert [event.text for event in await heard(run)] == ["For the customer."]
    assert await swarm.result(run) == {"log": ["For the customer.", "For us."]}
    assert not any(request.get("stream") for request in provider.requests)


@pytest.mark.parametrize("first", [saying("Not a number."), Broken(saying("Not a number."), after=1, quietly=True)])
async def test_a_retry_is_marked_as_one_of_the_same_call(swarm, provider, llm, first):
    policy = RetryPolicy(initial_interval=0, jitter=False, retry_on=ValueError)
    await deployed(swarm, chain(Log, ("ask", lambda _: {"amount": int(llm.invoke("?").text)}), retry_policy=policy))
    provider.answers += [first, saying("7")]

    events = await heard(await swarm.start("desk", stream=True))

    (retry,) = [index for index, event in enumerate(events) if event.kind == "retry"]
    assert (text(events[:retry])[:3], text(events[retry:])) == ("Not", "7")
    assert len({event.call for event in events}) == 1


@after_model
def censor(state, runtime):
    return None


async def test_text_precedes_middleware_that_may_judge_it_only_if_asked(swarm, llm):
    middleware = {
        "own": censor,
        "checks-output": PIIMiddleware("email", apply_to_output=True),
        "checks-input": PIIMiddleware("email"),
        "reviews-calls": HumanInTheLoopMiddleware({}),
    }
    agents = [create_agent(llm, middleware=[each], name=name) for name, each in middleware.items()]
    await deployed(swarm, agents, {name: ["Write to us."] for name in middleware})
    runs = {name: await swarm.start(name, "How?", stream=True) for name in middleware}
    runs["unchecked"] = await swarm.start("own", "How?", stream="unchecked")

    assert {said(await run.result()) for run in runs.values()} == {"Write to us."}
    assert {name: text(await heard(run)) for name, run in runs.items()} == {
        **dict.fromkeys(("own", "checks-output"), ""),
        **dict.fromkeys(("checks-input", "reviews-calls", "unchecked"), "Write to us."),
    }
