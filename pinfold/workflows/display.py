"""Text for the Temporal UI, which reads summaries and details as Markdown."""

import re

_MARKUP = re.compile(r"[\\`*\[\]<>&~|#!:@]|(?<![^\W_])_|_(?![^\W_])")
_SUMMARY_BYTES = 190


def shown(name: object) -> str:
    """A user's or an agent's text, as Markdown that shows it literally."""
    return _MARKUP.sub(lambda found: "\\" + found[0], " ".join(str(name)[:128].split()))


def summary(template: str, *names: object) -> str:
    return template.format(*map(shown, names)).encode(errors="replace")[:_SUMMARY_BYTES].decode(errors="ignore")
