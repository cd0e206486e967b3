"""The templates, and what they can call. Every value is escaped, and its control characters are spelt out."""

from datetime import datetime, timedelta
from typing import Any
from urllib.parse import urlencode

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from pinfold.model.documents import fresh_id
from pinfold.model.prompting import AnswerTypes
from pinfold.model.showing import counted, escaped, exactly, short, when
from pinfold.model.summaries import summary

_UNITS = (("day", 86_400), ("hour", 3600), ("minute", 60), ("second", 1))


def url(path: str, /, **query: Any) -> str:
    """Names go in the query, where no `/` or `..` in one can lead elsewhere. Empty values are left out."""
    given = urlencode({name: value for name, value in query.items() if value not in (None, "")})
    return f"{path}?{given}" if given else path


def clipped(text: str, length: int) -> str:
    return text if len(text) <= length else f"{text[: length - 1]}…"


def span(length: timedelta) -> str:
    seconds = length.total_seconds()
    unit, size = next(((unit, size) for unit, size in _UNITS if seconds >= 2 * size), _UNITS[-1])
    return f"{seconds:.2f} s" if size == 1 else counted(round(seconds / size), unit)


def relative(time: datetime, now: datetime) -> str:
    seconds = (time - now).total_seconds()
    for unit, length in _UNITS:
        if abs(seconds) >= length:
            span = counted(round(abs(seconds) / length), unit)
            return f"in {span}" if seconds > 0 else f"{span} ago"
    return "just now"


def _as_text(value: Any) -> Any:
    if isinstance(value, Markup):
        return value
    return "" if value is None else escaped(str(value).replace("\r\n", "\n"), keep="\n\t")


templates = Environment(
    loader=PackageLoader(__package__),
    autoescape=True,
    finalize=_as_text,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
templates.globals |= {"url": url, "fresh_id": fresh_id, "answer_types": AnswerTypes.of}
templates.filters |= {
    "clipped": clipped,
    "counted": counted,
    "exactly": exactly,
    "number": "{:,}".format,
    "relative": relative,
    "short": short,
    "span": span,
    "summary": summary,
    "when": when,
}
