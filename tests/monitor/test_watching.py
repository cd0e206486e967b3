"""Metrics, health routes, spans, JSON logs and `pinfold doctor`."""

import json
import signal
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import httpx
import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from prometheus_client.parser import text_string_to_metric_families

import pinfold
from pinfold.store import log, tallies
from pinfold.swarm import sequencer
from pinfold.web.monitor import monitor_at
from pinfold.web.server import Address
from tests.gate.rig import on_sqlite, together


def samples(response):
    families = text_string_to_metric_families(response.text)
    return {(each.name, *sorted(each.labels.values())): each.value for family in families for each in family.samples}


@pytest.fixture
def collector():
    """An OTLP endpoint on loopback, which keeps the `spans` that it is sent."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            sent = ExportTraceServiceRequest.FromString(self.rfile.read(int(self.headers["content-length"])))
            server.spans += [span for each in sent.resource_spans for scope in each.scope_spans for span in scope.spans]
            self.send_response(200)
            self.end_headers()

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.spans, server.url = [], f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


async def test_metrics_count_decisions_latency_and_what_waits(rig, monkeypatch):
    monkeypatch.setattr(sequencer, "DELAY_SECONDS", 3600)
    rig.reopen()
    async with monitor_at(Address(), rig.core) as url, httpx.AsyncClient(base_url=url) as http:
        rig.send()
        rig.send(to="carol")
        rig.quarantine()
        behind = samples(await http.get("/metrics"))
        rig.core.sequencer.catch_up()
        found = samples(await http.get("/metrics"))

    assert (behind["pinfold_log_backlog",], found["pinfold_log_backlog",]) == (9, 0)
    assert [found["pinfold_decisions_total", each] for each in ("allow", "deny", "pending")] == [2, 1, 0]
    assert (
        found["pinfold_gate_seconds_count", "allow", "envelope"],
        found["pinfold_gate_seconds_count", "deny", "envelope"],
    ) == (2, 1)
    assert (found["pinfold_inbox_backlog", "runs"], found["pinfold_waiting", "quarantines"]) == (1, 1)
    assert rig.core.observers == []


@on_sqlite
async def test_a_process_whose_store_is_down_is_alive_and_not_ready(rig):
    async with monitor_at(Address(), rig.core) as url, httpx.AsyncClient(base_url=url) as http:
        assert (await http.get("/readyz")).json() == {"store": True}
        rig.core.database.close()
        (rig.core.home / "store.db").write_bytes(b"no database" * 1000)

        assert [(await http.get(route)).status_code for route in ("/healthz", "/readyz")] == [200, 503]
        assert samples(await http.get("/metrics"))["pinfold_store_up",] == 0


@on_sqlite
def test_an_observer_that_fails_costs_no_verdict_and_errors_are_observed_too(rig, caplog):
    seen = []
    rig.core.observers += [lambda _: 1 / 0, seen.append]

    assert rig.send().allowed
    with pytest.raises(pinfold.Invalid):
        rig.send(in_reply_to="0" * 64)

    assert [each.outcome for each in seen] == ["allow", "error"]
    assert "observer" in caplog.text


def test_tallies_count_each_decision_once_whoever_sequences(rig, monkeypatch):
    monkeypatch.setattr(sequencer, "BATCH", 4)
    others = [rig.another() for _ in range(2)]
    for minute in range(3):
        for _ in range(minute + 1):
            rig.send()
        rig.wait("1m")
    rig.offend()
    together(*(each.sequencer.catch_up for each in [rig.core, *others]))
    for each in others:
        each.database.close()

    def counts(series, **only):
        return [(each.name, each.count) for each in rig.read(lambda tx: tallies.rows.all(tx, series=series, **only))]

    assert counts("minute") == [("allow", 1), ("allow", 2), ("allow", 3), ("deny", 1)]
    assert counts("hour") == counts("ever") == [("allow", 6), ("deny", 1)]
    assert counts("rule", bucket=1) == [("line-3", 6), ("no-leaks", 1)]


def test_up_reports_through_metrics_spans_json_logs_and_doctor(cli, up, collector):
    cli("init")
    env = {"PINFOLD_LOG_FORMAT": "JSON", "PINFOLD_TRACING": "true", "OTEL_EXPORTER_OTLP_ENDPOINT": collector.url}
    process = up("--monitor-port", 0, env=env)
    monitor = process.ready()["monitor_url"]
    run = cli("run", "assistant", "my password is plum", "--json", code=3).json["id"]
    (denial,) = cli("receipts", "--kind", "constitution.evaluate.deny", "--json").objects

    assert httpx.get(f"{monitor}/readyz").json() == {"store": True, "temporal": True}
    assert samples(httpx.get(f"{monitor}/metrics"))["pinfold_gate_seconds_count", "deny", "tool_call"] == 1
    assert {each["status"] for each in cli("doctor", "--json").objects} == {"ok"}
    result = process.stop(signal.SIGTERM)

    (logged,) = [line for line in map(json.loads, result.err.splitlines()) if line.get("outcome") == "deny"]
    assert (logged["receipt_ids"], logged["rule_ids"], logged["run"]) == (
        [denial["id"]],
        ["no-passwords-in-notes"],
        run,
    )
    spans = {span.name: span for span in collector.spans if span.trace_id.hex() == run}
    assert list(spans) == ["pinfold.run_start", "pinfold.tool_call", "pinfold.run_finish"]
    attributes = {each.key: each.value for each in spans["pinfold.tool_call"].attributes}
    assert [each.string_value for each in attributes["pinfold.receipt_ids"].array_value.values] == [denial["id"]]
    assert "plum" not in result.err + str(collector.spans)


def test_doctor_names_each_fault_and_what_to_do(cli, project):
    def findings(code):
        found = cli("doctor", "--json", code=code).objects
        return {each["check"]: (each["status"], each["message"]) for each in found if each["status"] != "ok"}

    cli("init")
    assert findings(1)["constitution"] == ("failed", "no constitution has been activated")
    cli("apply")
    assert list(findings(0)) == ["temporal"]

    cli("checkpoint")
    with pinfold.Swarm.open() as swarm:
        swarm._core.database.write(lambda tx: log.leaves.update(tx, {"position": 2}, hashes=bytes(32)))
    (key,) = (project / ".pinfold" / "keys" / "agents").iterdir()
    key.unlink()
    faults = findings(1)

    assert faults["keys"] == ("warning", "the keys of assistant are not here")
    assert faults["log"] == ("failed", "it does not continue the last checkpoint that was handed out")
    assert "Run `pinfold verify`." in cli("doctor", code=1).out
