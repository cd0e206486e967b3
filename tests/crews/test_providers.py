"""CrewAI's clients for other providers, against a server on loopback. Each runs where its package is installed."""

import json
import struct
import zlib

import pytest
from crewai import LLM

import pinfold
from tests.crews.support import SMALL_REFUNDS, agent, crew_of, deploy, followed, shown, task

ORDERS = [{"order": "A1", "amount": 5}, {"order": "A2", "amount": 500}]


class Anthropic:
    package = "anthropic"

    def model(self, url):
        return LLM("anthropic/claude-sonnet-4-5", api_key="not-a-key", base_url=url)

    def answer(self, text):
        calls = [{"type": "tool_use", "id": each["order"], "name": "refund", "input": each} for each in ORDERS]
        content = [{"type": "text", "text": text}] if text else calls
        return {"id": "m", "role": "assistant", "content": content, "usage": {"input_tokens": 3, "output_tokens": 2}}

    def stream(self, words):
        events = [
            {"type": "message_start", "message": {**self.answer("-"), "content": []}},
            {"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": ""}},
            *({"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": w}} for w in words),
            {"type": "content_block_stop", "index": 0},
            {"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": {"output_tokens": 2}},
        ]
        return [f"event: {each['type']}\ndata: {json.dumps(each)}\n\n".encode() for each in events]


class Gemini:
    package = "google.genai"
    signature = "c2lnbmVk_-8="

    def model(self, url):
        return LLM("gemini/gemini-2.5-flash", api_key="not-a-key", client_params={"http_options": {"base_url": url}})

    def answer(self, text):
        calls = [
            {"functionCall": {"name": "refund", "args": each}, "thoughtSignature": self.signature} for each in ORDERS
        ]
        return {
            "candidates": [{"content": {"role": "model", "parts": [{"text": text}] if text else calls}}],
            "usageMetadata": {"promptTokenCount": 3, "candidatesTokenCount": 2, "totalTokenCount": 5},
        }

    def stream(self, words):
        chunks = [self.answer(word) for word in words]
        chunks[-1]["candidates"][0]["finishReason"] = "STOP"
        return [f"data: {json.dumps(each)}\n\n".encode() for each in chunks]


class Bedrock:
    package = "boto3"
    own_retries = 3

    def model(self, url):
        return LLM("bedrock/amazon.nova-pro-v1:0", aws_access_key_id="not", aws_secret_access_key="a-key")

    def answer(self, text):
        calls = [{"toolUse": {"toolUseId": each["order"], "name": "refund", "input": each}} for each in ORDERS]
        return {
            "output": {"message": {"role": "assistant", "content": [{"text": text}] if text else calls}},
            "usage": {"inputTokens": 3, "outputTokens": 2, "totalTokens": 5},
        }

    def stream(self, words):
        events = [
            *(("contentBlockDelta", {"contentBlockIndex": 0, "delta": {"text": word}}) for word in words),
            ("metadata", {"usage": self.answer("-")["usage"]}),
            ("messageStop", {"stopReason": "end_turn"}),
        ]
        return [self.frame(kind, json.dumps(body).encode()) for kind, body in events]

    def frame(self, kind, body):
        """AWS's binary event stream: two lengths, headers of type 7 (text) and the body, with two checksums."""
        named = {b":message-type": b"event", b":event-type": kind.encode()}
        headers = b"".join(bytes([len(k)]) + k + struct.pack(">BH", 7, len(v)) + v for k, v in named.items())
        lengths = struct.pack(">II", 16 + len(headers) + len(body), len(headers))
        message = lengths + struct.pack(">I", zlib.crc32(lengths)) + headers + body
        return message + struct.pack(">I", zlib.crc32(message))


@pytest.fixture(params=[Anthropic, Gemini, Bedrock])
def vendor(request, provider, monkeypatch):
    pytest.importorskip(request.param.package)
    monkeypatch.setenv("AWS_ENDPOINT_URL", provider.url)
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    return request.param()


async def test_tool_calls_are_gated_and_sent_back_as_they_came_also_after_a_restart(
    swarm, provider, vendor, refund, paid
):
    crew = crew_of(task(agent("Clerk", refund, llm=vendor.model(provider.url)), human_input=True))
    app = pinfold.App("desk", [crew])
    provider.answers = [(200, vendor.answer(text)) for text in (None, "One is paid.", "Paid.")]
    await deploy(swarm, app, policy=SMALL_REFUNDS, restartable=True)
    handle = await swarm.start(crew, "A1")
    prompt = await handle.prompt()

    await deploy(swarm, app, policy=SMALL_REFUNDS)
    swarm.answer(prompt.id, "Shorter.")
    swarm.answer((await handle.prompt()).id, "")

    result = await handle.result()
    assert (result.raw, result.token_usage.total_tokens, paid) == ("Paid.", 15, [("A1", 5)])
    for request in map(json.dumps, provider.requests[1:]):
        assert "Refunded 5.00 on A1." in request
        assert "Denied (forbid_rule_matched)" in request
        assert getattr(vendor, "signature", '"amount": 500') in request


@pytest.mark.parametrize(("status", "retried"), [(401, False), (500, True)])
async def test_only_an_error_that_may_pass_is_tried_again(swarm, provider, vendor, status, retried):
    provider.script = lambda _: (status, {"error": {"code": status, "message": "No."}})
    await deploy(swarm, pinfold.App("desk", [crew_of(task(agent("Clerk", llm=vendor.model(provider.url))))]))

    with pytest.raises(pinfold.RunFailed, match="the model of Clerk failed"):
        await swarm.run("desk", "A1")

    assert len(provider.requests) == (2 * (1 + getattr(vendor, "own_retries", 0)) if retried else 1)


async def test_text_streams_and_a_stream_without_its_end_is_not_taken_for_the_answer(swarm, provider, vendor):
    whole = vendor.stream(["It", " is", " paid."])
    provider.answers = [(200, b"".join(whole)), (200, b"".join(whole[:-1])), (200, vendor.answer("Paid at last."))]
    await deploy(swarm, pinfold.App("desk", [crew_of(task(agent("Clerk", llm=vendor.model(provider.url))))]))

    handle = await swarm.start("desk", "A1", stream=True)
    assert shown([event async for event in handle.events()]) == [("Clerk", "It is paid.")]
    assert (await handle.result()).token_usage.total_tokens == 5

    events = await followed(swarm, "desk")
    assert "It is" in "".join(event.text for event in events)
    assert shown(events) == [("Clerk", "Paid at last.")]


@pytest.mark.parametrize("vendor", [Bedrock], indirect=True)
async def test_bedrock_does_not_stream_a_call_that_offers_tools(swarm, provider, vendor, refund, paid):
    provider.answers = [(200, vendor.answer(text)) for text in (None, "Both are paid.")]
    await deploy(swarm, pinfold.App("desk", [crew_of(task(agent("Clerk", refund, llm=vendor.model(provider.url))))]))

    assert (shown(await followed(swarm, "desk")), len(paid)) == ([("Clerk", "Both are paid.")], 2)
