"""How a retried run comes to ask again what it had been refused, or what had failed."""

from pinfold.model.canonical import fingerprint

SET_ASIDE = "set aside"
"""In place of an answer's intent."""


class SetAside(Exception):
    """The operator's retry has set this request's first answer aside. The step is to be taken under its next name."""


def next_name(step: str) -> str:
    """It makes a request of its own, which is judged and recorded anew. So no call is ever run twice."""
    return fingerprint(step, "again")
