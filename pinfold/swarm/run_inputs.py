"""Passes a run's request from Pinfold's client to the worker through the store, so that Temporal's history lacks it.

Whoever can reach Temporal can start a run, but only a client of the swarm can store a request. So only a stored request
may have a `typed` input, whose notation names classes.
"""

from collections.abc import Iterator
from contextlib import contextmanager

from pinfold.model.content import Content
from pinfold.model.end_users import pseudonym
from pinfold.model.errors import Invalid, PinfoldError, RunFailed, Unavailable, error_text
from pinfold.model.kept_errors import KINDS, KeptError
from pinfold.model.runs import RunInput
from pinfold.store import inputs, tables
from pinfold.store.database import Database
from pinfold.store.transaction import Transaction


def store(database: Database, request: RunInput, workflow_id: str) -> str:
    """Stores the request of the workflow that is about to be started, and returns its digest. It blocks.

    The digest has a fresh salt, so a guess at the request cannot be tested against the history.
    """
    content = Content.of(request.model_dump(mode="json", exclude_defaults=True), "the run's input")

    def write(tx: Transaction) -> str:
        end_user = request.on_behalf_of and pseudonym(tables.swarm.get(tx).pseudonym_key, request.on_behalf_of)
        return inputs.put(tx, content, inputs.Owner(end_user, workflow_id))

    return database.write(write)


def loaded(database: Database, request: RunInput, workflow_id: str) -> RunInput:
    """Returns the whole request for the input of a workflow: the stored one if it names one, or else itself. It blocks.

    Raises `Invalid` for a digest that was not stored for this workflow and agent, and for a `typed` input that is not
    stored.
    """
    if (digest := request.stored) is None:
        if request.typed is not None:
            raise Invalid("the run's `typed` input is not from a client of this swarm", "Give plain JSON as `input`.")
        return request
    content = database.read(lambda tx: inputs.find(tx, digest, workflow_id))
    if content is None or (fields := content.value)["agent"] != request.agent:
        raise Invalid(
            "the run's `stored` input has been erased, or is not from a client of this swarm",
            "Start a new run. From Temporal's own clients, give plain JSON as `input`.",
        )
    return RunInput.checked("the run's stored input", **fields, stored=digest)


@contextmanager
def keeping_words_of_errors(database: Database, request: RunInput, workflow_id: str) -> Iterator[None]:
    """Around the checks of a stored request, whose errors may quote it. Raises `Invalid` in place of such an error.

    The error itself goes to the store, where the run's handle finds it.
    """
    try:
        yield
    except Exception as error:
        if request.stored is None or isinstance(error, Unavailable):
            raise
        own = (
            error if isinstance(error, PinfoldError) and type(error).__name__ in KINDS else RunFailed(error_text(error))
        )
        database.write(lambda tx: inputs.put_error(tx, KeptError.of(own), workflow_id))
        raise Invalid("the run's request was refused", "The run's handle, from `client.attach`, says why.") from None
