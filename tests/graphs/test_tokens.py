"""Each answer of a model is charged once. The provider reports five tokens for each."""

import pytest
from langchain_core.caches import InMemoryCache
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command, interrupt

import pinfold
from tests.graphs.support import Log, chain, deployed
from tests.graphs.threads import turn
from tests.runs.support import PERMIT


async def test_answers_count_and_their_replays_do_not_until_the_budget_stops_the_model(swarm, forgetful, provider, llm):
    cached = llm.model_copy(update={"cache": InMemoryCache()})

    def ask(state):
        return {"log": [*(each.invoke("Well?").text for each in (llm, cached, cached)), interrupt("Go on?")]}

    def twice_more(state):
        return {"log": [llm.invoke("And?").text, llm.invoke("So?").text]}

    await deployed(swarm, chain(Log, ask, twice_more, checkpointer=InMemorySaver()))
    swarm.govern(PERMIT, "budgets: {tokens: {count: tokens, per: swarm, limit: 15}}")
    provider.script = lambda _: "Yes."

    await turn(swarm, {"log": []}, stream=True)
    assert swarm.budgets("tokens")[0].spending[0].spent == 10
    with pytest.raises(pinfold.ConstitutionDenied, match="tokens"):
        await turn(swarm, Command(resume="yes"))

    assert (swarm.budgets("tokens")[0].spending[0].spent, len(provider.requests)) == (15, 3)
