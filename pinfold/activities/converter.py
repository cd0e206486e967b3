"""Pinfold's data converter: plain JSON for every framework, and large payloads by reference to the store."""

import asyncio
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
    StorageDriverSelectContext,
    StorageDriverStoreContext,
)

from pinfold.model.content import Content
from pinfold.store import chunks, tables
from pinfold.store.database import Database
from pinfold.store.transaction import Transaction

BY_REFERENCE_BYTES = 32 * 1024
REPEATS = "pinfold-repeats"
"""Metadata for a payload that holds all of the one before it. Left in the history, those would grow as a square."""
_REPEATING_BYTES = 4 * 1024


class ContentTable(StorageDriver):
    def __init__(self, database: Database) -> None:
        self._database = database

    def name(self) -> str:
        return "pinfold"

    async def store(self, context: StorageDriverStoreContext, payloads: Sequence[Payload]) -> list[StorageDriverClaim]:
        """Durable on return, so before Temporal is given the reference."""
        owner = context.target.id if context.target else None

        def put(payload: Payload) -> StorageDriverClaim:
            tree = chunks.Tree.of(payload.data, owner)
            # Under a fresh salt, since its digest goes into the history, which outlives an erasure.
            head = Content("bytes", Payload(metadata=payload.metadata, data=tree.root.encode()).SerializeToString())

            def write(tx: Transaction) -> str:
                tree.put(tx, owner)
                return tables.put_content(tx, head, owner, tx.now)

            return StorageDriverClaim({"digest": self._database.write(write)})

        return await asyncio.to_thread(lambda: list(map(put, payloads)))

    async def retrieve(
        self, context: StorageDriverRetrieveContext, claims: Sequence[StorageDriverClaim]
    ) -> list[Payload]:
        def get(tx: Transaction, claim: StorageDriverClaim) -> Payload:
            head = Payload.FromString(tables.get_content(tx, claim.claim_data["digest"]).body)
            return Payload(metadata=head.metadata, data=chunks.joined(tx, head.data.decode()))

        return await self._database.aread(lambda tx: [get(tx, claim) for claim in claims])

    def if_large(self, context: StorageDriverSelectContext, payload: Payload) -> StorageDriver | None:
        return self if REPEATS in payload.metadata or payload.ByteSize() >= BY_REFERENCE_BYTES else None


def data_converter(database: Database, by_activity: Mapping[str, PayloadConverter] | None = None) -> DataConverter:
    """`by_activity` gives a framework's own converter for that framework's activities, and for nothing else."""

    class Converter(PydanticPayloadConverter):
        others: ClassVar = dict(by_activity or {})

        def with_context(self, context: SerializationContext) -> Any:
            if isinstance(context, ActivitySerializationContext):
                return self.others.get(context.activity_type or "", self)
            return self

    table = ContentTable(database)
    storage = ExternalStorage([table], table.if_large, payload_size_threshold=_REPEATING_BYTES)
    return DataConverter(payload_converter_class=Converter, external_storage=storage)
