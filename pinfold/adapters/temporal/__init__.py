"""A user's own Temporal activities, as the tools of an agent. `pinfold.WorkerPlugin` puts them behind the gate."""

from pinfold.adapters import internals

with internals.checked(internals.TEMPORAL):
    from pinfold.adapters.temporal.adapter import TemporalAdapter

__all__: list[str] = []

ADAPTER = TemporalAdapter
