"""Five agents of two frameworks in one app, and the vendors' invitations."""

import pinfold
from examples.procurement.buyer import approver, award, intake
from examples.procurement.vendors import INVITATIONS, vendor

TO_INTAKE = pinfold.Scope.for_action("envelope.send", recipients=["buyer_intake"])


def with_buyer(app: pinfold.App) -> pinfold.App:
    app.agent(intake, listens=True)
    app.agent(approver, listens=True)
    app.action(intake, "score", idempotent=True)
    app.tool(award, idempotent=True)
    return app


app = with_buyer(pinfold.App("procurement"))
for name, rfps in INVITATIONS.items():
    app.agent(vendor(name), name=name, roles=["vendor"])
    for rfp in rfps:
        app.grant(name, rfp, TO_INTAKE, only_if_tagged=[f"rfp:{rfp}"])
