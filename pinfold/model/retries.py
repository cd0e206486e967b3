"""How a retried run comes to ask again what it had been refused, or what had failed."""

import re
from datetime import timedelta

from pinfold.model.canonical import fingerprint

RESET_WITHIN = timedelta(seconds=30)
"""How long a retry waits for Temporal, once the store has opened the run."""

_TELLING_CHARACTERS = 200

SET_ASIDE = "set aside"
"""In place of an answer's intent."""


class SetAside(Exception):
    """The operator's retry has set this request's first answer aside. The step is to be taken under its next name."""


def next_name(step: str) -> str:
    """It makes a request of its own, which is judged and recorded anew. So no call is ever run twice."""
    return fingerprint(step, "again")


def quotes(ending: str, error: str) -> bool:
    """Whether a run's own error holds a step's. "TimeoutError: slow" does not quote a bare "TimeoutError"."""
    # A long one may have been cut short.
    end = "" if len(error) > _TELLING_CHARACTERS else r"(?![\w:])"
    return bool(error and re.search(rf"(?<!\w){re.escape(error[:_TELLING_CHARACTERS])}{end}", ending))
