"""Records the order to erase. It is carried out afterwards, in many short transactions, so that decisions go on."""

from pinfold.gate.procedure import Procedure
from pinfold.model.erasure import ErasureOrder
from pinfold.model.receipt import ReceiptKind


class OrderErasure(Procedure[ErasureOrder]):
    by_agent = False
    by_operator = True

    def take_effect(self) -> str:
        order = self.request
        return self.ledger.record(
            ReceiptKind.CONTENT_ERASE,
            None,
            {"chosen_by": "receipt" if order.receipt else "end_user" if order.end_user else "age"},
            causes=[order.receipt],
            end_user=order.end_user,
            request=self.submission.json,
        )
