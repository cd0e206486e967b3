"""The tools through which a model uses a `Remote`. Each framework's adapter only wraps these functions."""

import asyncio
import functools
import json
from collections.abc import Callable, Coroutine, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import timedelta
from typing import TYPE_CHECKING, Any, TypedDict

from pinfold.app.verbs import SendOptions
from pinfold.model.envelope import Message, Performative
from pinfold.model.errors import Invalid, PinfoldError, Unavailable, error_text
from pinfold.model.times import duration

if TYPE_CHECKING:
    from pinfold.remote.remote import Remote

ToolFunction = Callable[..., Coroutine[Any, Any, str]]
_MESSAGES_AT_ONCE = 10
_SHOWN = {"id", "sender", "time", "performative", "payload", "tags", "in_reply_to", "purpose"}


class ToolOptions(TypedDict, total=False):
    """What the program decides, and the model cannot."""

    tags: Iterable[str]
    capability: str | None
    payload_schema_id: str | None
    timeout: str | timedelta
    """How long a tool waits for a reply or for mail."""


def tool_functions(remote: "Remote", options: ToolOptions) -> list[ToolFunction]:
    if unknown := options.keys() - ToolOptions.__optional_keys__:
        raise TypeError(f"the tools take no option {min(unknown)!r}")
    patience = duration(options.get("timeout", "1m"), "timeout")
    tags = options.get("tags", ())
    if isinstance(tags, str):
        raise Invalid("`tags` takes a list of tags", f"Write tags=[{tags!r}].")
    fixed: SendOptions = {
        "tags": tuple(tags),
        "capability": options.get("capability"),
        "payload_schema_id": options.get("payload_schema_id"),
    }

    async def send_message(
        to: str, message: str, is_json: bool = False, performative: str = "inform", in_reply_to: str | None = None
    ) -> str:
        sending: SendOptions = {
            **fixed,
            "performative": performative.strip().lower(),
            "in_reply_to": in_reply_to or None,
        }
        return f"Sent, with the id {await remote.send(to, _payload(message, is_json), **sending)}."

    async def ask_agent(to: str, question: str, is_json: bool = False) -> str:
        """Asks the agent named `to` a question, and waits for its reply. Set is_json if the question is JSON."""
        return _shown([await remote.ask(to, _payload(question, is_json), timeout=patience, **fixed)])

    async def read_messages(wait: bool = False) -> str:
        """Gives new messages from other agents, each only once. Set wait to wait for one if there is none yet."""
        mail = await remote.receive(timeout=patience if wait else "0s", limit=_MESSAGES_AT_ONCE)
        with suppress(Unavailable):  # The host may have dropped the mail all the same, so this can be the only copy.
            await remote.acknowledge(*mail)
        return _shown(mail) or "There are no new messages."

    send_message.__doc__ = (
        "Sends a message to the agent named `to`. Set is_json if the message is JSON. To reply, give the id of the "
        f"message as in_reply_to. The performative is one of: {', '.join(Performative)}."
    )
    return [_answering(function) for function in (send_message, ask_agent, read_messages)]


def blocking(function: ToolFunction) -> Callable[..., str]:
    """For a framework that calls its tools without an event loop, or from inside one."""

    @functools.wraps(function)
    def wait_for(*args: Any, **kwargs: Any) -> str:
        with ThreadPoolExecutor(1) as thread:
            return thread.submit(asyncio.run, function(*args, **kwargs)).result()

    return wait_for


def _answering(function: ToolFunction) -> ToolFunction:
    """A denial, or any other of Pinfold's errors, is the tool's answer: the model reads it and carries on."""

    @functools.wraps(function)
    async def answer(*args: Any, **kwargs: Any) -> str:
        try:
            return await function(*args, **kwargs)
        except PinfoldError as error:
            return error_text(error)

    return answer


def _payload(text: str, is_json: bool) -> Any:
    try:
        return json.loads(text) if is_json else text
    except (ValueError, RecursionError) as error:
        raise Invalid(f"nothing was sent, since the text is not JSON: {error}") from None


def _shown(mail: Iterable[Message]) -> str:
    """A line of JSON each, so that no payload can pass for another message or another sender."""
    return "\n".join(json.dumps(each.model_dump(mode="json", include=_SHOWN), ensure_ascii=False) for each in mail)
