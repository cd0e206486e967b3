"""The bank's agents without their framework, which is slow to import, for a test in which none of them runs."""

import pinfold

app = pinfold.App("bank")
for name in ("teller", "leaker", "spammer"):

    @app.agent(name=name)
    async def idle() -> None:
        pass


app.grant("leaker", "mail", pinfold.Scope.for_action("envelope.send"))
