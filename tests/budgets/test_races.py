import json
import subprocess
import sys
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from pinfold.gate.ledger import Ledger
from tests.budgets.support import CALLS, EXCEEDED, pay, spent
from tests.gate.rig import CALLING, forbid, on_postgresql, reason, together, wait_until, waiting_for_locks

pytestmark = on_postgresql
AGENTS = ("alice", "bob", "carol")


def race(racers, senders):
    print(json.dumps(senders), file=racers.stdin, flush=True)
    return Counter(why for process in json.loads(racers.stdout.readline()) for why in process)


def test_of_200_requests_from_four_processes_exactly_100_pass(rig):
    command = [sys.executable, Path(__file__).with_name("racer.py"), rig.folder / "home", rig.url]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as racers:
        rig.budget(mail="count: sends, per: swarm, window: 1d, limit: 100")
        assert race(racers, [(agent, None) for agent in AGENTS]) == {"allow": 100, EXCEEDED: 100}
        assert len(rig.receipts("envelope.send")) == 100

        rig.budget()
        root = rig.issue("bob", uses=100, delegable=True)
        held = [("bob", root), *((name, rig.narrow(root, "bob", name).id) for name in ("alice", "carol"))]
        assert race(racers, held) == {"allow": 100, "capability_spent": 100}
        assert len(rig.receipts("envelope.send")) == 200


@contextmanager
def paused(monkeypatch, request):
    """Stops a request just before it commits, with every lock that it took."""
    reached, go_on, close = threading.Event(), threading.Event(), Ledger.close

    def pause(ledger):
        monkeypatch.setattr(Ledger, "close", close)
        reached.set()
        go_on.wait()
        close(ledger)

    monkeypatch.setattr(Ledger, "close", pause)
    with ThreadPoolExecutor(2) as threads:
        first = threads.submit(request)
        wait_until(reached.is_set)
        try:
            yield threads
        finally:
            go_on.set()
    assert first.result() == "allow"


def test_only_requests_that_share_a_counter_wait(rig, monkeypatch):
    rig.budget(calls="count: calls, per: end_user, limit: 1", mail="count: sends, per: swarm")
    first_run, second_run, first_too = (
        rig.run_for("customer-1"),
        rig.run_for("customer-2", "bob"),
        rig.run_for("customer-1", "carol"),
    )
    with paused(monkeypatch, partial(pay, rig, run=first_run)) as threads:
        assert threads.submit(pay, rig, agent="bob", run=second_run).result(60) == "allow"
        sharing = threads.submit(pay, rig, agent="carol", run=first_too)
        wait_until(lambda: waiting_for_locks(rig.url) == 1)
    assert sharing.result() == EXCEEDED


def test_a_rule_waits_for_a_counter_that_it_only_reads(rig, monkeypatch):
    both = 'in [Yutha::Action::"SendEnvelope", Yutha::Action::"CallTool"]'
    rule = forbid("one-in-all", "context.budgets.mail + context.budgets.calls > 1", both)
    rig.budget(rule, calls="count: calls, per: swarm", mail="count: sends, per: swarm")
    with paused(monkeypatch, partial(pay, rig)) as threads:
        send = threads.submit(rig.send, "bob", "bob")
        wait_until(lambda: waiting_for_locks(rig.url) == 1)
    assert reason(send.result()) == "forbid_rule_matched"


def test_counters_and_delegations_in_every_order_do_not_deadlock(rig):
    rule = forbid("cap", "context.budgets.all > 30", CALLS)
    rig.budget(rule, paid="sum: amount, tools: pay, per: swarm", all="count: calls, per: end_user")
    held = {
        name: rig.narrow(rig.issue(giver, CALLING, uses=99, delegable=True), giver, name, CALLING).id
        for name, giver in zip(AGENTS, ("bob", "carol", "alice"), strict=True)
    }

    def spend(agent):
        return [pay(rig, 1, agent=agent, capability=held[agent]) for _ in range(6)]

    results = together(*(partial(spend, agent) for agent in AGENTS * 2))
    assert Counter(why for result in results for why in result) == {"allow": 30, "forbid_rule_matched": 6}
    assert spent(rig, "paid") == {"swarm": "30"}
