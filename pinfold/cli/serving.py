"""The work of `pinfold up` and `pinfold worker`."""

from contextlib import AbstractAsyncContextManager

from pinfold.app.app import App
from pinfold.cli.hosting import apply_first, until_stopped
from pinfold.cli.output import Output
from pinfold.client import connection
from pinfold.model.errors import Invalid
from pinfold.swarm.swarm import Swarm
from pinfold.worker.loading import load_app
from pinfold.worker.ports import why_unusable
from pinfold.worker.up import Running, start

USUAL_PORT = 7233


def up(out: Output, reference: str | None, port: int | None) -> None:
    with Swarm.open() as swarm, out.running_users_code():
        app, cluster = load_app(reference), connection.configured_cluster()
        other = None if cluster else connection.running_up(swarm.home)
        # Before applying, so that a refusal has changed nothing.
        if other and (app is None or app.name == other.app):
            raise _already_up(other.address)
        if port and (cluster or other):
            out.warn("--port has no effect, since this uses a Temporal server that runs elsewhere.")
        apply_first(out, swarm, app)
        starting = start(swarm, app.catalog() if app else None, "up", port=port or usual_port(), notify=out.note)
        until_stopped(out, _serve(out, app, starting))


def worker(out: Output, reference: str | None) -> None:
    with Swarm.open() as swarm, out.running_users_code():
        app = load_app(reference)
        until_stopped(out, _serve(out, app, start(swarm, app.catalog() if app else None, "worker")))


def usual_port() -> int | None:
    """Where Temporal's own tools look first, unless it is taken."""
    return None if why_unusable(USUAL_PORT) else USUAL_PORT


async def _serve(out: Output, app: App | None, starting: AbstractAsyncContextManager[Running]) -> None:
    async with starting as running:
        if not running.has_worker:
            raise _already_up(running.address)
        ui_url, home = running.client.ui_url, running.client.swarm.home
        served = f"the app {app.name} and enforcement" if app else "enforcement, with no app"
        out.result(
            {"address": running.address, "ui_url": ui_url, "app": app.name if app else None, "home": str(home)},
            f"Temporal  {running.address}",
            *([f"UI        {ui_url}"] if ui_url else []),
            f"Swarm     {home}",
            f"Pinfold is ready, and runs {served}. Ctrl-C stops it.",
        )
        await running.forever()


def _already_up(address: str) -> Invalid:
    # Scripts wait for "ready", so no other line that `up` prints may say "already".
    return Invalid(
        f"another `pinfold up` is running and does all this work, with Temporal at {address}",
        "Stop it to load new code. `pinfold apply` changes the rules while it runs.",
    )
