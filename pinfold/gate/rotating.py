"""Replacing a key by the successor that it signs."""

from pinfold.gate.procedure import Procedure
from pinfold.model.documents import LOG
from pinfold.model.errors import Invalid, NotAuthentic
from pinfold.model.identity import Standing
from pinfold.model.keys import key_id
from pinfold.model.receipt import ReceiptKind
from pinfold.model.rotation import KeyRotation
from pinfold.store import signers, tables
from pinfold.store.attestations import attestations
from pinfold.store.records import KeyRow


class Rotate(Procedure[KeyRotation]):
    """Only the key changes. Whatever else an agent has, or has against it, hangs on its name."""

    by_operator = True

    def load(self) -> None:
        succession = self.request.succession
        if self.request.run or not self.request.is_entitled:
            raise Invalid("an agent can replace only its own key, outside a run, and the operator no person's")
        succession.check(self.request.swarm)
        if name := succession.signing_agent:
            self.ledger.lock_agent(name)
        if succession.key_id != signers.current_key_id(self.tx, succession.signer):
            raise NotAuthentic(f"the succession is not signed with the present key of {succession.signer}")
        if tables.keys.find(self.tx, id=key_id(succession.successor)):
            raise Invalid("the new key has been used here before", "Make a new one.")

    def take_effect(self) -> str:
        succession = self.request.succession
        name, new = succession.signing_agent, key_id(succession.successor)
        # First, so that the log's old key signs this receipt, as its last.
        self.settle(ReceiptKind.KEY_ROTATE, succession.evidence, about=name)
        tables.keys.insert(self.tx, KeyRow(new, succession.signer, succession.successor, self.ledger.now))
        signers.rows.insert(self.tx, signers.SuccessionRow(succession.signer, succession))
        if name:
            self._rekey_agent(name, succession.key_id, new)
        else:
            column = "log_key_id" if succession.signer == LOG else "operator_key_id"
            tables.swarm.update(self.tx, {"id": succession.swarm}, **{column: new})
            self.ledger.reread_swarm()
        return new

    def _rekey_agent(self, name: str, old: str, new: str) -> None:
        standing = self.ledger.lock_agent(name).standing(self.ledger.now)
        if standing not in (Standing.ACTIVE, Standing.QUARANTINED):
            raise Invalid(f"{name} is {standing}, so its key signs nothing", "Readmitting it gives it a new one.")
        tables.agents.update(self.tx, {"name": name}, key_id=new)
        attestations.update(self.tx, {"agent": name, "key_id": old}, key_id=new)
