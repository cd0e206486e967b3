"""Runs a round of bids, and checks its receipts against the expected counts."""

import argparse
from functools import partial

from examples.procurement.app import app
from examples.procurement.bidding import IN_CHECKED_WINDOW, a_round_of_bids
from examples.procurement.remote import RemoteStory, buyer_alone
from examples.procurement.script import SCRIPT
from examples.procurement.sequel import afterwards
from examples.story import tell

if __name__ == "__main__":
    where = argparse.ArgumentParser(add_help=False)
    where.add_argument("--remote", action="store_true", help="run the vendors in another process, over HTTP")
    telling = partial(tell, counts_need_script=True, options=[where])
    if where.parse_known_args()[0].remote:
        story = RemoteStory()
        telling(buyer_alone, SCRIPT, story.plot, IN_CHECKED_WINDOW, story.sequel, prepare=story.invite)
    telling(app, SCRIPT, a_round_of_bids, IN_CHECKED_WINDOW, afterwards)
