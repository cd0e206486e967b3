"""Has a run go on from the step at which it failed. The gate opens it again, and a worker gives it a new workflow."""

from temporalio.client import Client as TemporalClient

from pinfold.activities.binding import confirm
from pinfold.client.connection import reaching_temporal
from pinfold.gate.retrying import check_retriable
from pinfold.migrations.format_1.workflows import carry_over_ended_run
from pinfold.model.errors import Invalid
from pinfold.model.runs import RunRetry
from pinfold.store.records import RunRow
from pinfold.store.stalls import on_thread
from pinfold.swarm import orders
from pinfold.swarm.core import Core


async def retry(
    core: Core, temporal: TemporalClient, run: RunRow, *, rerun_tool: bool, use_recorded: bool, skip_recorded: bool
) -> None:
    """Durable on return, whether or not a worker is up."""
    if use_recorded and skip_recorded:
        raise Invalid("a recorded step cannot be both used and skipped", "Give one of the two options.")
    check_retriable(run)
    await confirm(core, temporal)
    with reaching_temporal():
        await carry_over_ended_run(core, temporal, run)
    recorded = "use" if use_recorded else "skip" if skip_recorded else None
    fields = {"retried": run.id, "rerun_tool": rerun_tool or None, "recorded": recorded}
    await on_thread(lambda: core.gate.submit(orders.order(core, RunRetry, **fields)))
