"""Ids for a model's tool calls. Some providers send none, or the same one for every call.

The frameworks pair a call with its result and its approval by that id, so they would drop a call or confuse two.
"""

from itertools import count

from pinfold.model.canonical import fingerprint

_LENGTH = 9  # Mistral takes nothing but nine letters and digits.


def unused_id(id: str | None, taken: set[str], salt: str = "") -> str:
    """The provider's id, or a new one if that is empty or taken. Adds it to `taken`. A replay gets the same."""
    new = (fingerprint(salt, len(taken), number)[:_LENGTH] for number in count())
    found = id if id and id not in taken else next(each for each in new if each not in taken)
    taken.add(found)
    return found
