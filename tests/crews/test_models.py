"""Model calls, through CrewAI's own clients to a server on loopback."""

import pytest
from crewai import LLM, BaseLLM
from crewai.utilities.converter import Converter
from crewai.utilities.rpm_controller import RPMController
from pydantic import BaseModel

import pinfold
from pinfold.testing import calls
from tests.crews.support import agent, crew_of, deploy, desk, echo, task
from tests.provider import NONSENSE, calling, failing
from tests.runs.support import NO_SECRETS, engine, kinds, offend, until


class Ticket(BaseModel):
    order: str


@pytest.mark.parametrize(
    "options",
    [{}, {"api": "responses"}, {"stream": True}, {"is_litellm": True}],
    ids=["chat", "responses", "stream", "litellm"],
)
async def test_a_providers_model_calls_tools_and_its_tokens_are_counted_per_run(
    swarm, provider, refund, options, monkeypatch
):
    monkeypatch.setenv("LITELLM_LOCAL_MODEL_COST_MAP", "true")
    crew = crew_of(task(agent("Clerk", refund, llm=LLM(model="gpt-4o", temperature=0.5, **options))))
    both = [calling("refund", order=order, amount=5) for order in ("A1", "A2")]
    provider.script = lambda request: " ".join(request.results) or both
    await deploy(swarm, pinfold.App("desk", [crew]))

    results = [await swarm.run(crew, "A1") for _ in range(2)]

    assert [result.raw for result in results] == ["Refunded 5.00 on A1. Refunded 5.00 on A2."] * 2
    assert [result.token_usage.total_tokens for result in results] == [10, 10]
    assert [request["temperature"] for request in provider.requests] == [0.5] * 4


@pytest.mark.parametrize(
    ("answer", "requests", "message"),
    [
        (failing(429), 2, "RateLimitError"),
        (failing(500), 2, "InternalServerError"),
        (failing(401), 1, "AuthenticationError"),
        (failing(404), 1, "not found"),
        (NONSENSE["not-json"], 2, "Error"),
        (NONSENSE["wrong-shape"], 2, "does not describe a completion"),
        ("", 2, "returned no content"),
    ],
    ids=["429", "500", "401", "404", "not-json", "wrong-shape", "empty"],
)
async def test_a_failing_model_is_tried_a_few_times_and_no_tool_runs_again(
    swarm, provider, refund, paid, answer, requests, message
):
    provider.script = lambda request: (
        answer if request.results else calling("refund", order="A1", amount=len(provider.requests))
    )
    await deploy(swarm, desk(refund))

    with pytest.raises(pinfold.RunFailed, match=message):
        await swarm.run("desk", "A1")

    assert (len(provider.requests), len(paid)) == (1 + requests, 1)


async def test_a_missing_key_is_named(swarm):
    await deploy(swarm, desk())

    with pytest.raises(pinfold.Invalid, match=r"the model of Clerk has no key\. Set OPENAI_API_KEY"):
        await swarm.run("desk", "A1")


class OwnConverter(Converter):
    pass


@pytest.mark.parametrize(
    "shape",
    [{"output_pydantic": Ticket}, {"output_json": Ticket}, {"output_json": Ticket, "converter_cls": OwnConverter}],
    ids=["pydantic", "json", "own-converter"],
)
@pytest.mark.usefixtures("forgetful")
async def test_the_converters_calls_are_steps_too(swarm, provider, refund, shape):
    provider.answers = ["It was A1.", "A1, I said.", '{"order": "A1"}']
    await deploy(swarm, desk(refund, **shape))

    handle = await swarm.start("desk", "Which order?")

    assert (await handle.result()).to_dict() == {"order": "A1"}
    assert len(provider.requests) == 3
    assert provider.requests[2].prompt == "It was A1."


