"""Why something happened."""

from pinfold.model.receipt import Receipt
from pinfold.model.story import Moment, Story
from pinfold.model.summaries import summary
from pinfold.swarm import logged
from pinfold.swarm.core import Core


class Explaining:
    """The part of `Swarm` that is about why something happened."""

    _core: Core

    def why(self, reference: str) -> Story:
        """The story of a receipt, by its id or the start of it."""
        entry = logged.find(self._core, reference)
        receipt = Receipt.model_validate_json(entry.document)
        moment = Moment(id=entry.id, kind=receipt.kind, time=receipt.time, words=summary(receipt))
        whose = {"agent": receipt.agent, "run": receipt.run, "end_user": receipt.end_user}
        return Story(about="receipt", id=entry.id, headline=moment.words, decision=moment, **whose)
