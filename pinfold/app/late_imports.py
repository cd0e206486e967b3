"""A framework is governed only if it was imported when the app loaded, so it may not arrive while an agent acts."""

import sys

from pinfold.app.acting import acting_or_none
from pinfold.app.adapter import framework_proved_by
from pinfold.model.errors import Invalid


class _Finder:
    """Finds nothing. Python asks it about each module that is not imported yet."""

    @staticmethod
    def find_spec(name: str, *_: object) -> None:
        if (package := framework_proved_by(name)) and acting_or_none():
            raise Invalid(
                f"`{package}` was first imported while an agent was acting, too late for its agents to be governed",
                "Import it at the top of the module.",
            )


def refuse_late_imports() -> None:
    if _Finder not in sys.meta_path:
        sys.meta_path.insert(0, _Finder)