@pytest.mark.usefixtures("forgetful")
async def test_a_full_context_window_is_summarised_or_fails_the_run_and_not_the_worker(swarm, provider):
    full = (400, {"error": {"message": "This model's maximum context length is 8 tokens."}})
    crews = [crew_of(task(agent("Clerk", respect_context_window=on)), name=str(on)) for on in (False, True)]
    provider.answers = [full, full, "<summary>In short.</summary>", "Done."]
    await deploy(swarm, pinfold.App("desk", crews))

    with pytest.raises(pinfold.RunFailed, match="Context length exceeded"):
        await swarm.run("False", "A1")
    handle = await swarm.start("True", "A1")
    assert (await handle.result()).token_usage.successful_requests >= 1
    assert "<summary>" in provider.requests[2].prompt
    assert len(provider.requests) <= 4


async def test_a_model_class_of_the_users_own_gets_the_stop_words(swarm, refund, paid):
    class Canned(BaseLLM):
        lines: list[str]

        def call(self, messages, **_):
            return self._apply_stop_words(self.lines.pop(0))

    invented = 'Action: refund\nAction Input: {"order": "A1", "amount": 5}\nObservation: No.\nFinal Answer: Invented.'
    crew = crew_of(task(agent("Clerk", refund, llm=Canned(model="canned", lines=[invented, "Final Answer: Done."]))))
    await deploy(swarm, pinfold.App("desk", [crew]))

    assert ((await swarm.run(crew, "A1")).raw, paid) == ("Done.", [("A1", 5)])


async def test_max_rpm_counts_the_calls_of_every_run(swarm, provider, monkeypatch):
    waited_before = []
    monkeypatch.setattr(RPMController, "_wait_for_next_minute", lambda _: waited_before.append(len(provider.requests)))
    monkeypatch.setattr(RPMController, "_reset_request_count", lambda _: None)
    provider.script = lambda _: "Done."
    await deploy(swarm, pinfold.App("desk", [crew_of(task(agent("Clerk")), max_rpm=2)]))

    for _ in range(3):
        await swarm.run("desk", "A1")

    assert waited_before == [2]


async def test_a_named_model_replaces_every_agents_own(swarm, provider):
    provider.answers = ["Done."]
    await deploy(swarm, pinfold.App("desk", [crew_of(task(agent("Clerk")))], model="gpt-4o-mini"))

    await swarm.run("desk", "A1")

    assert provider.requests[0]["model"] == "gpt-4o-mini"


async def test_coaching_reaches_the_model_and_not_the_conversation(swarm, provider, refund):
    provider.answers = [calling("refund", order="A1", amount=5), "Done."]
    coach = engine('coach: {cooldown: 1s, guidance_template: "Keep secrets."}')
    await deploy(swarm, desk(refund), policy=NO_SECRETS, engine=coach)
    await offend(swarm, "desk")
    await swarm.advance("2s")

    await swarm.run("desk", "A1")

    assert [request.instructions.count("Keep secrets.") for request in provider.requests] == [1, 1]


async def test_a_coworker_that_is_stopped_in_mid_run_halts_it(swarm, refund, paid):
    crew = crew_of(task(agent("Clerk", allow_delegation=True)), others=[agent("Cashier", refund)])
    app = pinfold.App("desk", [crew])
    app.member(crew, "Cashier")

    async def pay(_):
        await offend(swarm, "Cashier")
        await until(lambda: kinds(swarm, kind="enforcement.quarantine"))
        return calls("refund", order="A1", amount=5)

    delegate = calls("delegate_work_to_coworker", task="Pay.", context="", coworker="Cashier")
    model = await deploy(
        swarm,
        app,
        {"Clerk": [delegate, echo], "Cashier": [pay, echo]},
        NO_SECRETS,
        engine("coach: null, quarantine: {escalate_after: 0s}"),
    )

    with pytest.raises(pinfold.Denied, match="subject_quarantined"):
        await swarm.run(crew, "A1")

    assert ([turn.agent for turn in model.turns], paid) == (["Clerk", "Cashier"], [])
