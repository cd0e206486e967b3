"""The tokens that a provider billed, read from each API's answers and streams."""

import json

import pytest

from pinfold.app.token_usage import Answer, Cost, estimate

QUESTION = "q" * 300
WORDS = "w" * 30


def whole(answer):
    return json.dumps(answer, indent=1).encode()


def stream(*events):
    return "".join(f"event: e\r\ndata: {json.dumps(each)}\r\n\r\n" for each in events).encode() + b"data: [DONE]\n\n"


def chunk(asked=None, written=None, total=None, text=WORDS):
    usage = {"prompt_tokens": asked, "completion_tokens": written, "total_tokens": total}
    return {"choices": [{"delta": {"content": text}}], "usage": usage}


def gemini(**counts):
    return {"candidates": [{"content": {"parts": [{"text": WORDS}]}}], "usageMetadata": counts}


CACHED = {"input_tokens": 10, "cache_read_input_tokens": 900, "cache_creation_input_tokens": 90, "output_tokens": 1}
CLAUDE = [{"type": "message_start", "message": {"usage": CACHED}}, {"delta": {"type": "text_delta", "text": WORDS}}]
GEMINI = [
    gemini(promptTokenCount=1010, totalTokenCount=1010),
    gemini(promptTokenCount=1000, candidatesTokenCount=20, thoughtsTokenCount=30),
]
DETAILED = {"input_tokens": 1000, "input_tokens_details": {"cached_tokens": 900}, "output_tokens": 50}
BILLED_1050 = {
    "no total": whole(chunk(1000, 50)),
    "only a total": whole(chunk(total=1050)),
    "reasoning only in the total": whole(chunk(1000, 5, 1050)),
    "a proxy's two spellings": whole({"usage": {**CACHED, "prompt_tokens": 1000, "completion_tokens": 50}}),
    "usage at the end": stream(chunk(), chunk(), {**chunk(1000, 50, 1050), "choices": []}),
    "running totals": stream(*(chunk(1000, n, 1000 + n) for n in range(1, 51))),
    "one total, repeated": stream(*[chunk(1000, 50, 1050)] * 3),
    "zeros around the total": stream(chunk(0, 0, 0), chunk(1000, 50, 1050), chunk(0, 0, 0, text="")),
    "increments": stream(chunk(1000, 10, 1010), *[chunk(0, 10, 10)] * 4),
    "cut off at its limit": stream({"type": "response.incomplete", "response": {"usage": DETAILED}}),
    "Anthropic's cache": whole({"usage": {**CACHED, "output_tokens": 50}}),
    "Anthropic's stream": stream(*CLAUDE, {"usage": {"output_tokens": 50}}),
    "Anthropic's stream, which repeats its input": stream(*CLAUDE, {"usage": {**CACHED, "output_tokens": 50}}),
    "Gemini's stream": stream(*GEMINI),
    "Gemini's stream as an array": whole(GEMINI),
    "Bedrock's cache": whole({"usage": {"inputTokens": 100, "cacheReadInputTokens": 900, "outputTokens": 50}}),
    "Groq's stream": stream(chunk(), {"x_groq": chunk(1000, 50)}),
}
ESTIMATED = {
    "no usage": (whole({"choices": [{"message": {"content": WORDS}}]}), 100 + 10),
    "usage that is no count": (whole(chunk("many", -5, float("inf"))), 100 + 10),
    "a stream without usage": (stream(chunk(), chunk()), 100 + 20),
    "a stream that broke in an event": (stream(chunk(), chunk())[:-30], 100 + 10),
    "a stream that broke after its input was counted": (stream(*CLAUDE), 1001 + 10),
    "only the output": (whole(chunk(written=50)), 100 + 50),
    "not JSON": (b"<html>\xff", 100),
    "too deep": (b"[" * 100_000, 100),
}


@pytest.mark.parametrize("body", BILLED_1050.values(), ids=BILLED_1050)
def test_what_is_stated_is_the_cost(body):
    assert Answer.read(body).cost(QUESTION) == Cost(1050)


@pytest.mark.parametrize(("body", "tokens"), ESTIMATED.values(), ids=ESTIMATED)
def test_what_is_not_stated_is_estimated(body, tokens):
    assert Answer.read(body).cost(QUESTION) == Cost(tokens, estimated=True)


def test_an_estimate_counts_bytes_and_takes_an_image_for_one_file():
    assert estimate(["語" * 100, "\ud800"]).tokens == 101
    assert estimate("data:image/png;base64," + "A" * 3_000_000).tokens == 5000
