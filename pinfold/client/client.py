"""The client."""

import asyncio
import secrets
from collections.abc import AsyncGenerator
from contextlib import aclosing, suppress
from functools import partial
from typing import Any, Self, TypedDict, Unpack

from temporalio.client import Client as TemporalClient
from temporalio.client import WorkflowExecutionDescription
from temporalio.common import WorkflowIDReusePolicy
from temporalio.exceptions import WorkflowAlreadyStartedError
from temporalio.service import RPCError, RPCStatusCode

from pinfold.activities.binding import confirm
from pinfold.app.app import App
from pinfold.app.catalog import Catalog
from pinfold.client import endings
from pinfold.client.connection import connect_to, existing_server, reaching_temporal
from pinfold.client.handle import Cursor, RunHandle, position
from pinfold.client.retrying import retry
from pinfold.client.watching import Watcher
from pinfold.model.canonical import fingerprint
from pinfold.model.content import plain_json
from pinfold.model.erasure import ERASED, Erased
from pinfold.model.errors import Invalid, Unavailable
from pinfold.model.events import Event, Streaming
from pinfold.model.identifiers import refusing_bad_identifiers
from pinfold.model.runs import RunInput, session_key
from pinfold.model.values import is_json
from pinfold.store import lines
from pinfold.store.records import PlaceRow
from pinfold.store.stalls import on_thread
from pinfold.swarm import run_inputs, typed_values, views
from pinfold.swarm.patience import patiently
from pinfold.swarm.swarm import Swarm, core_of
from pinfold.workflows.display import summary

__all__ = ["Client", "RunHandle", "RunOptions", "connect"]

_JOIN_SECONDS = 5


class RunOptions(TypedDict, total=False):
    context: Any
    """An object of the app's context class, or any JSON value. Tools receive it; the model does not."""
    session: str | None
    """The conversation that this run is the next turn of."""
    continue_with_last_agent: bool
    """Begins with the agent that ended the session's previous turn."""
    on_behalf_of: str | None
    """The end user, for the constitution to see."""
    idempotency_key: str | None
    """The same key, for the same agent and end user, gives the same run."""
    stream: Streaming
    """Models' text is among the run's events."""


