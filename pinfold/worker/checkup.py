"""What `pinfold doctor` looks at. It changes nothing, but to bring the log up to date."""

import asyncio
import shutil
import stat
from collections.abc import Callable, Iterator
from datetime import UTC, datetime, timedelta
from typing import Literal

from temporalio.api.enums.v1 import TaskQueueType
from temporalio.api.taskqueue.v1 import TaskQueue
from temporalio.api.workflowservice.v1 import DescribeTaskQueueRequest
from temporalio.client import Client

from pinfold.activities import binding
from pinfold.audit.checkpoints import Checkpoint
from pinfold.audit.notes import Note
from pinfold.client import connection
from pinfold.model.base import Frozen
from pinfold.model.binding import Binding
from pinfold.model.documents import LOG, OPERATOR, agent_signer
from pinfold.model.errors import PinfoldError
from pinfold.model.identity import Standing
from pinfold.model.showing import counted
from pinfold.model.summaries import listed
from pinfold.store import announcements, log, pressure, tables, witnesses
from pinfold.swarm import attention, holds, logged, orders, versions
from pinfold.swarm.core import Core
from pinfold.worker.wakeups import enforcement_queue

_LATE = timedelta(minutes=1)
_SKEW = timedelta(seconds=5)
_LEAST_FREE_BYTES = 200_000_000
_TEMPORAL_SECONDS = 10


class Diagnosis(Frozen):
    check: str
    status: Literal["ok", "warning", "failed"]
    message: str
    advice: str = ""


_Said = tuple[Literal["ok", "warning", "failed"], str, str]


def examine(core: Core) -> Iterator[Diagnosis]:
    checks: dict[str, Callable[[Core], Iterator[_Said]]] = {
        "store": _store,
        "keys": _keys,
        "constitution": _constitution,
        "log": _log,
        "binding": _binding,
        "temporal": _temporal,
        "backlog": _backlog,
        "people": _people,
    }
    for name, check in checks.items():
        try:
            for status, message, advice in check(core):
                yield Diagnosis(check=name, status=status, message=message, advice=advice)
        except PinfoldError as error:
            yield Diagnosis(check=name, status="failed", message=error.message, advice=error.advice)


def _store(core: Core) -> Iterator[_Said]:
    skew = abs(core.database.read(lambda tx: tx.now) - core.database.local_time())
    yield "ok", f"{core.database.name} answers", ""
    if skew > _SKEW:
        yield "warning", f"this machine's clock is {skew.total_seconds():,.0f}s from the store's", "Set both by NTP."
    if core.database.is_sqlite and (free := shutil.disk_usage(core.home).free) < _LEAST_FREE_BYTES:
        yield "warning", f"its disk has {free / 1e6:,.0f} MB free", "Nothing is allowed once that is full."


def _keys(core: Core) -> Iterator[_Said]:
    core.authors.current(LOG)
    own = [
        each.name
        for each in core.database.read(tables.agents.all)
        if not each.outside and each.status is Standing.ACTIVE
    ]
    faults: list[_Said] = []
    if not _has_key(core, OPERATOR):
        faults.append(("warning", "the operator's key is not here", "A worker needs none. `apply` and `up` do."))
    if missing := [name for name in own if not _has_key(core, agent_signer(name))]:
        faults.append(("warning", f"the keys of {listed(missing)} are not here", "They cannot act from this machine."))
    exposed = [file.name for file in core.keyring.folder.rglob("*.key") if file.stat().st_mode & stat.S_IRWXO]
    if exposed:
        faults.append(("warning", f"the mode of {listed(exposed)} lets any user in", "Run `chmod o=` on each."))
    yield from faults or [("ok", f"those of the log, the operator and {counted(len(own), 'agent')} are here", "")]


def _has_key(core: Core, signer: str) -> bool:
    try:
        return bool(core.authors.current(signer))
    except PinfoldError:
        return False


def _constitution(core: Core) -> Iterator[_Said]:
    read = core.database.read
    files, tools = read(lambda tx: versions.files_of(tx, None)), [row.record for row in read(tables.tools.all)]
    checked = orders.check(core, *files.sources, tools)
    version = read(tables.swarm.get).constitution_version
    yield "ok", f"version {version} is active, with {counted(len(checked.rule_ids), 'rule')}", ""
    for warning in orders.warnings_about(checked, read(orders.roles_by_agent)):
        yield "warning", warning, ""


