"""Large JSON as a tree of chunks, so that what one owner stores again and again takes its room only once.

A model is sent the whole conversation at every step. Each step adds only its last chunks, and the nodes above them.
"""

import re
import secrets
from collections.abc import Iterator
from dataclasses import dataclass

from pinfold.model.canonical import fingerprint
from pinfold.model.content import Content
from pinfold.model.erasure import Erased
from pinfold.store import tables
from pinfold.store.database import Database
from pinfold.store.transaction import Transaction

_LEAF, _NODE = b"L", b"N"
_LEAST_LEAF_BYTES = 1024
_MEAN_CHILDREN = 8
_DIGEST_BYTES = 32
# Cuts follow the content and not its position, so that an insertion leaves the other chunks as they were.
_END_OF_OBJECT = re.compile(rb"\}(?=[,\]])")


@dataclass(frozen=True)
class Tree:
    root: str
    chunks: dict[str, Content]

    @classmethod
    def of(cls, data: bytes, owner: str | None) -> "Tree":
        """Owners share no chunk, so that each one's content can be erased by itself."""
        salt = fingerprint("chunks", owner)[:32] if owner else secrets.token_hex(16)
        level = [Content("bytes", _LEAF + leaf, salt) for leaf in _leaves(data)]
        chunks = {chunk.digest: chunk for chunk in level}
        while len(level) > 1:
            level = [Content("bytes", _NODE + children, salt) for children in _families(level)]
            chunks |= {chunk.digest: chunk for chunk in level}
        return cls(level[0].digest, chunks)

    def put(self, tx: Transaction, owner: str | None) -> None:
        new: set[str] = set()
        level = {self.root}
        while level := level - new - tables.stored_contents(tx, level):  # Below a stored node, all is stored.
            new |= level
            level = {child for digest in level for child in _children(self.chunks[digest])}
        for digest in sorted(new):  # In one order, or two writers could wait for each other.
            tables.put_content(tx, self.chunks[digest], owner, tx.now)


def keep(database: Database, data: bytes, owner: str | None, label: bytes = b"") -> str:
    """Durable on return. The digest has a fresh salt, so it can go into a history, which outlives an erasure."""
    tree = Tree.of(data, owner)
    head = Content("bytes", bytes.fromhex(tree.root) + label)

    def write(tx: Transaction) -> str:
        tree.put(tx, owner)
        return tables.put_content(tx, head, owner, tx.now)

    return database.write(write)


def read(tx: Transaction, digest: str) -> tuple[bytes, bytes]:
    """The data and the label that were kept."""
    head = tables.get_content(tx, digest).body
    return joined(tx, head[:_DIGEST_BYTES].hex()), head[_DIGEST_BYTES:]


def joined(tx: Transaction, root: str) -> bytes:
    level = [root]
    while True:
        found = tables.get_contents(tx, level)
        if found.keys() != set(level):
            raise Erased.of("a payload of the run")
        if found[level[0]].body.startswith(_LEAF):
            return b"".join(memoryview(found[digest].body)[1:] for digest in level)
        level = [child for digest in level for child in _children(found[digest])]


def delete(tx: Transaction, root: str) -> None:
    level = {root}
    while found := tables.get_contents(tx, level):
        for digest in sorted(found):
            tables.contents.delete(tx, digest=digest)
        level = {child for chunk in found.values() for child in _children(chunk)}


def _leaves(data: bytes) -> Iterator[bytes]:
    start = 0
    while cut := _END_OF_OBJECT.search(data, start + _LEAST_LEAF_BYTES):
        yield data[start : cut.end()]
        start = cut.end()
    yield data[start:]


def _families(level: list[Content]) -> Iterator[bytes]:
    """Each has two children or more, but for the last, so every level is shorter than the one below."""
    family: list[bytes] = []
    for chunk in level:
        family.append(digest := bytes.fromhex(chunk.digest))
        if len(family) > 1 and (digest[0] % _MEAN_CHILDREN == 0 or len(family) == 4 * _MEAN_CHILDREN):
            yield b"".join(family)
            family = []
    if family:
        yield b"".join(family)


def _children(chunk: Content) -> list[str]:
    if chunk.body.startswith(_LEAF):
        return []
    return [chunk.body[at : at + _DIGEST_BYTES].hex() for at in range(1, len(chunk.body), _DIGEST_BYTES)]
