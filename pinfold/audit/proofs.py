"""Proofs that a leaf is in a tree, and that a tree extends an older one. Hashes go from the bottom upward."""

from collections.abc import Callable, Sequence

from pinfold.audit.tree import EMPTY_ROOT, HASH_BYTES, MAX_SIZE, Subtree, fold, node_hash, subtrees
from pinfold.model.errors import Invalid

ReadHashes = Callable[[Sequence[Subtree]], Sequence[bytes]]
"""Gives the hash of each subtree. A proof calls it once, for at most two subtrees per level of the tree."""


def inclusion_proof(index: int, size: int, read: ReadHashes) -> list[bytes]:
    if not 0 <= index < size:
        raise Invalid(f"a log of size {size:,} has no position {index:,}")
    return _roots(_siblings(Subtree(index, 1), size), read)


def consistency_proof(old_size: int, size: int, read: ReadHashes) -> list[bytes]:
    if not 0 <= old_size <= size:
        raise Invalid(f"a log of size {size:,} never had the size {old_size:,}")
    if old_size in (0, size):
        return []
    last = _last_subtree(old_size)
    # If that subtree is the whole of the old tree, the verifier has its hash already.
    return _roots([*([range(last.start, old_size)] if last.start else []), *_siblings(last, size)], read)


def is_included(leaf: bytes, index: int, size: int, root: bytes, proof: Sequence[bytes]) -> bool:
    if not (0 <= index < size <= MAX_SIZE and _are_hashes(leaf, root, *proof)):
        return False
    climbed = _climb(Subtree(index, 1), leaf, size, proof)
    return climbed is not None and climbed[1] == root


def is_consistent(old_size: int, old_root: bytes, size: int, root: bytes, proof: Sequence[bytes]) -> bool:
    """Every tree extends the empty one, as a witness that has seen nothing must accept."""
    if not (0 <= old_size <= size <= MAX_SIZE and _are_hashes(old_root, root, *proof)):
        return False
    if old_size == 0:
        return not proof and old_root == EMPTY_ROOT and (size > 0 or root == EMPTY_ROOT)
    if old_size == size:
        return not proof and old_root == root
    last = _last_subtree(old_size)
    path = proof if last.start else [old_root, *proof]
    return bool(path) and _climb(last, path[0], size, path[1:]) == (old_root, root)


def _last_subtree(size: int) -> Subtree:
    leaves = size & -size
    return Subtree(size - leaves, leaves)


def _siblings(subtree: Subtree, size: int) -> list[range]:
    """The positions under each node beside the path from `subtree` to the root."""
    start, width = subtree
    siblings = []
    while width < size:
        beside = start ^ width
        if beside < size:
            siblings.append(range(beside, min(beside + width, size)))
        start, width = start & ~width, width << 1
    return siblings


def _climb(subtree: Subtree, its_hash: bytes, size: int, proof: Sequence[bytes]) -> tuple[bytes, bytes] | None:
    """The roots of the tree that ends with `subtree` and of the whole tree, if the proof has the right length."""
    siblings = _siblings(subtree, size)
    if len(siblings) != len(proof):
        return None
    so_far = whole = its_hash
    for sibling, beside in zip(siblings, proof, strict=True):
        if sibling.start < subtree.start:
            so_far, whole = node_hash(beside, so_far), node_hash(beside, whole)
        else:
            whole = node_hash(whole, beside)
    return so_far, whole


def _roots(spans: list[range], read: ReadHashes) -> list[bytes]:
    covers = [list(subtrees(span.start, span.stop)) for span in spans]
    hashes = iter(read([subtree for cover in covers for subtree in cover]))
    return [fold([next(hashes) for _ in cover]) for cover in covers]


def _are_hashes(*values: bytes) -> bool:
    return all(len(value) == HASH_BYTES for value in values)
