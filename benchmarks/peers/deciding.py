"""The peers' side, run by their own Python. For each line `PEER COUNT` it answers with milliseconds a call."""

import os
import sys
import time
from collections.abc import Callable
from pathlib import Path

from agentmesh.governance.audit import AuditLog
from agentmesh.governance.audit_backends import FileAuditSink
from agentmesh.governance.policy import PolicyEngine
from tenuo import HolderIdentity, Range, Runtime, SigningKey, Warrant, guard
from tenuo.receipts import FileReceiptSink

POLICY = """
apiVersion: governance.toolkit/v1
name: shop
agents: ["*"]
default_action: allow
rules:
""" + "".join(f"  - {{name: over-{n}, condition: 'args.amount > {n}000', action: deny}}\n" for n in range(1, 5))


def tenuo(folder: Path) -> Callable[[int], None]:
    issuer, holder = SigningKey.generate(), HolderIdentity.generate()
    terms = Warrant.mint_builder().capability("pay", amount=Range(min=0, max=1000))
    warrant = terms.holder(holder.public_key).ttl(3600).mint(issuer)
    sink = FileReceiptSink(folder / "tenuo.jsonl")

    @guard(tool="pay")
    def pay(amount: int) -> None:
        pass

    def calls(count: int) -> None:
        for _ in range(count):
            with runtime.session_scope(session):
                pay(amount=5)
            (receipt,) = runtime.drain_receipts()
            sink.handle(receipt)
            runtime.acknowledge_receipts(1)

    runtime = Runtime(holder, trusted_roots=[issuer.public_key], receipts="collect")
    session = runtime.session_from_wire(warrant)
    return calls


def toolkit(folder: Path) -> Callable[[int], None]:
    engine, log = PolicyEngine(), AuditLog(sink=FileAuditSink(folder / "toolkit.jsonl", os.urandom(32)))
    engine.load_yaml(POLICY)
    assert not engine.evaluate("did:mesh:clerk", {"args": {"amount": 5000}}).allowed

    def calls(count: int) -> None:
        for _ in range(count):
            decision = engine.evaluate("did:mesh:clerk", {"args": {"amount": 5}})
            assert decision.allowed
            log.log("tool_invocation", "did:mesh:clerk", "pay", data={"amount": 5}, policy_decision=decision.action)

    return calls


def main(folder: Path) -> None:
    # Tenuo prints a line for each call, which is thrown away.
    answers, sys.stdout = sys.stdout, Path(os.devnull).open("w")  # noqa: SIM115
    peers = {"tenuo": tenuo(folder), "toolkit": toolkit(folder)}
    for line in sys.stdin:
        name, count = line.split()
        start = time.perf_counter()
        peers[name](int(count))
        print((time.perf_counter() - start) * 1000 / int(count), file=answers, flush=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
