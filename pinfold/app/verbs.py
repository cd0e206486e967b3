"""What an agent and its tools can do. Each of these acts as the agent that is running."""

import functools
import inspect
import json
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import replace
from datetime import timedelta
from typing import Any, NoReturn, ParamSpec, TypedDict, TypeVar, Unpack, cast, overload

from pinfold.app.acting import Acting, Caller, acting
from pinfold.app.branches import branch_in
from pinfold.app.stepping import Stepping, stepping
from pinfold.app.threads import invoke
from pinfold.app.tools import BadArguments, as_received
from pinfold.model.base import Frozen, Name
from pinfold.model.content import check_depth, plain_json
from pinfold.model.envelope import Draft, Message, Performative, Purpose, Recipient
from pinfold.model.errors import Invalid, NoReply
from pinfold.model.settings import Settings
from pinfold.model.times import duration
from pinfold.model.values import Codec, is_json

P = ParamSpec("P")
T = TypeVar("T")
_CODEC = Codec()
_CHOICE = "__pinfold_capability__"


class SendOptions(TypedDict, total=False):
    tags: Iterable[str]
    performative: Performative | str
    payload_schema_id: str | None
    in_reply_to: str | None
    expires: str | timedelta | None
    capability: str | None
    """The id or name of the capability to present."""


class _Attested(Frozen):
    tag: Name


def current() -> Caller:
    """The acting agent, its run, and what the run was started with."""
    return acting().caller


def resource(name: str) -> Any:
    """One of the app's `resources`, as this worker has opened it."""
    return acting().resource(name)


async def send(to: object, payload: Any, **options: Unpack[SendOptions]) -> str:
    """Sends text or any JSON value, and returns the envelope's id once it is delivered. Raises `Denied`."""
    now = acting()
    return await _send(now, draft(_addressee(now, to), payload, options, now.settings))


async def ask(to: object, payload: Any, *, timeout: str | timedelta = "1d", **options: Unpack[SendOptions]) -> Message:
    """Sends, then waits for the first reply. Raises `NoReply` if none comes, or if it is an error."""
    now, patience = acting(), duration(timeout, "timeout")
    question = draft(_addressee(now, to), payload, {"performative": Performative.QUERY, **options}, now.settings)
    reply = await now.reply_to(await _send(now, question.model_copy(update={"purpose": Purpose.QUESTION})), patience)
    if reply.performative is Performative.ERROR:
        raise NoReply(f"{reply.sender} could not answer: {str(reply.payload)[:1000]}")
    return reply


async def call(tool: object, /, **arguments: Any) -> Any:
    """Calls a tool through the gate. Raises `Denied`, or `ToolFailed` if the tool itself raised."""
    now = acting()
    governed = now.tool(tool)
    what = f"the arguments of {governed.name}"
    check_depth(arguments, what, now.settings)
    try:
        values = plain_json(as_received(arguments), what, now.settings)
    except (ValueError, RecursionError, BadArguments) as error:
        raise Invalid(f"{what} cannot be written as JSON: {error}") from None
    outcome = await now.call(governed, json.dumps(values, ensure_ascii=False, separators=(",", ":")))
    return governed.restore(outcome.result())


async def attest(content: Any, tag: str) -> str:
    """Vouches that a reserved tag is true of exactly this text or JSON. Returns the receipt's id. Raises `Denied`."""
    now = acting()
    return cast(str, (await now.attest(*attestation(content, tag, now.settings))).id)


async def sleep(span: str | timedelta) -> None:
    """Waits durably, for as long as need be."""
    await _stepping().sleep(duration(span, "sleep"))


@overload
async def once(function: Callable[P, Awaitable[T]], /, *args: P.args, **kwargs: P.kwargs) -> T: ...
@overload
async def once(function: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T: ...
async def once(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Calls the function once in a run, and gives the same value or error again when the run resumes.

    It is for a clock, an id or a lookup. The gate does not see it, so an effect belongs in a tool.
    """
    if not callable(function):
        raise Invalid(f"`once` takes a function, and not a {type(function).__name__}", "Write `once(uuid.uuid4)`.")
    now = _stepping()
    inner: Any = function
    while isinstance(inner, functools.partial):
        inner, args, kwargs = inner.func, (*inner.args, *args), inner.keywords | kwargs
    name = str(getattr(inner, "__qualname__", type(inner).__qualname__))

    async def work() -> Any:
        return _CODEC.written(await invoke(inner, *args, **kwargs), f"the value of {name}")

    what = f"{now.caller.agent} runs {name} once"
    given = _given_to(args, kwargs)
    known_by = given if any(each is not None for each in given) else branch_in(now.steps)
    return _CODEC.read(await now.step(what, ("once", name, known_by), work))


async def start_over(input: Any = None) -> NoReturn:
    """Drops the run's past, and calls its agent again with this input. The context and the run's id stay."""
    _stepping().start_over(input)


def capability_required(capability: str) -> Callable[[T], T]:
    """Makes a tool, and the sends inside it, present the capability of this name or id.

    It only chooses among the agent's capabilities. The checks, and their receipts, are the gate's.
    """
    if not isinstance(capability, str):
        raise Invalid("capability_required takes a capability's name", 'Write @capability_required("NAME").')

    def decorate(target: T) -> T:
        if inspect.isfunction(target) or inspect.ismethod(target):
            target = cast(T, _choosing(target, capability))
        setattr(target, _CHOICE, capability)
        return target

    return decorate


def chosen_capability(*objects: object) -> str | None:
    """What `capability_required` put on a framework's tool, or on the function inside it."""
    return next((getattr(each, _CHOICE) for each in objects if hasattr(each, _CHOICE)), None)


def draft(to: str | Recipient, payload: Any, options: SendOptions, settings: Settings) -> Draft:
    fields: dict[str, Any] = dict(options)
    if unknown := fields.keys() - SendOptions.__optional_keys__:
        raise TypeError(f"a send takes no option {min(unknown)!r}")
    return Draft.checked(
        "the envelope",
        recipient=to if isinstance(to, Recipient) else Recipient.for_agent(to),
        payload=plain_json(payload, "the payload", settings),
        lifetime=fields.pop("expires", None),
        **fields,
    )


def attestation(content: Any, tag: str, settings: Settings) -> tuple[Any, str]:
    """The content as `send` would write it, and the tag, both checked."""
    return plain_json(content, "the content", settings), _Attested.checked("the attestation", tag=tag).tag


def _stepping() -> Stepping:
    return stepping() or cast(Stepping, acting())


def _given_to(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """The plain arguments, by which calls that are made at once are told apart. Others may differ in each process."""
    return [each if is_json(each) else None for each in (*args, *(kwargs[name] for name in sorted(kwargs)))]


def _addressee(now: Acting, to: Any) -> str | Recipient:
    """Takes a name, a `Recipient`, or one of the app's own agents."""
    return to if isinstance(to, str | Recipient) or now.catalog is None else now.catalog.name_of(to)


async def _send(now: Acting, envelope: Draft) -> str:
    return cast(str, (await now.send(envelope)).id)


def _choosing(function: Callable[..., Any], capability: str) -> Callable[..., Any]:
    @functools.wraps(function)
    async def when_async(*args: Any, **kwargs: Any) -> Any:
        with replace(acting(), chosen=capability).entered():
            return await function(*args, **kwargs)

    @functools.wraps(function)
    def when_sync(*args: Any, **kwargs: Any) -> Any:
        with replace(acting(), chosen=capability).entered():
            return function(*args, **kwargs)

    return when_async if inspect.iscoroutinefunction(function) else when_sync
