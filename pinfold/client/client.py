"""The client."""

import asyncio
import json
import secrets
from datetime import timedelta
from typing import Any, Self, TypedDict, Unpack

from temporalio.client import Client as TemporalClient
from temporalio.client import WorkflowFailureError, WorkflowHandle
from temporalio.common import WorkflowIDConflictPolicy, WorkflowIDReusePolicy
from temporalio.exceptions import WorkflowAlreadyStartedError
from temporalio.service import RPCError, RPCStatusCode

from pinfold.activities.failures import explain
from pinfold.app.adapter import Finished
from pinfold.app.app import App
from pinfold.app.catalog import Catalog
from pinfold.client.connection import connect_to_existing, reaching_temporal
from pinfold.model.canonical import fingerprint
from pinfold.model.content import plain_json
from pinfold.model.errors import Invalid, RunFailed, Unavailable
from pinfold.model.runs import RunInput, RunOutput, RunStatus, run_id
from pinfold.store import chunks, tables
from pinfold.store.records import RunRow
from pinfold.store.transaction import Transaction
from pinfold.swarm import views
from pinfold.swarm.swarm import Swarm, core_of
from pinfold.workflows.display import summary

_PROMPT_POLL_SECONDS = 0.1


class RunOptions(TypedDict, total=False):
    context: Any
    """Any JSON value. Tools receive it; the model does not."""
    session: str | None
    on_behalf_of: str | None
    """The end user, for the constitution to see."""
    idempotency_key: str | None
    """The same key, for the same agent and end user, gives the same run."""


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

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        self.swarm.close()

    async def run(self, agent: object, input: Any = None, **options: Unpack[RunOptions]) -> Any:
        """Starts a run and waits for its result."""
        return await (await self.start(agent, input, **options)).result()

    async def start(self, agent: object, input: Any = None, **options: Unpack[RunOptions]) -> "RunHandle":
        """Takes an agent of the app, or any agent's name. Once this returns the run survives a crash of either side."""
        fields: dict[str, Any] = dict(options)
        key = fields.pop("idempotency_key", None)
        if not isinstance(agent, str) and self._catalog is None:
            raise Invalid("the client was made without an app, so it knows agents by name alone", "Use `connect(app)`.")
        name = self._catalog.name_of(agent) if self._catalog and not isinstance(agent, str) else str(agent)
        for field, value in (("input", input), ("context", fields.get("context"))):
            fields[field] = plain_json(value, f"the {field}", self._core.settings)
        request = RunInput.checked("the run", agent=name, **fields)
        app = (await asyncio.to_thread(self._core.agent, name)).app
        if app is None:
            raise Invalid(f"{name} belongs to no app, so nothing can run it", "Declare it in one, and `pinfold apply`.")

        suffix = secrets.token_hex(6) if key is None else fingerprint(self._core.id, request.on_behalf_of, key)[:32]
        workflow_id = f"{name}-{suffix}"
        # The store remembers a key for longer than Temporal keeps a history.
        if key is not None and (earlier := await self._find(workflow_id)):
            if earlier.intent != request.intent(earlier.execution):
                raise Invalid("the idempotency key was already used for a different run", "Use a new key for each.")
            return RunHandle(self, workflow_id, earlier.execution)
        with reaching_temporal():
            try:
                started = await self._temporal.start_workflow(
                    "AgentRun",
                    request.model_dump(mode="json", exclude_none=True),
                    id=workflow_id,
                    task_queue=app,
                    id_conflict_policy=WorkflowIDConflictPolicy.USE_EXISTING,
                    id_reuse_policy=WorkflowIDReusePolicy.REJECT_DUPLICATE,
                    static_summary=summary("A run of {}", name),
                )
            except WorkflowAlreadyStartedError:
                return await self.attach(workflow_id)
        return RunHandle(self, workflow_id, started.first_execution_run_id or "")

    async def attach(self, id: str) -> "RunHandle":
        """Finds a run again, from any process, by its handle's `id` or by the run id in its receipts."""
        if run := await self._find(id):
            latest = await self._find(run.workflow_id)
            return RunHandle(self, run.workflow_id, run.execution, id_reused=bool(latest and latest.id != run.id))
        with reaching_temporal():
            try:
                found = await self._temporal.get_workflow_handle(id).describe()
            except RPCError as error:
                if error.status is not RPCStatusCode.NOT_FOUND:
                    raise
                raise Invalid(f"there is no run {id[:200]!r}", "`pinfold runs` lists them.") from None
        return RunHandle(self, id, found.raw_info.first_run_id or found.run_id)

    async def _find(self, reference: str) -> RunRow | None:
        return await self._core.database.aread(lambda tx: views.find_run(tx, reference))