def _log(core: Core) -> Iterator[_Said]:
    newest = core.database.read(log.newest_recorded.first)
    size = core.sequencer.catch_up()
    handed_out = newest and Checkpoint.of(Note.parse(newest.note))
    if handed_out and (handed_out.size > size or logged.root(core, handed_out.size) != handed_out.root):
        yield "failed", "it does not continue the last checkpoint that was handed out", "Run `pinfold verify`."
    else:
        yield "ok", f"it has {counted(size, 'receipt')}; `pinfold verify` checks each", ""
    for witness in core.database.read(witnesses.rows.all):
        if witness.error:
            advice = "It has seen another history. Run `pinfold verify`." if witness.forked else "Check that it is up."
            yield "failed" if witness.forked else "warning", f"the witness {witness.name}: {witness.error}", advice


def _binding(core: Core) -> Iterator[_Said]:
    """Whether this process reaches that Temporal is for the next check to say."""
    if place := Binding.of(core.database.read(tables.swarm.get).temporal).place:
        yield "ok", f"the swarm is bound to {place}", ""
    else:
        yield "ok", "the swarm is not bound yet, and will be to the first Temporal that it uses", ""


def _temporal(core: Core) -> Iterator[_Said]:
    if not (connection.configured_cluster() or connection.running_up(core.home)):
        yield (
            "warning",
            "no server is running, so no run or chain moves on",
            "Start `pinfold up`, or set TEMPORAL_ADDRESS.",
        )
        return
    queues = {"enforcement": enforcement_queue(core.id)}
    queues |= {f"the app {app.name}": app.name for app in core.database.read(tables.apps.all)}

    async def look() -> list[str]:
        temporal = await connection.connect_unchecked(core, await connection.existing_server(core))
        await binding.inspect(core, temporal)
        return [what for what, queue in queues.items() if not await _is_polled(temporal, queue)]

    try:
        with connection.reaching_temporal():
            unserved = asyncio.run(asyncio.wait_for(look(), _TEMPORAL_SECONDS))
    except TimeoutError:
        yield "failed", f"it did not answer within {_TEMPORAL_SECONDS}s", "Check the TEMPORAL_ variables or profile."
        return
    if unserved:
        yield "failed", f"no worker serves {listed(unserved)}", "Start `pinfold worker APP`, or `pinfold up APP`."
    else:
        yield "ok", f"workers serve {listed(queues)}", ""


async def _is_polled(temporal: Client, queue: str) -> bool:
    asked = DescribeTaskQueueRequest(
        namespace=temporal.namespace,
        task_queue=TaskQueue(name=queue),
        task_queue_type=TaskQueueType.TASK_QUEUE_TYPE_WORKFLOW,
    )
    pollers = (await temporal.workflow_service.describe_task_queue(asked)).pollers
    # A poll lasts a minute, and Temporal lists a worker for five after its last.
    return any(datetime.now(UTC) - each.last_access_time.ToDatetime(UTC) < 2 * _LATE for each in pollers)


def _backlog(core: Core) -> Iterator[_Said]:
    read, faults = core.database.read, list[_Said]()
    if late := read(lambda tx: tables.late_chains.all(tx, now=tx.now - _LATE)):
        faults.append(
            (
                "warning",
                f"enforcement is over a minute late for {listed({each.agent for each in late})}",
                "It needs a worker.",
            )
        )
    for webhook in read(announcements.webhooks.all):
        if failed := read(lambda tx: announcements.oldest_failure.first(tx, webhook=webhook)):  # noqa: B023 - called at once
            faults.append(("warning", f"the webhook {webhook}: {failed.error}", "See `pinfold webhook list`."))
    mail = read(lambda tx: pressure.mail_for_runs.one(tx, now=tx.now))
    yield from faults or [
        ("ok", f"{counted(read(pressure.open_runs.one), 'run')} under way, and {mail:,} to start", "")
    ]


def _people(core: Core) -> Iterator[_Said]:
    needs = core.database.read(attention.needs)
    for count, what, advice in (
        (needs.approvals, "approval", "pinfold approvals"),
        (needs.unknown_outcomes, "unknown outcome", "pinfold runs"),
        (needs.prompts, "prompt", "pinfold prompts"),
        (needs.quarantines, "quarantine", "pinfold agent list"),
    ):
        if count:
            yield "warning", f"{counted(count, what)} waiting for a person", f"See `{advice}`."
    if held := core.database.read(holds.in_words):
        yield "warning", f"held since a restore: {held}", "See `pinfold held`."
    if not needs.total:
        yield "ok", "nothing waits for a person", ""
