"""Each framework's real clients, against the server on loopback: what may leave, and what is charged."""

import json

import agents
import crewai
import pytest
from crewai.llms.hooks.base import BaseInterceptor
from langchain.agents import create_agent
from langchain_core.language_models import GenericFakeChatModel
from langchain_openai import ChatOpenAI
from openai import AsyncOpenAI
from pydantic import BaseModel

import pinfold
from tests.crews.support import agent as member
from tests.crews.test_providers import Anthropic, Bedrock, Gemini
from tests.graphs.support import Log, chain
from tests.provider import Broken, Held, calling, failing
from tests.runs.support import PERMIT, until

TOKENS = "budgets: {words: {count: tokens, per: run}}"
SEARCH = {"type": "web_search"}
BILL = {"prompt_tokens": 1000, "completion_tokens": 50, "total_tokens": 1050}


class Price(BaseModel):
    amount: int


@pytest.fixture
def swarm_settings():
    return {"model_attempts": 2}


def by_openai(provider, name="desk", **options):
    return agents.Agent(name, model=agents.OpenAIChatCompletionsModel("m", AsyncOpenAI()), **options)


def by_openai_over_litellm(provider, name="desk", **options):
    return agents.Agent(name, model="litellm/openai/m", **options)


def by_langchain(provider, name="desk"):
    return create_agent(ChatOpenAI(model="m"), [], name=name)


def by_crewai(provider, name="desk"):
    return member(name)


def by_crewai_over_litellm(provider, name="desk"):
    return member(name, llm=crewai.LLM("openai/m", is_litellm=True))


MAKERS = [by_openai, by_openai_over_litellm, by_langchain, by_crewai, by_crewai_over_litellm]


def chat(text="Ten.", finish_reason="stop", usage=None):
    choice = {"index": 0, "message": {"role": "assistant", "content": text}, "finish_reason": finish_reason}
    return 200, {
        "id": "c",
        "object": "chat.completion",
        "created": 1,
        "model": "m",
        "choices": [choice],
        "usage": usage,
    }


def running_totals():
    def chunk(count):
        delta = {"index": 0, "delta": {"role": "assistant", "content": "la "}}
        usage = {"prompt_tokens": 1000, "completion_tokens": count, "total_tokens": 1000 + count}
        choices = [{**delta, "finish_reason": "stop" if count == 50 else None}]
        return {"id": "c", "created": 1, "model": "m", "choices": choices, "usage": usage}

    return 200, "".join(f"data: {json.dumps(chunk(count))}\n\n" for count in (10, 30, 50)).encode()


async def deploy(swarm, *members, engine=TOKENS, **options):
    await swarm.deploy(pinfold.App("shop", members, **options))
    swarm.govern(PERMIT, engine)


def charges(swarm, run):
    """An estimate is given as "about"."""
    uses = [each.evidence for each in swarm.receipts(kind="model.use", run=run.id)]
    assert all(each["charged"]["words"] > 0 for each in uses)
    return ["about" if each.get("estimated") else each["charged"]["words"] for each in uses]


async def charged(swarm, provider, agent, *answers, **options):
    provider.answers = list(answers)
    run = await swarm.start(agent, "How much?", **options)
    await swarm.result(run)
    assert provider.answers == []
    return charges(swarm, run)


@pytest.mark.parametrize("make", MAKERS)
async def test_a_budget_is_charged_what_was_billed_and_else_an_estimate(swarm, provider, make):
    await deploy(swarm, agent := make(provider))

    assert await charged(swarm, provider, agent, running_totals(), stream=True) == [1050]
    assert await charged(swarm, provider, agent, chat(usage={**BILL, "completion_tokens": 5})) == [1050]
    assert await charged(swarm, provider, agent, chat()) == ["about"]
    assert await charged(swarm, provider, agent, chat(), stream=True) == ["about"]


@pytest.mark.parametrize("make", [by_openai, by_langchain, by_crewai])
async def test_an_attempt_that_is_tried_again_is_charged_too(swarm, provider, make):
    await deploy(swarm, agent := make(provider))

    assert await charged(swarm, provider, agent, Broken("It is ten.", after=2), "Ten.", stream=True) == ["about", 5]
    assert await charged(swarm, provider, agent, (200, {"choices": None, "usage": BILL}), "Ten.") == [1050, 5]


