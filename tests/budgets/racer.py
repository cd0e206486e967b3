"""A process that sends in races. For each line of input it gets ready, waits for another, and prints its verdicts."""

import json
import sys
from concurrent.futures import ThreadPoolExecutor

from pinfold.model.envelope import Draft, Recipient
from pinfold.model.settings import Settings
from pinfold.swarm.core import Core

core = Core.open(Settings.load(home=sys.argv[1], database_url=sys.argv[2]))


def send(sender):
    agent, capability = sender
    draft = Draft(recipient=Recipient.for_agent("bob"), payload="hello", capability=capability)
    denial = core.actor(agent).send(draft, None, None).denial
    return denial.deny_reason.value if denial else "allow"


with ThreadPoolExecutor(5) as threads:
    for line in sys.stdin:
        print("ready", flush=True)
        sys.stdin.readline()
        print(json.dumps(list(threads.map(send, json.loads(line)))), flush=True)
