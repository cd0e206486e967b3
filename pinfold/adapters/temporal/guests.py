"""The run in which an agent's calls from one of the user's workflows are made."""

from functools import partial

from temporalio import activity

from pinfold.adapters.temporal.stamps import END_USER_MEMO, Stamp
from pinfold.app.acting import Caller
from pinfold.model.canonical import fingerprint
from pinfold.model.content import Content
from pinfold.model.errors import Invalid
from pinfold.model.guests import guest_execution
from pinfold.model.runs import RunOrigin, RunStart, run_id
from pinfold.store import tables
from pinfold.store.records import RunRow
from pinfold.swarm.core import Core
from pinfold.swarm.direct import Direct
from pinfold.swarm.patience import patiently

_PATIENCE_SECONDS = 5


async def join_run(core: Core, app: str, agent: str, stamp: Stamp) -> tuple[Caller, str]:
    """Starts the run if need be. Also gives the id of the workflow's first such run. Raises `Denied`."""
    info = activity.info()
    if isinstance(stamp.on_behalf_of, bool):
        raise Invalid(f"the workflow's memo {END_USER_MEMO} is not printable text", "Give the end user's id as a str.")

    def origin(*more: str | None) -> RunOrigin:
        execution = guest_execution(stamp.execution, fingerprint(agent, stamp.on_behalf_of, *more)[:32])
        fields = {"workflow_id": info.workflow_id, "execution": execution, "on_behalf_of": stamp.on_behalf_of}
        return RunOrigin.checked("the workflow's run", **fields)

    run = first = await _find_or_start(core, app, agent, origin())
    if first.finished_at:  # The workflow was reset after it had ended.
        run = await _find_or_start(core, app, agent, origin(info.workflow_run_id))
    return Caller(agent=agent, run=run.id, on_behalf_of=run.on_behalf_of), first.id


async def _find_or_start(core: Core, app: str, agent: str, origin: RunOrigin) -> RunRow:
    run = run_id(origin.execution)
    find = partial(patiently, partial(core.database.read, partial(tables.runs.find, id=run)), _PATIENCE_SECONDS)
    while (found := await find()) is None:
        content = Content.of(origin.model_dump(exclude_none=True), "the run's origin")
        direct = Direct.of(core, Caller(agent=agent, run=run), run)
        try:
            # A new request each time, so that a refusal in quarantine does not outlast it.
            (await direct.submit(RunStart, content, app=app, origin_digest=content.digest)).or_raise()
        except Invalid:
            if await find() is None:  # Or else another of the workflow's activities was first.
                raise
    return found
