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


@pytest.mark.parametrize(
    ("middleware", "stream", "expected"),
    [
        (censor, True, ""),
        (censor, "unchecked", "Write to us."),
        (PIIMiddleware("email", apply_to_output=True), True, ""),
        (PIIMiddleware("email"), True, "Write to us."),
        (HumanInTheLoopMiddleware({}), True, "Write to us."),
    ],
)
async def test_text_precedes_middleware_that_may_judge_it_only_if_asked(swarm, llm, middleware, stream, expected):
    await deployed(swarm, create_agent(llm, middleware=[middleware]), ["Write to us."])
    run = await swarm.start("desk", "How?", stream=stream)

    assert (text(await heard(run)), said(await swarm.result(run))) == (expected, "Write to us.")
