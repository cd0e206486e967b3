"""python -m tests.faults: mixed traffic under faults, and then the guarantees. Exits 1 if one is broken.

The seed fixes which faults come in what order. Where each lands is up to the machine.
"""

import argparse
import asyncio
import json
import logging
import os
import random
import shutil
import subprocess
import sys
import tempfile
from collections import Counter
from contextlib import suppress
from pathlib import Path

from temporalio.runtime import LogForwardingConfig, LoggingConfig, Runtime, TelemetryConfig

import pinfold
from pinfold.store import pressure, tables
from pinfold.swarm.swarm import core_of
from tests import forking
from tests.faults import faults
from tests.faults.checks import Aftermath
from tests.faults.sabotage import SABOTAGE
from tests.faults.site import Site, cancelled
from tests.faults.traffic import Traffic
from tests.provider import failing, serving

STORES = ("postgresql", "sqlite")
LEAST_ORDERS = 6


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.faults", description=__doc__)
    parser.add_argument("--store", choices=STORES, help="otherwise one after the other")
    parser.add_argument("--faults", type=int, default=200, metavar="N")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--without", nargs="+", default=[], metavar="FAULT", help="leave out these kinds of fault")
    parser.add_argument("--sabotage", nargs="+", choices=SABOTAGE, default=[], help="break these guarantees")
    parser.add_argument("--prove", action="store_true", help="break each guarantee in turn, and see its check fail")
    parser.add_argument("--patience", type=float, default=180, metavar="SECONDS", help="for the site to recover")
    options = parser.parse_args()
    if options.prove:
        return int(not all([_is_caught(name) for name in SABOTAGE]))  # noqa: C419 - each is run
    if options.store is None:
        return max(subprocess.call([*_COMMAND, *sys.argv[1:], "--store", store]) for store in STORES)
    folder = Path(tempfile.mkdtemp(prefix="pinfold-faults-"))
    folder.chmod(0o755)  # For PostgreSQL's own user.
    found = _run(folder, options)
    print(json.dumps(found, indent=1))
    if any(found["broken"].values()) or found["crashes"]:
        print(f"The logs are in {folder}", file=sys.stderr)
        return 1
    shutil.rmtree(folder)
    return 0


_COMMAND = [sys.executable, "-m", "tests.faults"]


def _is_caught(name):
    arguments = ["--store", "sqlite", "--faults", "2", "--patience", "25", "--sabotage", name]
    done = subprocess.run([*_COMMAND, *arguments], capture_output=True, text=True)
    assert done.stdout, done.stderr
    found = json.loads(done.stdout)
    # After a stall, work that is still under way would break some checks without any sabotage.
    assert sum(found["faults"].values()) == 2, found["crashes"]
    broken = found["broken"]
    print(f"{name}: {f'caught, as in: {broken[name][0]}' if broken[name] else 'NOT CAUGHT'}", flush=True)
    return bool(broken[name])


def _run(folder, options):
    with serving() as provider:
        for name in [name for name in os.environ if name.startswith(("PINFOLD_", "TEMPORAL_", "OPENAI_"))]:
            del os.environ[name]
        os.environ |= {
            **provider.environment,
            "TEMPORAL_CONFIG_FILE": os.devnull,
            "CREWAI_DISABLE_TELEMETRY": "true",
            "CREWAI_STORAGE_DIR": str(folder / "crewai"),
            "FAULTS_EFFECTS": str(folder / "effects"),
            "FAULTS_SUSPECTS": str(2 * options.faults + 60),
            "FAULTS_SABOTAGE": " ".join(options.sabotage),
        }
        (folder / "effects").touch()
        logging.basicConfig(filename=folder / "callers.log")
        # Temporal's core would write its warnings among the findings.
        to_the_log = LoggingConfig(
            LoggingConfig.default.filter, LogForwardingConfig(logging.getLogger("temporalio.core"))
        )
        Runtime.set_default(Runtime(telemetry=TelemetryConfig(logging=to_the_log)))
        forking.preload("crewai", "langchain.agents", "langchain_openai")
        from tests.faults import app

        site = Site(folder, options.store)

        def script(request):
            if site.refuses_next_model_call and request.results:
                site.refuses_next_model_call = False
                return failing(401)
            return app.script(request)

        provider.script = script
        return asyncio.run(_under_faults(site, app, options))


