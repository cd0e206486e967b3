"""Finds and imports the app that a user names."""

import importlib
import importlib.util
import sys
import sysconfig
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import ModuleType

from pinfold.app.app import App
from pinfold.model.errors import Invalid, PinfoldError, error_text, nearest

_USUAL_FILE = Path("app.py")
_OURS = Path(__file__).parents[1]
_LIBRARIES = [sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")]


def load_app(reference: str | None) -> App | None:
    """`reference` is a file, a folder with app.py, a module or a package, each with an optional `:attribute`.

    It may also be the name of the app in ./app.py. Without one, that app is loaded if the file exists.
    """
    if reference is None:
        return _choose(_import_file(_USUAL_FILE), "") if _USUAL_FILE.is_file() else None
    place, colon, attribute = reference.rpartition(":")
    if not (colon and attribute.isidentifier()):
        place, attribute = reference, ""
    path = Path(place)
    for file in (path, path / _USUAL_FILE):
        if file.is_file():
            return _choose(_import_file(file), attribute)

    module = _import_dotted(place, attribute)
    if module and _apps(module):
        return _choose(module, attribute)
    local = _apps(_import_file(_USUAL_FILE)) if _USUAL_FILE.is_file() and path.name == reference else {}
    by_name = {app.name: app for app in local.values()}
    if reference in by_name:
        return by_name[reference]
    if path.is_dir():
        raise Invalid(f"the folder {place} has no app.py", "Name the file that holds the app.")
    if module:
        return _choose(module, attribute)
    advice = nearest(reference, by_name) if by_name else "Give a file, a folder with app.py, or a module."
    raise Invalid(f"there is no app at {reference!r}", advice)


def located(error: BaseException) -> str:
    """An error in one line, after the place in the user's own code where it arose."""
    if isinstance(error, SyntaxError) and error.filename and error.lineno:
        return f"{_shown(error.filename)}:{error.lineno}: {type(error).__name__}: {error.msg}"
    cause = error.message if isinstance(error, PinfoldError) else error_text(error)
    frames = [
        frame
        for frame in traceback.extract_tb(error.__traceback__)
        if not frame.filename.startswith("<") and not Path(frame.filename).is_relative_to(_OURS)
    ]
    own = [frame for frame in frames if not any(map(Path(frame.filename).is_relative_to, _LIBRARIES))]
    # An app may itself be installed among the libraries.
    frame = own[-1] if own else next((frame for frame in frames if frame.name == "<module>"), None)
    return f"{_shown(frame.filename)}:{frame.lineno}: {cause}" if frame else cause


def _import_file(file: Path) -> ModuleType:
    file = file.resolve()
    _search_in(Path.cwd())
    _search_in(file.parent)
    root = file.parent
    while (root / "__init__.py").is_file() and root.name.isidentifier():
        root = root.parent
    if root != file.parent and file.suffix == ".py":
        # Under its dotted name, so that its relative imports work and its package does not import it a second time.
        _search_in(root)
        name = ".".join(file.relative_to(root).with_suffix("").parts).removesuffix(".__init__")
        with _users_code():
            module = importlib.import_module(name)
        if module.__file__ is None or Path(module.__file__).resolve() != file:
            raise Invalid(f"{_shown(str(file))} cannot be imported: {name} is another module", "Rename its package.")
        return module

    # A file called json.py must not take the place of the json that is already in use.
    name = file.stem if file.stem not in sys.modules else f"pinfold_app_{file.stem}"
    loader = SourceFileLoader(name, str(file))
    spec = importlib.util.spec_from_file_location(name, file, loader=loader)
    assert spec is not None
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    with _users_code():
        loader.exec_module(module)
    return module


def _import_dotted(name: str, attribute: str) -> ModuleType | None:
    """The module, or the `app` in a package that does not hold the app itself."""
    if not all(part.isidentifier() for part in name.split(".")):
        return None
    _search_in(Path.cwd())
    module = _import_if_present(name)
    if module is None or not hasattr(module, "__path__"):
        return module
    found = _apps(module)
    return module if (attribute in found if attribute else found) else _import_if_present(f"{name}.app") or module


def _import_if_present(name: str) -> ModuleType | None:
    with _users_code():
        try:
            return importlib.import_module(name)
        except ModuleNotFoundError as error:
            if f"{name}.".startswith(f"{error.name}."):
                return None
            raise


def _choose(module: ModuleType, attribute: str) -> App:
    apps, where = _apps(module), _shown(getattr(module, "__file__", None) or module.__name__)
    if not apps:
        raise Invalid(f"{where} holds no app", 'Declare one: app = pinfold.App("NAME", [AGENT, ...]).')
    if attribute:
        if attribute not in apps:
            raise Invalid(f"{where} has no app called {attribute!r}", nearest(attribute, apps))
        return apps[attribute]
    if len(set(apps.values())) > 1:
        raise Invalid(f"{where} holds several apps: {', '.join(apps)}", f"Name one, as in {where}:{min(apps)}.")
    return next(iter(apps.values()))


def _apps(module: ModuleType) -> dict[str, App]:
    return {name: value for name, value in vars(module).items() if isinstance(value, App)}


def _search_in(folder: Path) -> None:
    if str(folder) not in sys.path:
        sys.path.insert(0, str(folder))


@contextmanager
def _users_code() -> Iterator[None]:
    try:
        yield
    except PinfoldError as error:
        raise Invalid(located(error), error.advice) from error
    except ModuleNotFoundError as error:
        raise Invalid(located(error), "Install it in the environment that runs Pinfold.") from error
    except (Exception, SystemExit) as error:
        raise Invalid(located(error), "The app cannot be loaded until this is fixed.") from error


def _shown(file: str) -> str:
    return str(Path(file).relative_to(Path.cwd())) if Path(file).is_relative_to(Path.cwd()) else file
