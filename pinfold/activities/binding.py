"""Keeps a swarm and its Temporal namespace bound to each other.

The namespace holds a marker: one open workflow that never runs, whose memo has the swarm's id and a random token. The
store holds the same token. Addresses play no part, so a proxy or a new port is the same Temporal. A marker needs only
the right to start a workflow, and retention drops no workflow that is open.

The store first gives itself an id, then the marker is placed with that id, and then the store takes the token. So a
process that dies in between blocks nobody, and an older copy of the store cannot take the marker for its own.
"""

import asyncio
import logging
import math
import secrets
import time
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager, suppress
from dataclasses import dataclass
from datetime import timedelta
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

from temporalio.api.errordetails.v1 import NamespaceNotFoundFailure
from temporalio.api.workflowservice.v1 import DescribeNamespaceRequest
from temporalio.client import Client, WorkflowExecutionDescription, WorkflowExecutionStatus
from temporalio.common import WorkflowIDConflictPolicy
from temporalio.exceptions import WorkflowAlreadyStartedError
from temporalio.service import RPCError, RPCStatusCode, ServiceClient

from pinfold.model.binding import Binding, Marker, WrongTemporal
from pinfold.model.errors import Invalid, Unavailable
from pinfold.model.guests import host_execution
from pinfold.model.runs import RunStatus, run_id
from pinfold.model.showing import counted, short
from pinfold.model.summaries import listed
from pinfold.store import tables
from pinfold.store.records import PlaceRow, RunRow
from pinfold.store.transaction import SWARM, Transaction
from pinfold.swarm.core import Core

logger = logging.getLogger("pinfold")

MARKER_ID = "pinfold-swarm"
_MARKER_TYPE = "PinfoldSwarm"
# A task that waits for a worker would stop the time-skipping server's clock, so the marker never gets one.
_NEVER = timedelta(days=36500)
# Less than it takes to replace a server. It keeps a busy process from asking Temporal for each run.
_RECENT_SECONDS = 0.25
_WATCH_SECONDS = 1.0
_AT_ONCE = 20
# Its start, and the scheduling and start of its first task, in which the run gets into the store.
_EVENTS_BEFORE_START = 3
_OPEN_RUNS = "WorkflowType='AgentRun' AND ExecutionStatus='Running'"
_NOT_OFFERED = (RPCStatusCode.PERMISSION_DENIED, RPCStatusCode.UNIMPLEMENTED)
_CHECK_SETTINGS = "Check TEMPORAL_ADDRESS and TEMPORAL_NAMESPACE, or the Temporal profile."

_confirmed_at: WeakKeyDictionary[ServiceClient, dict[tuple[str, str | None], float]] = WeakKeyDictionary()
"""For each connection, by namespace and token."""


async def confirm(core: Core, temporal: Client, *, recently: bool = False, embedded: str | None = None) -> None:
    """Checks that this is the swarm's namespace, and binds a swarm that has none yet.

    Raises `WrongTemporal`, or `Unavailable` if it cannot tell. With `recently`, Temporal's answer of a moment ago will
    do; never pass it before acting on a NOT_FOUND. `embedded` is the place of a server that this process has started.
    """
    times = _confirmed_at.setdefault(temporal.service_client, {})
    while True:
        binding, began = await stored_binding(core), time.monotonic()
        key = temporal.namespace, binding.token
        if recently and began - times.get(key, -math.inf) < _RECENT_SECONDS:
            return
        with _Namespace(temporal, embedded).asking() as namespace:
            marker, is_open = await namespace.marker()
            if not await _is_bound(binding, namespace, marker):
                try:
                    await _check_can_bind(core, binding, namespace, marker)
                except WrongTemporal:
                    if await stored_binding(core) == binding:  # Or else another process has just bound the swarm.
                        raise
                else:
                    await _bind(core, binding, namespace, marker)
                continue
            if not is_open:  # It was terminated or deleted, perhaps with every other workflow.
                with _if_offered():
                    await namespace.mark(Marker(swarm=core.id, store=binding.store, token=binding.token or ""))
        times[key] = began
        return


