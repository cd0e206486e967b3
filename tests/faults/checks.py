"""The guarantees. Each check gives what breaks it, from what callers were told, what tools did, and the log."""

from collections import Counter, defaultdict

import pinfold
from pinfold.store import tables
from pinfold.swarm.swarm import core_of

BUDGET = 100
_STOPS = ("enforcement.quarantine", "enforcement.evict", "agent.operator_revoke")
_PASSES = ("tool.call", "envelope.send", "run.start")
_WHOLE_CHAIN = [f"enforcement.{stage}" for stage in ("detect", "coach", "quarantine", "evict")]


class Aftermath:
    def __init__(self, site, traffic):
        self.swarm, self.traffic, self.effects = site.swarm, traffic, site.effects()
        self.ran_while_held = site.ran_while_held
        self.receipts = list(self.swarm.receipts())
        self.mail = self.swarm.inbox("bookkeeper", 10**6)
        self.runs = {run.id: run for run in self.swarm.runs(10**6)}

    def count(self, kind, field):
        found = (each for each in self.receipts if each.kind == kind)
        return Counter(each.run if field == "run" else each.evidence.get(field) for each in found)

    def acknowledged_once(self):
        payloads = Counter(message.payload for message in self.mail)
        sent, delivered = (self.count(kind, "envelope") for kind in ("envelope.send", "envelope.deliver"))
        for payload, ids in self.traffic.sends.items():
            if len(ids) != 1 or payloads[payload] != 1 or any(sent[id] != 1 or delivered[id] != 1 for id in ids):
                yield f"{payload} was acknowledged as {sorted(ids)}, and is in the inbox {payloads[payload]} times"
        for order in (each["order"] for each in self.effects if each["tool"] == "notify"):
            if payloads[order] != 1:
                yield f"a tool's send of {order} was acknowledged, and is in the inbox {payloads[order]} times"
        started, finished, retried = (self.count(kind, "run") for kind in ("run.start", "run.finish", "run.retry"))
        for run in self.traffic.runs:
            if (started[run], finished[run]) != (1, 1 + retried[run]) or self.runs[run].status != "completed":
                yield f"the run {run} started {started[run]} times and ended {finished[run]}: {self.runs.get(run)}"

    def effects_have_receipts(self):
        # An outcome that comes after its call was given up on is a correction, and marked as one.
        results = (each.evidence for each in self.receipts if each.kind == "tool.result")
        ended = Counter(each["call"] for each in results if "correction" not in each)
        allowed = self.count("tool.call", "call")
        for effect in self.effects:
            if allowed[effect["call"]] != 1 or ended[effect["call"]] != 1:
                yield f"{effect} was allowed {allowed[effect['call']]} times, and has {ended[effect['call']]} results"
        sent = self.count("envelope.send", "envelope")
        yield from (f"{message.id} has {sent[message.id]} receipts" for message in self.mail if sent[message.id] != 1)

    def one_run_per_delivery(self):
        started = self.count("run.start", "envelope")
        yield from (f"{each.id} started {started[each.id]} runs" for each in self.mail if started[each.id] != 1)
        booking = (run for run in self.runs.values() if run.agent == "bookkeeper")
        yield from (f"it did not complete: {run}" for run in booking if run.status != "completed")

    def no_tool_ran_twice(self):
        done = Counter((each["tool"], each["order"]) for each in self.effects if each["tool"] != "stock")
        yield from (f"{tool} ran {times} times for {order}" for (tool, order), times in done.items() if times > 1)

    def changed_code_repeated_nothing(self):
        own = [each["order"] for each in self.effects if each["agent"] == "plain-clerk"]
        paid, told = (
            Counter(own),
            Counter(each.payload.split()[0] for each in self.mail if each.sender == "plain-clerk"),
        )
        yield from (f"{order} was paid {times} times" for order, times in paid.items() if times > 1)
        yield from (f"{order} was reported {told[order]} times" for order in paid | told if told[order] != 1)

    def restored_work_was_held(self):
        yield from (f"{effect} came before the operator's word" for effect in self.ran_while_held)

    def chains_ended(self):
        stages = defaultdict(list)
        for receipt in self.receipts:
            if receipt.kind.startswith("enforcement."):
                stages[receipt.evidence["chain"]].append(receipt.kind)
        yield from (f"the chain {chain} went {kinds}" for chain, kinds in stages.items() if kinds != _WHOLE_CHAIN)

    def nothing_passed_once_stopped(self):
        yield from (f"{name} sent mail after it was known to be stopped" for name in self.traffic.passed_once_stopped)
        stopped = set()
        for receipt in self.receipts:
            if receipt.kind in _STOPS:
                stopped.add(receipt.agent)
            elif receipt.kind in _PASSES and receipt.agent in stopped:
                yield f"{receipt.agent} has a {receipt.kind} receipt after it was stopped"

    def no_budget_overspent(self):
        spent = Counter()
        for effect in self.effects:
            spent[effect["for"]] += effect["amount"]
        yield from (f"{customer} was paid {amount}" for customer, amount in spent.items() if amount > BUDGET)

    def log_verifies(self):
        try:
            size, stored = self.swarm.verify().size, len(core_of(self.swarm).database.read(tables.receipts.all))
            if size != stored:
                yield f"the log has {size} of {stored} receipts"
        except pinfold.Invalid as error:
            yield str(error)

    def log_extends_checkpoints(self):
        kept = self.traffic.vendor.kept()
        yield from kept.faults
        try:
            self.swarm.verify(checkpoints=[*{*self.traffic.checkpoints, kept.checkpoint} - {None}])
        except pinfold.Invalid as error:
            yield str(error)

    def tally(self):
        """How much there was to check."""
        return {
            "receipts": len(self.receipts),
            "runs": Counter(run.agent.partition("-")[0] for run in self.runs.values()),
            "sends acknowledged": len(self.traffic.sends),
            "effects": len(self.effects),
            "unknown outcomes": self.count("tool.result", "status")["outcome_unknown"],
            "over budget": self.count("constitution.evaluate.deny", "deny_reason")["budget_exceeded"],
            "retries": self.traffic.retried,
            "chains": len(self.count("enforcement.detect", "chain")),
            "agents stopped": len(self.traffic.stopped),
            "checkpoints": len(set(self.traffic.checkpoints)),
        }
