"""After a real conversation is erased, the store's files hold none of its words, nor the end user's id."""

import pytest

import pinfold
from pinfold.model.erasure import Erased
from pinfold.swarm.swarm import core_of
from tests.erasure.support import files_with, tables_with
from tests.provider import calling

GONE, KEPT = "zqgone", "zqkept"


async def test_nothing_of_an_erased_end_user_is_in_the_stores_files(rig):
    core, client = core_of(rig.swarm), pinfold.Client(rig.swarm, rig.temporal, None)

    async def turn(word, *calls, padding=0):
        rig.provider.answers += [*calls, f"Done, {word}."]
        whose = {"session": f"chat-{word}", "on_behalf_of": f"{word}@example.com"}
        handle = await client.start("clerk", f"I am {word}." + " Help." * padding, stream=True, **whose)
        assert await rig.result(handle) == f"Done, {word}."
        return handle

    refund, refused = calling("refund", order=GONE, amount=5), calling("refund", order=GONE, amount=500)
    # The padding makes payloads travel by reference, in chunks.
    handles = [await turn(GONE, refund, refused, padding=6000), await turn(GONE)]
    kept = await turn(KEPT, calling("refund", order=KEPT, amount=5))
    others = tables_with(core, KEPT)
    assert tables_with(core, GONE) >= others >= {"contents", "runs"}
    assert files_with(core, GONE)

    report = rig.swarm.erase(on_behalf_of=f"{GONE}@example.com")

    assert (report.left, report.workflows) == ((), ())  # No history holds any of it.
    assert (tables_with(core, GONE), files_with(core, GONE)) == (set(), [])
    assert (tables_with(core, KEPT), await kept.result()) == (others, f"Done, {KEPT}.")
    with pytest.raises(Erased):
        await handles[0].result()
    assert [event.data["error"] async for event in handles[0].events()] == ["Erased"]

    again = await client.start("clerk", "Hello.", session=f"chat-{GONE}", on_behalf_of=f"{GONE}@example.com")
    assert await rig.result(again) == "Done."
    assert GONE not in str(rig.requests[-1])