async def inspect(core: Core, temporal: Client) -> None:
    """Raises what `confirm` would, and changes nothing."""
    binding = await stored_binding(core)
    with _Namespace(temporal).asking() as namespace:
        marker, _ = await namespace.marker()
        if not await _is_bound(binding, namespace, marker):
            await _check_can_bind(core, binding, namespace, marker)


@asynccontextmanager
async def while_bound(core: Core, temporal: Client) -> AsyncIterator[None]:
    """For workers. Once the server is replaced or the swarm moves, cancels the block and raises `WrongTemporal`.

    Temporal's own `async with worker` ends in the same way on a fatal error.
    """

    async def watch() -> WrongTemporal:
        while True:
            await asyncio.sleep(_WATCH_SECONDS)
            try:
                await confirm(core, temporal)
            except WrongTemporal as error:
                logger.error("This worker stops: %s", error.message)
                deadline.reschedule(0)
                return error
            except Exception as error:  # An outage, of which the worker's other loops tell.
                logger.debug("The binding to Temporal was not checked: %s", error)

    watcher = asyncio.create_task(watch())
    try:
        async with asyncio.timeout(None) as deadline:
            yield
    except TimeoutError:
        if not deadline.expired():
            raise
    finally:
        watcher.cancel()
    if deadline.expired():
        raise watcher.result()


@dataclass(frozen=True)
class Move:
    """What `rebind` did."""

    place: str
    was: str | None
    changed: bool
    lost: tuple[str, ...] = ()
    """The ids of the open runs that the namespace does not have."""


async def rebind(core: Core, temporal: Client, *, abandon_runs: bool, take_over: bool, embedded: str | None) -> Move:
    """Binds the swarm to this namespace, in place of any other. Raises `Invalid` for a loss that no option allows.

    Closing the lost runs is left to the first worker, so that a mistaken move can be undone until one starts.
    """
    binding = await stored_binding(core)
    with _Namespace(temporal, embedded).asking() as namespace:
        marker, _ = await namespace.marker()
        if await _is_bound(binding, namespace, marker):
            return Move(namespace.place, binding.place, changed=False)
        owner = _other_owner(core, binding, marker)
        if owner and not take_over:
            advice = "If that is gone for good, add --take-over. If not, use another namespace."
            raise Invalid(f"{namespace.place} belongs to {owner}", advice)
        # Workers would take these up. Even a run that a restored store knows has done things that it has forgotten.
        workflows = await _open_workflows(core, namespace)
        if left := [each.id for each in workflows if owner or each.is_foreign or each.is_lost]:
            raise Invalid(
                f"{namespace.place} has open workflows that this swarm must not run: {listed(left)}",
                f'Let them end, or end them: temporal workflow terminate --query "{_OPEN_RUNS}"',
            )
        lost = await namespace.lacking(await _open_runs(core))
        if lost and not abandon_runs:
            raise Invalid(
                f"the swarm has {counted(len(lost), 'open run')} that {namespace.place} does not have: "
                f"{listed(map(short, lost))}",
                "Let them end where they are first, or add --abandon-runs to have them closed as lost.",
            )
        if not await _bind(core, binding, namespace, None if owner else marker, replacing=bool(owner)):
            raise Unavailable("another process changed the binding meanwhile", "Run this again.")
        return Move(namespace.place, binding.place, changed=True, lost=tuple(lost))


async def stored_binding(core: Core) -> Binding:
    return Binding.of((await core.database.aread(tables.swarm.get)).temporal)


@dataclass(frozen=True)
class _Workflow:
    """An open `AgentRun`, as this store sees it."""

    id: str
    is_foreign: bool
    """A worker has begun it, and the store has no such run."""
    is_lost: bool


