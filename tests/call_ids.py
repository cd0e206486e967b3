"""Answers of a provider that gives every tool call the same id."""

from tests.provider import _render


def under_id(id, *answers):
    """A script for the provider, which gives these answers in order."""
    left = list(answers)

    def script(request):
        status, body = _render(request, left.pop(0))
        for call in body["choices"][0]["message"].get("tool_calls", []) if request.is_chat else body["output"]:
            if (key := "id" if request.is_chat else "call_id") in call:
                call[key] = id
        return status, body

    return script
