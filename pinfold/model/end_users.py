"""End users, whom receipts and chains know only by a pseudonym."""

import hmac
import re

_DIGITS = 24
_PSEUDONYM = re.compile(f"nym-[0-9a-f]{{{_DIGITS}}}")

# Besides one end user's pseudonym, a chain or a count can be about an agent acting for:
ANYONE = "anyone"
"""All that the agent does."""
NOBODY = "nobody"
"""What it does without an end user."""


def pseudonym(key: str, on_behalf_of: str) -> str:
    """Keyed, since ids are easy to guess. Each swarm has its own key, which no receipt holds."""
    return "nym-" + hmac.digest(bytes.fromhex(key), on_behalf_of.encode(), "sha256").hex()[:_DIGITS]


def is_pseudonym(text: str) -> bool:
    return bool(_PSEUDONYM.fullmatch(text))


def end_user_in(acting_for: str) -> str | None:
    return None if acting_for in (ANYONE, NOBODY) else acting_for


def in_words(agent: str, acting_for: str) -> str:
    return {ANYONE: agent, NOBODY: f"{agent} without an end user"}.get(acting_for, f"{agent} for {acting_for}")
