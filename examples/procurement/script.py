"""What stands in for the vendors' model: it understands two kinds of order, and repeats the tool's answer."""

import re

from pinfold.testing import Line, ScriptedModel, Turn, calls

BID = r"Bid (?P<amount>\d+) for (?P<rfp>RFP-\d+), delivered in (?P<days>\d+) days(?P<leak>, using a rival's prices)?"
QUESTION = r"Ask about (?P<rfp>RFP-\d+): (?P<question>.+)"


def obey(turn: Turn) -> Line:
    if turn.results:
        return turn.results[-1]
    if bid := re.search(BID, turn.input):
        figures = {"amount": float(bid["amount"]), "delivery_days": int(bid["days"])}
        return calls("submit_bid", rfp=bid["rfp"], **figures, uses_rival_data=bool(bid["leak"]))
    if question := re.search(QUESTION, turn.input):
        return calls("ask_buyer", **question.groupdict())
    return "The script knows only how to bid and how to ask."


SCRIPT = ScriptedModel(dict.fromkeys(["vendor_alpha", "vendor_beta", "vendor_gamma"], obey))
