"""Prometheus metrics and health routes. They hold counts alone, and need no login."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import asynccontextmanager
from typing import get_args

from prometheus_client import CONTENT_TYPE_LATEST, CollectorRegistry, Histogram, ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from pinfold.gate.observing import Observation
from pinfold.model.errors import PinfoldError
from pinfold.model.receipt import Outcome
from pinfold.store import log, pressure, tallies
from pinfold.store.transaction import Transaction
from pinfold.swarm import attention
from pinfold.swarm.core import Core
from pinfold.web.server import Address, listening

Probe = Callable[[], Awaitable[object]]
_BUCKETS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1, 5, 30)
_PROBE_SECONDS = 3


@asynccontextmanager
async def monitor_at(address: Address, core: Core, temporal: Probe | None = None) -> AsyncIterator[str]:
    registry = CollectorRegistry()
    ProcessCollector(registry=registry)
    registry.register(_Store(core))
    about = "How long this process's gate took over a request, up to its commit."
    seconds = Histogram("pinfold_gate_seconds", about, ["request", "outcome"], registry=registry, buckets=_BUCKETS)
    probes: dict[str, Probe] = {
        "store": lambda: core.database.aread(log.size),
        **({"temporal": temporal} if temporal else {}),
    }

    def observe(seen: Observation) -> None:
        seconds.labels(seen.kind, seen.outcome).observe(seen.seconds)

    def metrics(request: Request) -> Response:
        return Response(generate_latest(registry), media_type=CONTENT_TYPE_LATEST)

    async def alive(request: Request) -> Response:
        return JSONResponse({"alive": True})

    async def ready(request: Request) -> Response:
        found = dict(zip(probes, await asyncio.gather(*map(_answers, probes.values())), strict=True))
        return JSONResponse(found, 200 if all(found.values()) else 503)

    app = Starlette(routes=[Route("/metrics", metrics), Route("/healthz", alive), Route("/readyz", ready)])
    core.observers.append(observe)
    try:
        async with listening(app, address) as url:
            yield url
    finally:
        core.observers.remove(observe)


async def _answers(probe: Probe) -> bool:
    try:
        return await asyncio.wait_for(probe(), _PROBE_SECONDS) is not False
    except Exception:
        return False


class _Store(Collector):
    """These are of the whole swarm, so every process reports the same."""

    def __init__(self, core: Core) -> None:
        self._core = core

    def collect(self) -> Iterator[Metric]:
        try:
            found = self._core.database.read(lambda tx: list(_of_swarm(tx)))
        except PinfoldError:
            found = []
        yield GaugeMetricFamily("pinfold_store_up", "Whether the store answered.", bool(found))
        yield from found


def _of_swarm(tx: Transaction) -> Iterator[Metric]:
    counts = {each.name: each.count for each in tallies.rows.all(tx, series=tallies.EVER)}
    decisions = CounterMetricFamily("pinfold_decisions", "The swarm's decisions.", labels=["outcome"])
    for outcome in get_args(Outcome):
        decisions.add_metric([outcome], counts.get(outcome, 0))
    yield decisions
    inbox = {
        "runs": pressure.mail_for_runs.one(tx, now=tx.now),
        "outsiders": pressure.mail_for_outsiders.one(tx, now=tx.now),
    }
    yield _gauges("pinfold_inbox_backlog", "Mail that has yet to start its run, or to be acknowledged.", "for", inbox)
    yield _gauges("pinfold_waiting", "What needs a person.", "what", vars(attention.needs(tx)))
    for name, about, count in (
        ("log_size", "Receipts in the log.", log.size(tx)),
        ("log_backlog", "Receipts that have no position yet.", pressure.receipts_not_in_log.one(tx)),
        ("wakeup_backlog", "Starts and signals that Temporal has yet to be told of.", pressure.wakeups.one(tx)),
        ("webhook_backlog", "Announcements that a webhook has yet to take.", pressure.webhooks.one(tx)),
        ("open_runs", "Runs under way.", pressure.open_runs.one(tx)),
    ):
        yield GaugeMetricFamily(f"pinfold_{name}", about, count)


def _gauges(name: str, about: str, label: str, counts: dict[str, int]) -> Metric:
    family = GaugeMetricFamily(name, about, labels=[label])
    for value, count in counts.items():
        family.add_metric([value], count)
    return family
