"""Looking for the reply to an agent's question."""

from datetime import timedelta

from pinfold.model.base import Frozen
from pinfold.model.envelope import Message
from pinfold.model.errors import NoReply
from pinfold.model.times import format_duration
from pinfold.store import tables
from pinfold.store.relay import ForwardState, forwards
from pinfold.store.transaction import Transaction


class Awaited(Frozen):
    reply: Message | None = None
    hopeless: str | None = None
    """Why no reply will come. It says how the recipients' runs ended, and nothing of the cause."""

    def settled(self, waited_in_vain: timedelta | None) -> Message | None:
        """None if it is worth waiting on. Raises `NoReply`."""
        if self.reply is None and self.hopeless:
            raise NoReply(self.hopeless)
        if self.reply is None and waited_in_vain is not None:
            raise NoReply(f"no reply came within {format_duration(waited_in_vain)}")
        return self.reply


def look_for_reply(tx: Transaction, agent: str, question: str) -> Awaited:
    # A question to a host has no deliveries here.
    # The runs first: one that replies and then fails in between must not look as if it never replied.
    runs = [tables.runs.find(tx, id=each.run) for each in tables.deliveries.all(tx, envelope_id=question)]
    if reply := tables.deliveries.find(tx, answers=question, agent=agent):
        return Awaited(reply=tables.message(tx, reply))
    if runs and runs[0] and all(run and run.finished_at for run in runs):
        return Awaited(hopeless=f"{runs[0].agent} could not answer: its run ended as {runs[0].status}")
    return Awaited()


def reply_of_run(tx: Transaction, question: str | None, run: str | None) -> str | None:
    """The id of a reply that the run has sent, at home or to a host."""
    reply = tables.deliveries.find(tx, answers=question, sender_run=run)
    sent = reply or forwards.find(tx, answers=question, run=run, state=ForwardState.SENT)
    return sent.envelope_id if sent else None
