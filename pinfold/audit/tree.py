"""The Merkle tree of RFC 6962."""

from collections.abc import Iterable, Iterator, Mapping
from hashlib import sha256
from typing import Any, NamedTuple

from pinfold.model.canonical import canonical
from pinfold.model.errors import Invalid

HASH_BYTES = 32
EMPTY_ROOT = sha256().digest()
MAX_SIZE = 2**63 - 1


class Subtree(NamedTuple):
    """A complete one: `leaves` is a power of two that divides `start`. Its hash is the same in every later tree."""

    start: int
    leaves: int


def leaf_hash(entry: bytes) -> bytes:
    return sha256(b"\x00" + entry).digest()


def node_hash(left: bytes, right: bytes) -> bytes:
    return sha256(b"\x01" + left + right).digest()


def receipt_leaf(receipt: Mapping[str, Any]) -> bytes:
    """The leaf hash of a receipt as JSON, signature included."""
    return leaf_hash(canonical(receipt))


def subtrees(start: int, end: int) -> Iterator[Subtree]:
    """The fewest that cover the positions from `start` up to, but not including, `end`. Left to right."""
    while start < end:
        fits = 1 << (end - start).bit_length() - 1
        leaves = min(fits, start & -start) if start else fits
        yield Subtree(start, leaves)
        start += leaves


def fold(hashes: list[bytes]) -> bytes:
    """The root over subtrees that shrink from left to right."""
    root = hashes[-1] if hashes else EMPTY_ROOT
    for left in reversed(hashes[:-1]):
        root = node_hash(left, root)
    return root


class CompactRange:
    """All that must be kept of a tree to go on appending to it: the hashes of `subtrees(0, size)`."""

    def __init__(self, size: int = 0, hashes: Iterable[bytes] = ()) -> None:
        self.size = size
        self.hashes = list(hashes)
        if not 0 <= size <= MAX_SIZE or [len(each) for each in self.hashes] != [HASH_BYTES] * size.bit_count():
            raise Invalid(f"these are not the hashes of a tree of size {size}")

    @property
    def root(self) -> bytes:
        return fold(self.hashes)

    def append(self, subtree: bytes, leaves: int = 1) -> list[bytes]:
        """Adds a leaf's or a complete subtree's hash. Returns it, and those of the larger ones that it completes."""
        if not 0 < leaves <= MAX_SIZE - self.size or leaves & leaves - 1 or self.size % leaves:
            raise Invalid(f"no complete subtree of {leaves} leaves starts at position {self.size}")
        if len(subtree) != HASH_BYTES:
            raise Invalid(f"a hash has {HASH_BYTES} bytes, not {len(subtree)}")
        completed, width = [subtree], leaves
        while self.size & width:
            subtree = node_hash(self.hashes.pop(), subtree)
            completed.append(subtree)
            width <<= 1
        self.hashes.append(subtree)
        self.size += leaves
        return completed
