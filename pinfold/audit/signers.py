"""Whose key is which at each position of the log, learned from the log alone."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any, Literal

from pinfold.audit.records import BadRecord
from pinfold.audit.report import KeySeen
from pinfold.model.documents import agent_signer, person_signer, signed_bytes
from pinfold.model.keys import key_id, verify
from pinfold.model.rotation import Succession

Json = dict[str, Any]


class Signers:
    def __init__(self, swarm: str, seen: Sequence[KeySeen] = ()) -> None:
        self.seen: list[KeySeen] = []
        self._swarm = swarm
        self._current: dict[str, tuple[str, str]] = {}
        self._owners: dict[str, tuple[str, str]] = {}
        for key in seen:
            self.add(key.signer, key.public_key, key.position, key.by)

    def add(
        self, signer: str, public_key: str, position: int | None, by: Literal["founding", "admission", "rotation"]
    ) -> None:
        its_id = key_id(public_key)
        if its_id in self._owners:
            raise BadRecord(f"the key given to {signer} has been used before")
        self.seen.append(KeySeen(signer=signer, public_key=public_key, position=position, by=by))
        self._current[signer] = (its_id, public_key)
        self._owners[its_id] = (signer, public_key)

    def current(self, signer: str) -> str:
        if signer not in self._current:
            raise BadRecord(f"nothing before this gives {signer[:140]} a key")
        return self._current[signer][1]

    def keys_of(self, signer: str) -> list[str]:
        return [key.public_key for key in self.seen if key.signer == signer]

    def check(self, document: Json, signed: bytes, what: str) -> None:
        """That it is signed for this swarm, with its signer's present key."""
        signer = document["signer"]
        public_key = self.current(signer)
        if document["swarm"] != self._swarm:
            raise BadRecord(f"{what} was signed for another swarm")
        if document["key_id"] != self._current[signer][0]:
            raise BadRecord(f"{what} is not signed with the key that {signer} had then")
        if not verify(public_key, signed, document["signature"]):
            raise BadRecord(f"{what} does not bear the signature of {signer}", "It was changed after it was signed.")

    def admit(self, passport: Json, name: str, position: int) -> None:
        if passport["name"] != name or passport["signer"] != agent_signer(name):
            raise BadRecord(f"the passport is not {name}'s")
        self.add(passport["signer"], passport["public_key"], position, "admission")
        self.check(passport, signed_bytes(passport), "the passport")

    def enrol(self, enrolment: Json, position: int) -> None:
        if "public_key" in enrolment:
            self.add(person_signer(enrolment["person"]), enrolment["public_key"], position, "admission")

    def rotate(self, succession: Succession, position: int) -> None:
        if succession.public_key != self.current(succession.signer):
            raise BadRecord(f"the succession is not from the key that {succession.signer} had then")
        self.add(succession.signer, succession.successor, position, "rotation")

    def first_unpinned(self, name: str, pinned: Sequence[str]) -> KeySeen | None:
        """The first admission of an agent from which no rotations lead to a key that it is known to have had."""
        successions: list[list[KeySeen]] = []
        for key in self.seen:
            if key.signer == agent_signer(name):
                if key.by != "rotation":
                    successions.append([])
                successions[-1].append(key)
        if not successions:
            raise BadRecord(f"there is no agent named {name!r} here, so its key cannot be compared")
        known = {*pinned, *(text.lower() for text in pinned)}
        for keys in successions:
            if not any(key.public_key in known or key_id(key.public_key) in known for key in keys):
                return keys[0]
        return None

    def warnings(self, pinned: Mapping[str, Sequence[str]]) -> list[str]:
        admissions: Counter[str] = Counter()
        warnings, compared = [], set(map(agent_signer, pinned))
        for key in self.seen:
            admissions[key.signer] += key.by == "admission"
            if key.by == "admission" and admissions[key.signer] > 1 and key.signer not in compared:
                warnings.append(
                    f"{key.signer} was admitted again at position {key.position}, with a key that its earlier one "
                    f"did not sign. Ask whether {key.public_key} is its own."
                )
        return warnings