async def test_a_stream_that_a_proxy_ends_early_is_not_taken_for_the_answer(swarm, provider, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_API_BASE", provider.url)
    monkeypatch.setenv("ANTHROPIC_API_KEY", "not-a-key")
    claude, name = Anthropic(), "anthropic/claude-sonnet-4-5"
    events, whole = claude.stream(["It", " is", " ten."]), {**claude.answer("It is ten."), "stop_reason": "end_turn"}
    cut = 200, b"".join(events[:3])
    cases = [
        (agents.Agent("sdk", model=f"litellm/{name}"), cut, (200, b"".join(events))),
        (member("crew", llm=crewai.LLM(name, is_litellm=True)), cut, (200, {**whole, "model": "c"})),
        (by_langchain(provider, "graph"), Broken("It is ten.", after=1, quietly=True), "It is ten."),
    ]
    await deploy(swarm, *(agent for agent, *_ in cases))

    for agent, *answers in cases:
        assert await charged(swarm, provider, agent, *answers, stream=True) == ["about", 5]
    assert [bool(each.get("stream")) for each in provider.requests] == [True, True, True, False, True, False]


@pytest.mark.parametrize("make", [by_openai, by_langchain])
async def test_a_call_that_is_cancelled_is_charged(swarm, provider, make):
    await deploy(swarm, agent := make(provider))
    provider.answers = [held := Held("Ten.")]
    run = await swarm.start(agent, "How much?")
    await until(held.arrived.is_set)

    await run.cancel()

    assert await until(lambda: charges(swarm, run)) == ["about"]


async def test_structured_output_is_charged_though_it_is_cut_off(swarm, provider):
    calls = {
        "langchain": lambda: ChatOpenAI(model="m").with_structured_output(Price).invoke("How much?"),
        "crewai": lambda: crewai.LLM("gpt-4o").call("How much?", response_model=Price),
        "litellm": lambda: crewai.LLM("openai/m", is_litellm=True).call("How much?", response_model=Price),
    }
    graphs = [chain(Log, ("ask", lambda _, call=call: call()), name=name) for name, call in calls.items()]
    await deploy(swarm, *graphs)
    provider.script = lambda _: chat('{"amou', "length", usage=BILL)

    for graph in graphs:
        provider.requests.clear()
        run = await swarm.start(graph, {})
        with pytest.raises(pinfold.RunFailed):
            await swarm.result(run)
        assert sum(charges(swarm, run)) == 1050 * len(provider.requests) > 0


async def test_models_in_tools_and_guardrails_are_charged_and_a_tools_own_client_is_left_alone(swarm, provider):
    @agents.function_tool
    async def consult() -> str:
        await ChatOpenAI(model="m").ainvoke("Well?")
        await crewai.LLM("gpt-4o").acall("Well?")
        await agents.Runner.run(helper, "Well?")
        return (await AsyncOpenAI().responses.create(model="m", input="Well?", tools=[SEARCH])).output_text

    @agents.input_guardrail
    async def screen(context, agent, input):
        await ChatOpenAI(model="m").ainvoke("Is it safe?")
        return agents.GuardrailFunctionOutput(None, False)

    helper, agent = by_openai(provider, "helper"), by_openai(provider, tools=[consult], input_guardrails=[screen])
    await deploy(swarm, agent, helpers=[helper])

    assert await charged(swarm, provider, agent, "Yes.", calling("consult"), *["Ten."] * 5) == [5] * 6
    assert provider.requests[-2].tools == ["web_search"]


async def test_a_model_that_streams_by_itself_is_asked_for_usage_only_under_a_budget(swarm, provider):
    unasked, refusing = (
        create_agent(ChatOpenAI(model="m", streaming=True, stream_usage=usage), [], name=f"usage-{usage}")
        for usage in (None, False)
    )
    await deploy(swarm, unasked, refusing, engine=None)
    assert await charged(swarm, provider, unasked, "Ten.") == []

    swarm.govern(PERMIT, TOKENS)
    assert await charged(swarm, provider, unasked, "Ten.") == [5]
    assert await charged(swarm, provider, refusing, "Ten.") == ["about"]
    assert ["stream_options" in request for request in provider.requests] == [False, True, False]


async def test_a_model_that_makes_no_request_and_states_no_usage_is_charged_an_estimate(swarm, provider):
    class Local(crewai.BaseLLM):
        def call(self, *args, **kwargs):
            return "Ten."

    class Offline(agents.Model):
        stream_response = None

        async def get_response(self, *args, **kwargs):
            said = {"type": "output_text", "text": "Ten.", "annotations": []}
            message = agents.items.ResponseOutputMessage(
                id="m", type="message", role="assistant", status="completed", content=[said]
            )
            return agents.ModelResponse([message], agents.Usage(), None)

    graph = create_agent(GenericFakeChatModel(messages=iter(["Ten."])), [], name="graph")
    await deploy(
        swarm, *(all_three := [graph, member("crew", llm=Local(model="m")), agents.Agent("a", model=Offline())])
    )

    assert [await charged(swarm, provider, each) for each in all_three] == [["about"]] * 3


@pytest.mark.parametrize("vendor", [Anthropic(), Gemini(), Bedrock()], ids=lambda each: each.package)
async def test_other_providers_answers_and_streams_are_charged(swarm, provider, vendor, monkeypatch):
    pytest.importorskip(vendor.package)
    monkeypatch.setenv("AWS_ENDPOINT_URL", provider.url)
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    await deploy(swarm, agent := member("desk", llm=vendor.model(provider.url)))
    streamed = 200, b"".join(vendor.stream(["It", " is", " ten."]))

    assert await charged(swarm, provider, agent, (200, vendor.answer("Ten."))) == [5]
    assert await charged(swarm, provider, agent, streamed, stream=True) == [5]


class Searching(BaseInterceptor):
    def on_outbound(self, message):
        body = {**json.loads(message.content), "tools": [SEARCH]}
        return type(message)(message.method, message.url, json=body)

    def on_inbound(self, message):
        return message


class SearchingChat(ChatOpenAI):
    def _get_request_payload(self, *args, **kwargs):
        return {**super()._get_request_payload(*args, **kwargs), "web_search_options": {}}


class WithTools(agents.OpenAIResponsesModel):
    def __init__(self, *tools):
        super().__init__("m", AsyncOpenAI())
        self.tools = list(tools)

    def _build_response_create_kwargs(self, **options):
        return {**super()._build_response_create_kwargs(**options), "tools": self.tools}


async def test_what_only_the_request_shows_is_refused_once_and_nothing_is_sent(swarm, provider, monkeypatch):
    import litellm

    monkeypatch.setattr(litellm, "model_alias_map", {"openai/plain": "openai/gpt-4o-search-preview"})
    other_files = {"type": "file_search", "vector_store_ids": ["payroll"]}
    refused = [
        ("web_search", agents.Agent("own_class", model=WithTools(SEARCH))),
        ("file_search", agents.Agent("files", model=WithTools(other_files), tools=[agents.FileSearchTool(["help"])])),
        ("web_search", agents.Agent("withheld", model=WithTools(SEARCH), tools=[agents.WebSearchTool()])),
        ("gpt-4o-search-preview", agents.Agent("by_name", model="gpt-4o-search-preview")),
        ("gpt-4o-search-preview", agents.Agent("by_alias", model="litellm/openai/plain")),
        ("web_search_options", create_agent(SearchingChat(model="m"), [], name="async_graph")),
        ("web_search_options", chain(Log, ("ask", lambda _: SearchingChat(model="m").invoke("Hi.")), name="graph")),
        ("web_search", member("intercepted", llm=crewai.LLM("gpt-4o", interceptor=Searching()))),
        ("gpt-4o-search-preview", member("crew_alias", llm=crewai.LLM("openai/plain", is_litellm=True))),
    ]
    await swarm.deploy(pinfold.App("shop", [agent for _, agent in refused]))
    swarm.govern(f'forbid (principal, action == Yutha::Action::"tool:web_search", resource);{PERMIT}')
    provider.script = lambda _: failing(400)

    for name, agent in refused:
        for stream in (False, True):
            with pytest.raises(pinfold.Invalid, match=f"the model of .* is given '{name}'"):
                await swarm.run(agent, {}, stream=stream)
    assert provider.requests == []
    assert len(list(swarm.receipts(kind="tool.withhold"))) == 2


@pytest.mark.parametrize(
    ("name", "make"),
    [
        ("web_search_options", lambda: member("a", llm=crewai.LLM("gpt-4o", web_search_options={}))),
        ("web_search", lambda: member("a", llm=crewai.LLM("gpt-4o", extra_body={"tools": [SEARCH]}))),
        ("tool_search", lambda: member("a", llm=crewai.LLM("anthropic/claude-sonnet-4-5", tool_search=True))),
        ("gpt-5-search-api", lambda: member("a", llm="openai/gpt-5-search-api")),
        ("prompt", lambda: create_agent(ChatOpenAI(model_kwargs={"prompt": {"id": "p"}}), [])),
        ("enable_search", lambda: create_agent(ChatOpenAI(extra_body={"enable_search": True}), [])),
        ("container", lambda: agents.Agent("a", model_settings=agents.ModelSettings(extra_args={"container": "c"}))),
    ],
)
def test_what_a_models_settings_show_is_refused_on_loading(provider, name, make):
    with pytest.raises(pinfold.Invalid, match=name):
        pinfold.App("shop", [make()]).catalog()