@refusing_bad_identifiers
class Client:
    def __init__(
        self, swarm: Swarm, temporal: TemporalClient, catalog: Catalog | None, ui_url: str | None = None
    ) -> None:
        """Made by `connect` and `up`."""
        self.swarm = swarm
        self.ui_url = ui_url
        self._core = core_of(swarm)
        self._temporal = temporal
        self._catalog = catalog
        self._watcher = Watcher(self._core.database)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        self.swarm.close()

    async def run(self, agent: object, input: Any = None, **options: Unpack[RunOptions]) -> Any:
        """Starts a run and waits for its result."""
        return await (await self.start(agent, input, **options)).result()

    async def stream(
        self, agent: object, input: Any = None, *, after: Cursor = None, **options: Unpack[RunOptions]
    ) -> AsyncGenerator[Event]:
        """Starts a run and gives its events. To reconnect, repeat the call with its `idempotency_key`, and `after`."""
        options.setdefault("stream", True)
        handle = await self._start(agent, input, dict(options), resuming=position(after) > 0)
        async with aclosing(handle.events(after)) as events:
            async for event in events:
                yield event

    async def start(self, agent: object, input: Any = None, **options: Unpack[RunOptions]) -> RunHandle:
        """Takes an agent of the app, or any agent's name. Once this returns the run survives a crash of either side."""
        return await self._start(agent, input, dict(options))

    async def _start(self, agent: object, input: Any, fields: dict[str, Any], resuming: bool = False) -> RunHandle:
        key = fields.pop("idempotency_key", None)
        if key is not None and not (isinstance(key, str) and key):
            raise Invalid("the idempotency key must be text, and not empty", "Give None for a run that needs no key.")
        request = self._request(agent, input, fields)
        app = (await on_thread(partial(self._core.agent, request.agent))).app
        if app is None:
            raise Invalid(
                f"{request.agent} belongs to no app, so nothing can run it", "Declare it in one, and `pinfold apply`."
            )
        # By the pseudonym, so that no one can find an end user's workflows by guessing their id and a key.
        whose = self._core.id, self._core.end_user(request.on_behalf_of), request.on_behalf_of
        suffix = secrets.token_hex(6) if key is None else fingerprint(*whose, key)[:32]
        workflow_id = f"{request.agent}-{suffix}"
        # The store remembers a key for longer than Temporal keeps a history.
        if key is not None and (earlier := await self._find(workflow_id)):
            _check_same(earlier.intent, request.intent(earlier.execution))
            return RunHandle(self, workflow_id, earlier.execution)
        if resuming:
            with suppress(Invalid):  # A run that no worker has taken up is known to Temporal alone.
                return self._handle_of(await self._describe(workflow_id))
            raise Invalid("there is no run to reconnect to", "With `after`, give the first call's `idempotency_key`.")
        handle = await self._start_workflow(request, app, workflow_id)
        if request.session:
            # So that turns keep the order of their starts, also while no worker is up. Failing that, the run joins.
            place = PlaceRow(session_key(app, request.session, request.on_behalf_of), handle.run_id, workflow_id)
            with suppress(Unavailable):
                await patiently(partial(self._core.database.write, lambda tx: lines.join(tx, place)), _JOIN_SECONDS)
        return handle

    async def attach(self, id: str) -> RunHandle:
        """Finds a run again, from any process, by its handle's `id` or by the run id in its receipts."""
        if run := await self._find(id):
            return RunHandle(self, run.workflow_id, run.execution)
        return self._handle_of(await self._describe(id))

    async def retry(
        self, id: str, *, rerun_tool: bool = False, use_recorded: bool = False, skip_recorded: bool = False
    ) -> RunHandle:
        """Has a failed, denied or lost run go on from where it stopped. This needs the operator's key.

        With `rerun_tool`, a tool whose error ended the run is called anew even if it is not idempotent. For a run that
        diverged, `use_recorded` has the recorded step answer the changed one, and `skip_recorded` goes on without it.
        """
        if (run := await self._core.database.aread(lambda tx: views.find_run(tx, id))) is None:
            raise views.no_such_run(id)
        await retry(
            self._core,
            self._temporal,
            run,
            rerun_tool=rerun_tool,
            use_recorded=use_recorded,
            skip_recorded=skip_recorded,
        )
        return RunHandle(self, run.workflow_id, run.execution)

    def _request(self, agent: object, input: Any, fields: dict[str, Any]) -> RunInput:
        catalog, settings, context = self._catalog, self._core.settings, fields.pop("context", None)
        if not isinstance(agent, str) and catalog is None:
            raise Invalid("the client was made without an app, so it knows agents by name alone", "Use `connect(app)`.")
        if not isinstance(fields.get("session"), str | None):
            raise Invalid("`session` is not the name of a session", "Give a store of your own to `App(sessions=...)`.")
        if fields.get("continue_with_last_agent") and fields.get("session") is None:
            raise Invalid("there is no last agent without a session", "Give `session` too.")
        name = catalog.name_of(agent) if catalog and not isinstance(agent, str) else str(agent)
        adapter = None
        if catalog and name in catalog.members:
            adapter, context = catalog.adapter(name), catalog.contexts.given(name, context, settings)
            adapter.check_start(name)
        fields |= typed_values.input_fields(adapter, name, input, settings)
        fields |= {"context": plain_json(context, "the context", settings), "context_had_types": not is_json(context)}
        return RunInput.checked("the run", agent=name, **fields)

    async def _start_workflow(self, request: RunInput, app: str, workflow_id: str) -> RunHandle:
        await confirm(self._core, self._temporal, recently=True)
        stored = await on_thread(partial(run_inputs.store, self._core.database, request, workflow_id))
        with reaching_temporal():
            try:
                started = await self._temporal.start_workflow(
                    "AgentRun",
                    {"agent": request.agent, "stored": stored},
                    id=workflow_id,
                    task_queue=app,
                    id_reuse_policy=WorkflowIDReusePolicy.REJECT_DUPLICATE,
                    static_summary=summary("A run of {}", request.agent),
                )
            except WorkflowAlreadyStartedError:
                found = await self._describe(workflow_id)
                _check_same(await self._intent_of(found), request.intent(workflow_id))
                return self._handle_of(found)
        return RunHandle(self, workflow_id, started.first_execution_run_id or "")

    async def _intent_of(self, found: WorkflowExecutionDescription) -> str | None:
        """What a workflow was asked. Until a worker has taken it up, only its first event says which request it got."""
        workflow = self._temporal.get_workflow_handle(found.id, run_id=found.raw_info.first_run_id or found.run_id)
        first = await anext(workflow.fetch_history_events(page_size=1))
        match await self._temporal.data_converter.decode(
            first.workflow_execution_started_event_attributes.input.payloads
        ):
            case [dict(fields)]:
                given = RunInput.checked("the earlier run with this idempotency key", **fields)
                request = await on_thread(partial(run_inputs.loaded, self._core.database, given, found.id))
                return request.intent(found.id)
        return None

    async def _describe(self, workflow_id: str) -> WorkflowExecutionDescription:
        with reaching_temporal():
            try:
                return await self._temporal.get_workflow_handle(workflow_id).describe()
            except RPCError as error:
                if error.status is not RPCStatusCode.NOT_FOUND:
                    raise
        await confirm(self._core, self._temporal)
        raise views.no_such_run(workflow_id)

    def _handle_of(self, found: WorkflowExecutionDescription) -> RunHandle:
        return RunHandle(self, found.id, found.raw_info.first_run_id or found.run_id)

    async def _find(self, reference: str) -> endings.Known | None:
        return await self._core.database.aread(lambda tx: endings.find(tx, reference))


def _check_same(first_intent: str | None, intent: str | None) -> None:
    if first_intent == ERASED:
        raise Erased.of("the run with this idempotency key")
    if first_intent != intent:
        raise Invalid("the idempotency key was already used for a different run", "Use a new key for each.")


async def connect(app: App | None = None, *, swarm: Swarm | None = None) -> Client:
    """A client for a swarm whose workers run elsewhere, under `pinfold up` or `pinfold worker`.

    Raises `Unavailable` if Temporal cannot be reached, or is not the one that the swarm is bound to.
    """
    swarm = swarm or await asyncio.to_thread(Swarm.open)
    core = core_of(swarm)
    return Client(swarm, await connect_to(core, await existing_server(core)), app.catalog() if app else None)