class _Namespace:
    """What binding asks of Temporal."""

    def __init__(self, temporal: Client, embedded: str | None = None) -> None:
        # Without the swarm's payload codec, since other swarms must be able to read the marker.
        self._client = Client(temporal.service_client, namespace=temporal.namespace)
        self.is_embedded = embedded is not None
        self.place = embedded or f"the namespace {temporal.namespace!r} at {temporal.service_client.config.target_host}"

    @contextmanager
    def asking(self) -> Iterator["_Namespace"]:
        try:
            yield self
        except RPCError as error:
            if _is_no_namespace(error):
                raise WrongTemporal(f"{self.place} does not exist", _CHECK_SETTINGS) from None
            raise Unavailable(f"cannot tell which swarm {self.place} belongs to: {error.message}") from error

    async def marker(self) -> tuple[Marker | None, bool]:
        """With whether it is still open."""
        if (found := await self._describe(MARKER_ID)) is None:
            return None, False
        if found.workflow_type != _MARKER_TYPE:
            advice = "Pinfold needs that id. Delete the workflow, or use another namespace."
            raise WrongTemporal(f"{self.place} has a workflow {MARKER_ID} that is not Pinfold's", advice)
        fields: dict[str, Any] = dict(await found.memo())
        return Marker.checked("the namespace's marker", **fields), found.status is WorkflowExecutionStatus.RUNNING

    async def mark(self, marker: Marker, replacing: bool = False) -> bool:
        """False if another process was first."""
        policy = WorkflowIDConflictPolicy
        with suppress(WorkflowAlreadyStartedError):
            await self._client.start_workflow(
                _MARKER_TYPE,
                id=MARKER_ID,
                task_queue=MARKER_ID,
                start_delay=_NEVER,
                memo=marker.model_dump(exclude_none=True),
                id_conflict_policy=policy.TERMINATE_EXISTING if replacing else policy.UNSPECIFIED,
                static_summary="Marks this namespace as one Pinfold swarm's. It never runs. Leave it open",
            )
            return True
        return False

    async def id(self) -> str | None:
        """None if the credentials may not describe the namespace."""
        with _if_offered():
            asked = DescribeNamespaceRequest(namespace=self._client.namespace)
            return (await self._client.workflow_service.describe_namespace(asked, retry=True)).namespace_info.id or None
        return None

    async def lacking(self, runs: Sequence[RunRow | PlaceRow]) -> list[str]:
        """The ids of those of which it has no record."""
        lacking: list[str] = []
        for start in range(0, len(runs), _AT_ONCE):
            lacking += filter(None, await asyncio.gather(*map(self._id_if_lacking, runs[start : start + _AT_ONCE])))
        return lacking

    async def open_runs(self) -> AsyncIterator[WorkflowExecutionDescription]:
        """None if the server or the credentials cannot list workflows."""
        with _if_offered():
            async for each in self._client.list_workflows(_OPEN_RUNS):
                # The list lags behind.
                if (found := await self._describe(each.id)) and found.status is WorkflowExecutionStatus.RUNNING:
                    yield found

    async def _id_if_lacking(self, run: RunRow | PlaceRow) -> str | None:
        latest = await self._describe(run.workflow_id)
        if isinstance(run, PlaceRow):
            return None if latest and run_id(_first_execution(latest)) == run.run else run.run
        first = host_execution(run.execution) or run.first_execution
        is_here = latest and (_first_execution(latest) == first or await self._describe(run.workflow_id, first))
        return None if is_here else run.id

    async def _describe(self, workflow_id: str, execution: str | None = None) -> WorkflowExecutionDescription | None:
        try:
            return await self._client.get_workflow_handle(workflow_id, run_id=execution).describe()
        except RPCError as error:
            if error.status is not RPCStatusCode.NOT_FOUND or _is_no_namespace(error):
                raise
            return None


async def _is_bound(binding: Binding, namespace: _Namespace, marker: Marker | None) -> bool:
    if marker:
        return marker.token == binding.token
    return binding.namespace_id is not None and binding.namespace_id == await namespace.id()


