"""Pinfold's data converter: JSON, encrypted if the swarm has a key, and by reference if too large for Temporal."""

from collections.abc import Sequence

from temporalio.api.common.v1 import Payload
from temporalio.contrib.pydantic import PydanticPayloadConverter
from temporalio.converter import (
    CompositePayloadConverter,
    DataConverter,
    ExternalStorage,
    StorageDriver,
    StorageDriverClaim,
    StorageDriverRetrieveContext,
    StorageDriverStoreContext,
)

from pinfold.activities.codec import Encryption, with_encryption
from pinfold.store import chunks
from pinfold.store.database import Database
from pinfold.store.stalls import on_thread
from pinfold.store.transaction import Transaction
from pinfold.swarm.core import Core
from pinfold.swarm.payload_keys import PayloadKeys

# Just under the 2 MiB that Temporal takes, since a plain Temporal client cannot follow a reference to its output.
BY_REFERENCE_BYTES = 2_000_000


class _JsonPayloads(CompositePayloadConverter):
    """Pydantic's converter. The SDK makes a new one several times for each activity, so they share its costly parts."""

    _PARTS = tuple(PydanticPayloadConverter().converters.values())

    def __init__(self) -> None:
        super().__init__(*self._PARTS)


class ContentTable(StorageDriver):
    """Keeps payloads in the store. Histories of format 1 refer to many, since it kept all those over 32 KiB there."""

    def __init__(self, database: Database) -> None:
        self._database = database

    def name(self) -> str:
        return "pinfold"

    async def store(self, context: StorageDriverStoreContext, payloads: Sequence[Payload]) -> list[StorageDriverClaim]:
        """Durable on return, so before Temporal is given the reference. An erasure finds each by its workflow's id."""
        workflow_id = context.target.id if context.target else None

        def put(payload: Payload) -> StorageDriverClaim:
            metadata = Payload(metadata=payload.metadata).SerializeToString()
            return StorageDriverClaim({"digest": chunks.keep(self._database, payload.data, workflow_id, metadata)})

        return await on_thread(lambda: list(map(put, payloads)))

    async def retrieve(
        self, context: StorageDriverRetrieveContext, claims: Sequence[StorageDriverClaim]
    ) -> list[Payload]:
        def get(tx: Transaction, claim: StorageDriverClaim) -> Payload:
            data, metadata = chunks.read(tx, claim.claim_data["digest"])
            return Payload(metadata=Payload.FromString(metadata).metadata, data=data)

        return await self._database.aread(lambda tx: [get(tx, claim) for claim in claims])


def converter_for(core: Core) -> DataConverter:
    storage = ExternalStorage([ContentTable(core.database)], payload_size_threshold=BY_REFERENCE_BYTES)
    converter = DataConverter(payload_converter_class=_JsonPayloads, external_storage=storage)
    return with_encryption(converter, Encryption(keys)) if (keys := PayloadKeys.of(core)) else converter
