"""Pinfold's data converter: plain JSON for every framework, and large payloads by reference to the store."""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

from temporalio.api.common.v1 import Payload
from temporalio.contrib.pydantic import PydanticPayloadConverter
from temporalio.converter import (
    ActivitySerializationContext,
    DataConverter,
    ExternalStorage,
    PayloadConverter,
    SerializationContext,
    StorageDriver,
    StorageDriverClaim,
    StorageDriverRetrieveContext,
    StorageDriverStoreContext,
)

from pinfold.model.content import Content
from pinfold.store import tables
from pinfold.store.database import Database
from pinfold.store.transaction import Transaction

BY_REFERENCE_BYTES = 32 * 1024


class ContentTable(StorageDriver):
    def __init__(self, database: Database) -> None:
        self._database = database

    def name(self) -> str:
        return "pinfold"

    async def store(self, context: StorageDriverStoreContext, payloads: Sequence[Payload]) -> list[StorageDriverClaim]:
        """Durable on return, so before Temporal is given the reference."""
        contents = [Content("bytes", payload.SerializeToString()) for payload in payloads]
        owner = context.target.id if context.target else None

        def put(tx: Transaction) -> list[str]:
            return [tables.put_content(tx, content, owner, tx.now) for content in contents]

        return [StorageDriverClaim({"digest": digest}) for digest in await self._database.awrite(put)]

    async def retrieve(
        self, context: StorageDriverRetrieveContext, claims: Sequence[StorageDriverClaim]
    ) -> list[Payload]:
        def get(tx: Transaction) -> list[Payload]:
            return [Payload.FromString(tables.get_content(tx, claim.claim_data["digest"]).body) for claim in claims]

        return await self._database.aread(get)


def data_converter(database: Database, by_activity: Mapping[str, PayloadConverter] | None = None) -> DataConverter:
    """`by_activity` gives a framework's own converter for that framework's activities, and for nothing else."""

    class Converter(PydanticPayloadConverter):
        others: ClassVar = dict(by_activity or {})

        def with_context(self, context: SerializationContext) -> Any:
            if isinstance(context, ActivitySerializationContext):
                return self.others.get(context.activity_type or "", self)
            return self

    storage = ExternalStorage([ContentTable(database)], payload_size_threshold=BY_REFERENCE_BYTES)
    return DataConverter(payload_converter_class=Converter, external_storage=storage)
