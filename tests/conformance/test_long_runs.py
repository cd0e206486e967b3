"""A run of 500 model and tool calls, whose conversation outgrows what one Temporal payload can hold."""

import os

import pytest

from tests.provider import calling

pytestmark = pytest.mark.timeout(280)
MIB = 1024 * 1024
STEPS = 500
# Set it to 1 for a model call and a tool call by turns. That takes minutes, since the `openai` client checks the type
# of everything in the conversation for each request.
CALLS_A_TURN = int(os.environ.get("CALLS_A_TURN", "9"))
TURNS = STEPS // (1 + CALLS_A_TURN)
PAGES = TURNS * CALLS_A_TURN
# Late, since every later request to the model holds them.
LARGE_PAGES = (PAGES - 30, PAGES - 20, PAGES - 10)
# A step's name and receipts, and its share of the activities. None of that grows with the conversation.
EVENTS_A_STEP, BYTES_A_STEP = 2, 3000


def size_of(page):
    return MIB if page in LARGE_PAGES else 200


async def test_500_steps_finish_and_the_history_takes_little_for_each(rig, framework):
    turns, results = [], []

    def script(request):
        turns.append(len(request.results))
        results[:] = request.results
        rig.requests.clear()  # All the conversations together would fill the memory.
        pages = range(PAGES)[len(results) :][:CALLS_A_TURN]
        return [calling("read_page", number=page, size=size_of(page)) for page in pages] or "Done."

    rig.provider.script = script
    run = await rig.start()

    assert await rig.result(run, patience=260) == "Done."
    assert sorted(rig.effects) == [("read_page", page, "clerk") for page in range(PAGES)]
    assert rig.outcomes("read_page") == ["returned"] * PAGES
    assert turns == list(range(0, PAGES + 1, CALLS_A_TURN))
    shown = MIB if framework.has_models else 1000  # The plain driver cuts results short.
    assert [(int(text[:4]), len(text)) for text in results] == [(n, min(size_of(n), shown)) for n in range(PAGES)]

    events = (await rig.temporal.get_workflow_handle(run.id).fetch_history()).events
    total = sum(event.ByteSize() for event in events)
    print(f"{len(events)} events and {total} bytes")
    assert PAGES <= len(events) < EVENTS_A_STEP * STEPS
    assert total < BYTES_A_STEP * STEPS
    assert max(event.ByteSize() for event in events) < MIB // 2  # Where Temporal begins to warn.