async def _under_faults(site, app, options):
    struck, errors = Counter(), []
    async with site:
        await site.start(app.app)
        traffic = Traffic(site, random.Random(options.seed), app.CLERKS, app.SUSPECTS)
        callers = await traffic.start()
        operator = asyncio.create_task(traffic.retry_runs())
        site.push_async_callback(cancelled, operator, *callers)
        trial = asyncio.create_task(_try(site, traffic, callers, options, struck))
        site.push_async_callback(cancelled, trial)
        await asyncio.wait([trial, site.reviving], return_when=asyncio.FIRST_COMPLETED)
        if site.reviving.done():
            site.reviving.result()  # With a server down for good, there is nothing to check.
        if not trial.result():  # The checks say more of what never ended.
            errors.append(f"the site had not recovered {options.patience:g} s after fault {struck.total()}")
        errors += [repr(each.exception()) for each in (operator, *callers) if each.done() and each.exception()]
        return await asyncio.to_thread(_findings, site, traffic, struck, errors)


async def _try(site, traffic, callers, options, struck):
    """Returns whether the site recovered from every fault."""
    with suppress(TimeoutError):
        await _strike(site, options, struck)
        async with asyncio.timeout(options.patience):
            await _wind_down(site, traffic, callers)
        return True
    return False


async def _strike(site, options, struck):
    chance = random.Random(options.seed)
    kinds = [getattr(faults, SABOTAGE[name][1]) for name in options.sabotage] or faults.possible(site)
    kinds, coming = [each for each in dict.fromkeys(kinds) if each.__name__ not in options.without], []
    while struck.total() < options.faults:
        # In rounds, so that even a short run has every kind.
        coming = coming or chance.sample(kinds, len(kinds))
        async with asyncio.timeout(options.patience):
            await _until_work_is_done(site)
        await asyncio.sleep(chance.uniform(0, 1))
        fault = coming.pop()
        async with asyncio.timeout(options.patience):
            outcome = await fault(site, random.Random(chance.random()))
        if outcome != "missed" or options.sabotage:
            struck[fault.__name__] += 1
            print(f"{struck.total()} {fault.__name__}", file=sys.stderr, flush=True)


async def _until_work_is_done(site):
    """So that each fault strikes a site that has got going again."""
    wanted = len(site.effects()) + 3
    while len(site.effects()) < wanted:
        await asyncio.sleep(0.1)


async def _wind_down(site, traffic, callers):
    while len(traffic.runs) < LEAST_ORDERS or len(traffic.stopped) < 2:
        await asyncio.sleep(0.1)
    traffic.is_over = True
    await asyncio.wait(callers)
    while await site.until_answered(lambda: asyncio.to_thread(_is_busy, site, traffic)):
        await asyncio.sleep(0.2)
    with suppress(pinfold.PinfoldError):
        await traffic.vendor.sync()


def _is_busy(site, traffic):
    def waits(tx):
        unstarted = (run for run in traffic.runs if not tables.runs.find(tx, id=run))
        mail = pressure.mail_for_runs.one(tx, now=tx.now)
        return mail or tables.open_runs.all(tx) or tables.open_chains.all(tx) or any(unstarted)

    # In this order, and twice, since a run may end or be opened again between the two.
    read = core_of(site.swarm).database.read
    return read(waits) or traffic.runs_to_retry() or read(waits)


def _findings(site, traffic, struck, errors):
    aftermath = Aftermath(site, traffic)
    return {
        "store": site.store,
        "faults": struck,
        "stopped by themselves": site.revived,
        "checked": aftermath.tally(),
        "broken": {name: list(getattr(aftermath, name)())[:5] for name in SABOTAGE},
        "crashes": [*errors, *(said for each in (site, *site.workers, site.gateway) for said in each.crashes)],
    }


if __name__ == "__main__":
    sys.exit(main())
