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
    StorageDriverSelectContext,
    StorageDriverStoreContext,
)

from pinfold.activities.codec import REPEATS, Encryption, with_encryption
from pinfold.store import chunks
from pinfold.store.database import Database
from pinfold.store.stalls import on_thread
from pinfold.store.transaction import Transaction
from pinfold.swarm.core import Core
from pinfold.swarm.payload_keys import PayloadKeys

BY_REFERENCE_BYTES = 32 * 1024
_REPEATING_BYTES = 4 * 1024


class ContentTable(StorageDriver):
    def __init__(self, database: Database, codec: Encryption | None) -> None:
        self._database = database
        self._codec = codec

    def name(self) -> str:
        return "pinfold"

    async def store(self, context: StorageDriverStoreContext, payloads: Sequence[Payload]) -> list[StorageDriverClaim]:
        """Durable on return, so before Temporal is given the reference."""
        workflow_id = context.target and context.target.id

        def put(payload: Payload) -> StorageDriverClaim:
            # Temporal gets only the reference, and ciphertexts would share no chunks.
            payload = self._codec.opened(payload) if self._codec else payload
            owner = self._database.read(lambda tx: chunks.owner_for(tx, workflow_id)) if workflow_id else None
            metadata = Payload(metadata=payload.metadata).SerializeToString()
            return StorageDriverClaim({"digest": chunks.keep(self._database, payload.data, owner, metadata)})

        return await on_thread(lambda: list(map(put, payloads)))

    async def retrieve(
        self, context: StorageDriverRetrieveContext, claims: Sequence[StorageDriverClaim]
    ) -> list[Payload]:
        def get(tx: Transaction, claim: StorageDriverClaim) -> Payload:
            data, metadata = chunks.read(tx, claim.claim_data["digest"])
            return Payload(metadata=Payload.FromString(metadata).metadata, data=data)

        return await self._database.aread(lambda tx: [get(tx, claim) for claim in claims])

    def if_large(self, context: StorageDriverSelectContext, payload: Payload) -> StorageDriver | None:
        return self if REPEATS in payload.metadata or payload.ByteSize() >= BY_REFERENCE_BYTES else None


def converter_for(core: Core, by_activity: Mapping[str, PayloadConverter] | None = None) -> DataConverter:
    """`by_activity` gives a framework's own converter for that framework's activities, and for nothing else."""
    keys = PayloadKeys.of(core)
    codec = Encryption(keys) if keys else None
    converter = data_converter(core.database, by_activity, codec)
    return with_encryption(converter, codec) if codec else converter


def data_converter(
    database: Database, by_activity: Mapping[str, PayloadConverter] | None = None, codec: Encryption | None = None
) -> DataConverter:

    class Converter(PydanticPayloadConverter):
        others: ClassVar = dict(by_activity or {})

        def with_context(self, context: SerializationContext) -> Any:
            if isinstance(context, ActivitySerializationContext):
                return self.others.get(context.activity_type or "", self)
            return self

    table = ContentTable(database, codec)
    storage = ExternalStorage([table], table.if_large, payload_size_threshold=_REPEATING_BYTES)
    return DataConverter(payload_converter_class=Converter, external_storage=storage)
