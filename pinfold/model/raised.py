"""An error as JSON, so that a step which failed fails in the same way when its run is resumed elsewhere."""

import os
import sys
import sysconfig
import traceback
from contextlib import suppress
from pathlib import PurePath
from typing import Any, Self

from pinfold.model.base import Frozen
from pinfold.model.errors import error_text, message_of

_LIBRARIES = tuple(
    f"{folder}{os.sep}" for folder in (*map(sysconfig.get_path, ("stdlib", "purelib")), PurePath(__file__).parents[1])
)
_PLACE = "__pinfold_place__"
_SOURCE = "__pinfold_source__"


class Raised(Frozen):
    kinds: tuple[tuple[str, str], ...]
    """The module and name of its class, and of each that this derives from."""
    text: str
    attributes: dict[str, Any]
    """Those that are simple enough to keep."""

    @classmethod
    def of(cls, error: Exception) -> Self:
        return cls(
            kinds=tuple((kind.__module__, kind.__name__) for kind in type(error).__mro__),
            text=message_of(error),
            attributes={name: value for name, value in vars(error).items() if _is_simple(value)}
            | {_PLACE: place(error)},
        )

    def error(self) -> Exception:
        """Of the nearest class that this process has and can extend. Nothing is imported, and no constructor runs."""
        members = {"__str__": lambda _: self.text, "__repr__": lambda _: f"{self.kinds[0][1]}({self.text!r})"}
        for module, name in self.kinds:
            kind = getattr(sys.modules.get(module), name, None)
            if isinstance(kind, type) and issubclass(kind, Exception):
                with suppress(TypeError):
                    lookalike: type[Exception] = type(self.kinds[0][1], (kind,), {**members, "__module__": module})
                    error = lookalike.__new__(lookalike, self.text)
                    for attribute, value in self.attributes.items():
                        vars(error)[attribute] = tuple(value) if isinstance(value, list) else value
                    return error
        return Exception(self.text)


def ascribe(error: Exception, source: str) -> None:
    """Says whose failure it is, and leaves it the error that the user's code expects to catch."""
    vars(error)[_SOURCE] = source


def full_text(error: BaseException) -> str:
    source = vars(error).get(_SOURCE)
    return f"{f'{source} failed: ' if source else ''}{error_text(error)}{place(error)}"


def place(error: BaseException) -> str:
    """The last line of the user's own code that the error passed through, to append to its text."""
    # Not `extract_tb`, which reads source files, and this also runs inside workflows.
    frames = [(frame.f_code.co_filename, line) for frame, line in traceback.walk_tb(error.__traceback__)]
    own = [(file, line) for file, line in frames if not file.startswith(_LIBRARIES)]
    return vars(error).get(_PLACE) or (f" ({PurePath(own[-1][0]).name}:{own[-1][1]})" if own else "")


def _is_simple(value: Any) -> bool:
    items = value if isinstance(value, tuple) else [value]
    # Python refuses to write an integer of thousands of digits.
    return all(isinstance(item, str | float | None) or (isinstance(item, int) and abs(item) < 1e300) for item in items)
