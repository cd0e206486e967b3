"""For swarms that share one Temporal server, each of which needs a namespace of its own."""

import secrets
from datetime import timedelta

from temporalio.api.workflowservice.v1 import RegisterNamespaceRequest
from temporalio.client import Client


async def new_namespace(address):
    request = RegisterNamespaceRequest(
        namespace=f"test-{secrets.token_hex(4)}", workflow_execution_retention_period=timedelta(days=1)
    )
    await (await Client.connect(address)).workflow_service.register_namespace(request)
    return request.namespace
