"""An error as JSON, so that a step which failed fails in the same way when its run is resumed elsewhere."""

import os
import sys
import sysconfig
import traceback
from collections.abc import Callable
from contextlib import suppress
from pathlib import PurePath
from typing import Any, Self, TypeVar

from pinfold.model.base import Frozen
from pinfold.model.errors import error_text, message_of

_LIBRARIES = tuple(
    f"{folder}{os.sep}" for folder in (*map(sysconfig.get_path, ("stdlib", "purelib")), PurePath(__file__).parents[1])
)
_PLACE = "__pinfold_place__"
_SOURCE = "__pinfold_source__"
_STEPS = "__pinfold_steps__"
_MOST_CAUSES = _MOST_OWN_KINDS = 100

E = TypeVar("E", bound=BaseException)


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
                    lookalike: type[Exception] = type(
                        self.kinds[0][1], self._own_kinds(kind) or (kind,), {**members, "__module__": module}
                    )
                    error = lookalike.__new__(lookalike, self.text)
                    for attribute, value in self.attributes.items():
                        vars(error)[attribute] = tuple(value) if isinstance(value, list) else value
                    return error
        return Exception(self.text)

    def _own_kinds(self, base: type[Exception]) -> tuple[type[Exception], ...]:
        """A class that is defined inside a function is made anew each time, and any of the latest may catch it."""
        module, name = self.kinds[0]
        found = (each for each in base.__subclasses__() if each.__qualname__.endswith(f"<locals>.{name}"))
        return tuple(each for each in found if each.__module__ == module)[-_MOST_OWN_KINDS:]


def ascribe(error: Exception, source: str) -> None:
    """Says whose failure it is, and leaves it the error that the user's code expects to catch."""
    vars(error)[_SOURCE] = source


def blame(error: E, step: str | None, counts: Callable[[str], bool] = lambda _: False) -> E:
    """Marks the error as that of this step, and of any whose error it was raised from.

    A step whose error was merely being handled is to blame only if it `counts`.
    """
    found = steps_of(error)
    if not found and (handled := steps_of(error, or_handled=True)) and counts(handled[0]):
        found = handled
    vars(error)[_STEPS] = tuple(dict.fromkeys(filter(None, (*found, step))))
    return error


def steps_of(error: BaseException, or_handled: bool = False) -> tuple[str, ...]:
    """The ids of the steps that failed with this error or its causes, the innermost first."""
    found: list[str] = []
    errors = [error]
    for each in errors:  # It grows.
        if steps := vars(each).get(_STEPS):
            found += steps
        elif len(errors) < _MOST_CAUSES:
            cause = each.__cause__ or (each.__context__ if or_handled else None)
            errors += each.exceptions if isinstance(each, BaseExceptionGroup) else filter(None, [cause])
    return tuple(dict.fromkeys(found))


def full_text(error: BaseException) -> str:
    source = vars(error).get(_SOURCE)
    return f"{f'{source} failed: ' if source else ''}{error_text(error)}{place(error)}"


def place(error: BaseException) -> str:
    """The last line of the user's own code that the error passed through, to append to its text."""
    # Not `extract_tb`, which reads source files.
    frames = [(frame.f_code.co_filename, line) for frame, line in traceback.walk_tb(error.__traceback__)]
    own = [(file, line) for file, line in frames if not file.startswith(_LIBRARIES)]
    return vars(error).get(_PLACE) or (f" ({PurePath(own[-1][0]).name}:{own[-1][1]})" if own else "")


def _is_simple(value: Any) -> bool:
    items = value if isinstance(value, tuple) else [value]
    # Python refuses to write an integer of thousands of digits.
    return all(isinstance(item, str | float | None) or (isinstance(item, int) and abs(item) < 1e300) for item in items)
