"""Four processes that each make 50 sends at once. For each line of senders on the input, prints all their verdicts."""

import json
import multiprocessing
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from pinfold.model.envelope import Draft, Recipient
from pinfold.model.settings import Settings
from pinfold.swarm.core import Core

PROCESSES, SENDS = 4, 50
# Forked, so that Pinfold is imported once. Each opens the store for itself.
forking = multiprocessing.get_context("fork")
starting_line = forking.Barrier(PROCESSES)


def send(core, sender):
    agent, capability = sender
    draft = Draft(recipient=Recipient.for_agent("bob"), payload="hello", capability=capability)
    denial = core.actor(agent).send(draft, None, None).denial
    return denial.deny_reason.value if denial else "allow"


def race(senders):
    core = Core.open(Settings.load(home=sys.argv[1], database_url=sys.argv[2]))
    starting_line.wait(120)
    with ThreadPoolExecutor(5) as threads:
        return list(threads.map(partial(send, core), (senders[n % len(senders)] for n in range(SENDS))))


with forking.Pool(PROCESSES) as pool:
    for line in sys.stdin:
        print(json.dumps(pool.map(race, [json.loads(line)] * PROCESSES, chunksize=1)), flush=True)
