"""A model's text reaches a client in another process while the model is still speaking."""

import asyncio

import pytest

import pinfold
from tests.cli.harness import PATIENCE_SECONDS
from tests.provider import Broken, Held, calling, deltas

SHORT = "The refund is on its way to you."


@pytest.fixture
def client(rig):
    if not rig.framework.has_models:
        pytest.skip("Pinfold does not see this agent's model")
    return pinfold.Client(rig.swarm, rig.temporal, None)


async def read(events, enough=lambda seen: False):
    seen = []
    async with asyncio.timeout(PATIENCE_SECONDS):
        async for event in events:
            seen.append(event)
            if enough(seen):
                break
    return seen


def words(events):
    return "".join(event.text for event in events if event.kind == "text")


async def test_text_and_tools_are_told_as_they_happen_and_another_client_carries_on(rig, client):
    rig.provider.answers += [calling("refund", order="A1", amount=5), held := Held(SHORT, after=2)]
    handle = await client.start("clerk", "Help.", stream=True)
    begun = "".join(deltas(SHORT)[:2])

    early = await read(handle.events(), lambda seen: words(seen).strip() == begun.strip())
    assert list(dict.fromkeys(event.kind for event in early)) == ["model", "tool_call", "tool_result", "text"]
    held.release()
    again = await pinfold.Client(rig.swarm, rig.temporal, None).attach(handle.id)
    late = await read(again.events(after=early[-1].id))

    assert words(early + late) == late[-1].text == SHORT
    assert [event.id for event in early + late] == list(range(1, late[-1].id + 1))


async def test_a_stream_that_breaks_is_asked_for_again_and_marked(rig, client):
    rig.provider.answers += [Broken("This will never be finished, alas.", after=2), SHORT]
    events = await read(client.stream("clerk", "Help."))

    mark = [event.kind for event in events].index("retry")
    assert "This will never be finished".startswith(words(events[:mark]))
    assert words(events[mark:]) == events[-1].text == SHORT
    assert len({event.call for event in events[:-1]}) == 1


async def test_the_history_is_no_longer_for_more_tokens_and_unasked_nothing_is_streamed(rig, client):
    async def history_of(answer, stream):
        rig.provider.answers.append(answer)
        handle = await client.start("clerk", "Help.", stream=stream)
        assert words(await read(handle.events())) == (answer if stream else "")
        assert bool(rig.requests[-1].get("stream")) == stream
        events = (await rig.temporal.get_workflow_handle(handle.id).fetch_history()).events
        # A run may be woken once to no purpose, which is a matter of timing.
        return len(events) - 4 * sum(event.HasField("workflow_execution_signaled_event_attributes") for event in events)

    assert await history_of(" ".join(["word"] * 300), stream=True) <= await history_of(SHORT, stream=False) + 6
