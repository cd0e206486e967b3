"""Charges a model's answer to the budgets that count tokens."""

from decimal import Decimal

from pinfold.gate.budgeting import Bill, used_up
from pinfold.gate.procedure import Procedure
from pinfold.model.budgets import ModelUse
from pinfold.model.receipt import ReceiptKind


class RecordModelUse(Procedure[ModelUse]):
    """The tokens are spent already, so nothing is judged. A limit stops the next call of the model."""

    needs_standing = False

    def take_effect(self) -> None:
        bill = Bill(self, "tokens", count=Decimal(self.request.tokens))
        charged = bill.pay()
        budgets = {name: bill.budgets[name] for name in charged}
        spent = list(used_up(self.tx, budgets, self.agent.name, self.request.run, self.end_user))
        evidence = {"charged": charged, "estimated": self.request.estimated, "used_up": spent or None}
        self.settle(ReceiptKind.MODEL_USE, evidence)