class RunHandle:
    def __init__(self, client: Client, workflow_id: str, execution: str, id_reused: bool = False) -> None:
        self.id = workflow_id
        """The id of its workflow."""
        self.run_id = run_id(execution)
        """The id that its receipts carry."""
        self._client = client
        self._execution = execution
        self._id_reused = id_reused

    async def result(self) -> Any:
        """Waits for the result, in the framework's usual shape if the client has the app.

        Raises `Denied`, `GuardrailTripped`, `RunCancelled`, or whatever other `PinfoldError` ended the run.
        """
        finished, catalog = await self._finished(), self._client._catalog
        run = await self._client._find(self.run_id)
        if catalog and run and run.agent in catalog.members:
            return catalog.adapter(run.agent).restore(run.agent, finished)
        return finished.output

    async def prompt(self) -> views.Prompt | None:
        """Waits until the run has a question for a person, which `swarm.answer` answers. None once it has ended."""

        def read(tx: Transaction) -> views.Prompt | None:
            row = tables.open_prompts_of.first(tx, run=self.run_id)
            return views.prompt(tx, row) if row else None

        ended = asyncio.create_task(self._finished())
        try:
            while not (prompt := await self._client._core.database.aread(read)):
                if (await asyncio.wait([ended], timeout=_PROMPT_POLL_SECONDS))[0]:
                    if isinstance(error := ended.exception(), Unavailable):
                        raise error
                    return None
            return prompt
        finally:
            if not ended.cancel():
                ended.exception()  # How the run ended is for `result` to say.

    async def cancel(self) -> None:
        """Asks the run to stop. A tool that is already running is left to finish."""
        with reaching_temporal():
            try:
                await self._workflow().cancel()
            except RPCError as error:
                if error.status is not RPCStatusCode.NOT_FOUND:  # It has ended already.
                    raise

    async def status(self) -> dict[str, Any]:
        """`run`, `agent`, `status`, and `doing`: the steps under way. A worker answers this, so one must be up."""
        with reaching_temporal():
            answer: dict[str, Any] = await self._workflow().query("status", rpc_timeout=timedelta(seconds=10))
        return answer

    def _workflow(self) -> WorkflowHandle[Any, Any]:
        # The latest execution, so that a reset is followed, unless that one belongs to another run.
        return self._client._temporal.get_workflow_handle(
            self.id,
            run_id=self._execution if self._id_reused else None,
            first_execution_run_id=self._execution,
            result_type=RunOutput,
        )

    async def _output(self) -> RunOutput:
        while True:
            try:
                output: RunOutput = await self._workflow().result()
                return output
            except RuntimeError as error:
                # The time-skipping server ends a long poll with an empty page, where a real one says to go on.
                if "No completion event" not in str(error):
                    raise

    async def _finished(self) -> Finished:
        read = self._client._core.database.aread
        with reaching_temporal():
            try:
                result = await self._output()
            except WorkflowFailureError as error:
                raise explain(error.cause) from None
            except RPCError as error:
                run = await self._client._find(self.run_id)
                if error.status is not RPCStatusCode.NOT_FOUND or run is None or (digest := run.result_digest) is None:
                    raise
                stored = await read(lambda tx: tables.get_content(tx, digest).value)
                if run.status is not RunStatus.COMPLETED:
                    raise RunFailed(stored) from None
                return Finished(run.agent, stored)
        details = result.details and await read(lambda tx: json.loads(chunks.read(tx, result.details or "")[0])[0])
        return Finished(result.agent, result.output, details)


async def connect(app: App | None = None, *, swarm: Swarm | None = None) -> Client:
    """A client for a swarm whose workers run elsewhere, under `pinfold up` or `pinfold worker`."""
    swarm = swarm or await asyncio.to_thread(Swarm.open)
    return Client(swarm, await connect_to_existing(core_of(swarm)), app.catalog() if app else None)