async def _check_can_bind(core: Core, binding: Binding, namespace: _Namespace, marker: Marker | None) -> None:
    """Raises `WrongTemporal` unless binding the swarm to this namespace loses nothing and takes nothing over."""
    # The folder of the swarm's own server was deleted. That server is gone, so no process can still be using it.
    is_wiped = namespace.is_embedded and namespace.place == binding.place and marker is None
    if owner := _other_owner(core, binding, marker):
        raise WrongTemporal(
            f"{namespace.place} belongs to {owner}",
            f"{_CHECK_SETTINGS} Each swarm needs a namespace of its own. "
            "If that one is gone for good, run `pinfold bind --take-over`.",
        )
    if binding.token and not is_wiped:
        problem = f"the swarm is bound to {binding.place}, and this process has reached {namespace.place}"
        if namespace.place == binding.place:
            problem = f"{namespace.place} is no longer the one that the swarm is bound to: it was wiped or replaced"
        raise WrongTemporal(problem, f"{_CHECK_SETTINGS} To move the swarm here on purpose, run `pinfold bind`.")
    # Temporal's state is in no backup, so users' own workflows and turns that had not begun are lost in any restore.
    runs = [] if binding.restored and not is_wiped else await _open_runs(core)
    if lacking := await namespace.lacking(runs):
        raise WrongTemporal(
            f"the swarm has {counted(len(lacking), 'open run')} that {namespace.place} does not have: "
            f"{listed(map(short, lacking))}",
            f"{_CHECK_SETTINGS} To go on here without them, run `pinfold bind --abandon-runs`.",
        )
    # A swarm of an earlier Pinfold has left no marker, and is known by its runs alone.
    workflows = [] if marker or runs else await _open_workflows(core, namespace)
    if others := [each.id for each in workflows if each.is_foreign]:
        raise WrongTemporal(
            f"{namespace.place} has open runs of another swarm: {listed(others)}",
            f"{_CHECK_SETTINGS} Each swarm needs a namespace of its own.",
        )


async def _bind(
    core: Core, binding: Binding, namespace: _Namespace, marker: Marker | None, replacing: bool = False
) -> bool:
    """`marker` is the namespace's, if it has one of this store. False if another process got in between."""
    if binding.store is None:
        unnamed, binding = binding, binding.model_copy(update={"store": secrets.token_hex(16)})
        if not await _replace(core, unnamed, binding):
            return False
    if marker is None:
        marker = Marker(swarm=core.id, store=binding.store, token=secrets.token_hex(16))
        if not await namespace.mark(marker, replacing):
            return False
    bound = binding.model_copy(
        update={"token": marker.token, "namespace_id": await namespace.id(), "place": namespace.place}
    )
    return await _replace(core, binding, bound)


async def _replace(core: Core, old: Binding, new: Binding) -> bool:
    """False if the store no longer has `old`."""

    def write(tx: Transaction) -> bool:
        tx.lock([SWARM])
        if is_unchanged := Binding.of(tables.swarm.get(tx).temporal) == old:
            tables.swarm.update(tx, {"id": core.id}, temporal=new.model_dump_json())
        return is_unchanged

    return await core.database.awrite(write)


def _other_owner(core: Core, binding: Binding, marker: Marker | None) -> str | None:
    """In words."""
    if marker and marker.swarm != core.id:
        return f"another swarm, {marker.swarm[:64]!r}"
    if marker and marker.store != binding.store:
        return "another copy of this swarm's store, such as the one that was backed up"
    return None


async def _open_runs(core: Core) -> list[RunRow | PlaceRow]:
    """Those that need the workflow they have, with the turns of sessions that no worker has taken up yet."""
    runs, places = await core.database.aread(lambda tx: (tables.open_runs.all(tx), tables.unstarted_places.all(tx)))
    return [*(run for run in runs if not (run.held or run.is_due_a_workflow)), *places]


async def _open_workflows(core: Core, namespace: _Namespace) -> list[_Workflow]:
    workflows = []
    async for found in namespace.open_runs():
        first, runs = _first_execution(found), await core.database.aread(partial(tables.runs.all, workflow_id=found.id))
        run = next((each for each in runs if first in (each.execution, each.resumed_as)), None)
        is_foreign = run is None and found.history_length > _EVENTS_BEFORE_START
        workflows.append(_Workflow(found.id, is_foreign, is_lost=bool(run and run.status is RunStatus.LOST)))
    return workflows


def _first_execution(found: WorkflowExecutionDescription) -> str:
    return found.raw_info.first_run_id or found.run_id


def _is_no_namespace(error: RPCError) -> bool:
    return any(each.Is(NamespaceNotFoundFailure.DESCRIPTOR) for each in error.grpc_status.details)


@contextmanager
def _if_offered() -> Iterator[None]:
    try:
        yield
    except RPCError as error:
        if error.status not in _NOT_OFFERED:
            raise
