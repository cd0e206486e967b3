import asyncio
import json
import secrets
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager
from datetime import timedelta

import pytest
import pytest_asyncio
from temporalio.api.common.v1 import Payload, WorkflowExecution
from temporalio.api.enums.v1 import EventType, ResetReapplyExcludeType
from temporalio.api.workflowservice.v1 import ResetWorkflowExecutionRequest
from temporalio.client import Client
from temporalio.converter import (
    CompositePayloadConverter,
    DataConverter,
    DefaultPayloadConverter,
    EncodingPayloadConverter,
    PayloadCodec,
)
from temporalio.worker import Worker

import pinfold
from pinfold.worker.server import embedded_server
from tests.cli.conftest import temporal  # noqa: F401
from tests.namespaces import new_namespace
from tests.plugin import billing

POLICY = """
permit (principal, action, resource);

@id("small-charges")
forbid (principal, action == Yutha::Action::"tool:charge", resource)
when { context.args.payment.amount.greaterThan(decimal("100.00")) };

@id("no-post")
forbid (principal, action == Yutha::Action::"tool:notify", resource)
when { context.args.channel != "mail" };

@id("own-orders")
forbid (principal, action == Yutha::Action::"tool:refund", resource)
unless { context.facts.owner == context.on_behalf_of };
"""


class MoneyConverter(EncodingPayloadConverter):
    encoding = "binary/money"

    def to_payload(self, value):
        if type(value).__name__ == "Money":
            return Payload(metadata={"encoding": b"binary/money"}, data=b"\xff" + json.dumps(value.cents).encode())
        return None

    def from_payload(self, payload, type_hint=None):
        return type_hint(json.loads(payload.data[1:]))


class OwnConverter(CompositePayloadConverter):
    def __init__(self):
        super().__init__(MoneyConverter(), *DefaultPayloadConverter.default_encoding_payload_converters)


class Reversing(PayloadCodec):
    """Stands for encryption: only the team's own client can read its payloads."""

    async def encode(self, payloads):
        return [Payload(metadata={"encoding": b"reversed"}, data=each.SerializeToString()[::-1]) for each in payloads]

    async def decode(self, payloads):
        return [Payload.FromString(each.data[::-1]) for each in payloads]


async def until(condition):
    async with asyncio.timeout(60):
        while not (found := condition()):
            await asyncio.sleep(0.02)
    return found


class Team:
    """An applied swarm, and the team's own client."""

    def __init__(self, swarm, client):
        self.swarm, self.client, self.queue = swarm, client, secrets.token_hex(4)

    def govern(self, policy=POLICY, engine=None):
        files = {self.swarm.home / "policy.cedar": policy, self.swarm.home / "engine.yaml": engine}
        for file, text in files.items():
            file.write_text(text or "")
        self.swarm.activate(*(file for file, text in files.items() if text))

    @asynccontextmanager
    async def worker(self, **options):
        activities = [billing.charge, billing.sync_ledger, billing.notify, billing.exchange, billing.look_up]
        with ThreadPoolExecutor(4, "team") as threads:
            usual = {
                "task_queue": self.queue,
                "build_id": "test",  # The default hashes every loaded module.
                "workflows": [billing.Script, billing.Exchange],
                "activities": [*activities, billing.Bank("the bank").pay_back, billing.Ping()],
                "activity_executor": threads,
                "max_concurrent_activities": 4,
                "max_heartbeat_throttle_interval": timedelta(milliseconds=100),
                "plugins": [pinfold.WorkerPlugin(billing.app, swarm=self.swarm)],
            }
            async with Worker(self.client, **usual | options) as worker:
                yield worker

    async def start(self, *steps, id=None, user=None, **options):
        memo = {"on_behalf_of": user} if user else None
        steps = [billing.Call(step, []) if isinstance(step, str) else step for step in steps]
        return await self.client.start_workflow(
            billing.Script.run, steps, id=id or secrets.token_hex(4), task_queue=self.queue, memo=memo, **options
        )

    async def run(self, *steps, **options):
        return await (await self.start(*steps, **options)).result()

    async def reset(self, handle):
        """To the workflow's first task. Gives the handle of the new execution."""
        first = self.client.get_workflow_handle(handle.id, run_id=handle.first_execution_run_id)
        events = (await first.fetch_history()).events
        task = next(each for each in events if each.event_type == EventType.EVENT_TYPE_WORKFLOW_TASK_COMPLETED)
        request = ResetWorkflowExecutionRequest(
            namespace=self.client.namespace,
            workflow_execution=WorkflowExecution(workflow_id=handle.id, run_id=first.run_id),
            workflow_task_finish_event_id=task.event_id,
            request_id=secrets.token_hex(8),
            reset_reapply_exclude_types=[ResetReapplyExcludeType.RESET_REAPPLY_EXCLUDE_TYPE_SIGNAL],
        )
        await self.client.workflow_service.reset_workflow_execution(request)
        return self.client.get_workflow_handle(handle.id)

    def counts(self, **only):
        return {kind: count for kind, count in self.swarm.receipt_counts(**only).items() if kind != "run.finish"}


@pytest_asyncio.fixture(scope="session", loop_scope="session")
async def address(temporal, tmp_path_factory):  # noqa: F811
    async with embedded_server(tmp_path_factory.mktemp("temporal"), ui=False) as server:
        yield server.address


@pytest.fixture
def store(request):
    return request.getfixturevalue("postgres").new_database() if hasattr(request, "param") else ""


@pytest.fixture
async def team(address, store, tmp_path):
    billing.effects.clear()
    billing.hooks.clear()
    converter = DataConverter(payload_converter_class=OwnConverter, payload_codec=Reversing())
    with pinfold.Swarm.create(tmp_path / "swarm", database_url=store, reconcile_interval="0.5s") as swarm:
        swarm.apply(billing.app)
        team = Team(
            swarm, await Client.connect(address, namespace=await new_namespace(address), data_converter=converter)
        )
        team.govern()
        yield team
