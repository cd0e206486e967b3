"""Every private name of another library that the source uses is checked when an app loads."""

import ast
import importlib
import importlib.util
import re
import sys
from dataclasses import replace
from functools import cache
from importlib.metadata import version
from pathlib import Path

import pytest

import pinfold
from pinfold.adapters import internals

ROOT = Path(__file__).parents[1]
ADAPTERS = {
    "openai_agents": ("agents", internals.OPENAI_AGENTS),
    "langgraph": ("langgraph", internals.LANGGRAPH),
    "crewai": ("crewai", internals.CREWAI),
    "temporal": ("temporalio", internals.TEMPORAL),
}
LIBRARIES = [library for _, libraries in ADAPTERS.values() for library in libraries]
# Documented by Python, in spite of the underscore.
PYTHONS_OWN = {"_asdict", "_fields", "_get_running_loop", "_member_map_", "_replace"}


@pytest.fixture(params=ADAPTERS)
def adapter(request):
    if importlib.util.find_spec(ADAPTERS[request.param][0]) is None:
        pytest.skip("this environment does not have the framework")
    return request.param


def is_private(name):
    return bool(re.fullmatch(r"_[A-Za-z]\w*", name)) and not name.startswith("_pinfold") and name not in PYTHONS_OWN


@cache
def sources(folder):
    return {file: ast.parse(file.read_text()) for file in sorted((ROOT / folder).rglob("*.py"))}


def listed(libraries):
    """Each as its dotted path."""
    entries = (entry for each in libraries for entry in (*each.names.items(), *each.optional.items()))
    return {f"{owner.replace(':', '.')}.{name}" for owner, names in entries for name in names.split()}


def private_imports(tree):
    for node in ast.walk(tree):
        if isinstance(node, ast.Import | ast.ImportFrom):
            for alias in node.names:
                path = f"{node.module}.{alias.name}" if isinstance(node, ast.ImportFrom) else alias.name
                if not path.startswith("pinfold") and any(map(is_private, path.split("."))):
                    yield path


def is_on_self(node):
    return isinstance(node, ast.Attribute) and ast.unparse(node.value) in ("self", "cls", "super()")


def members(kind):
    """What a class of ours defines, or uses on itself."""
    for node in kind.body:
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
            yield node.name
        elif isinstance(node, ast.AnnAssign | ast.Assign):
            yield ast.unparse(node.target if isinstance(node, ast.AnnAssign) else node.targets[0])
    yield from (node.attr for node in ast.walk(kind) if is_on_self(node))


def named_in(tree):
    """Attributes of other objects, keywords, and strings that could name an attribute."""
    affixes = set()
    for node in ast.walk(tree):
        if isinstance(node, ast.JoinedStr):
            affixes.update(node.values)
        elif isinstance(node, ast.Call) and ast.unparse(node.func).endswith(("suffix", "prefix", "swith")):
            affixes.update(inner for argument in node.args for inner in ast.walk(argument))
        elif isinstance(node, ast.Attribute) and not is_on_self(node):
            yield node.attr
        elif isinstance(node, ast.keyword) and node.arg:
            yield node.arg
        elif isinstance(node, ast.Constant) and isinstance(node.value, str) and node not in affixes:
            yield node.value


def foreign_names(modules):
    """Takes each module's syntax tree and globals. A member of our class is foreign if a library's base has it."""
    own, inherited = set(), set()
    for tree, scope in modules:
        for kind in (node for node in ast.walk(tree) if isinstance(node, ast.ClassDef)):
            own.add(kind.name)
            written = (base.value if isinstance(base, ast.Subscript) else base for base in kind.bases)
            bases = [eval(ast.unparse(base), scope) for base in written]
            ancestors = [each for base in bases if isinstance(base, type) for each in base.__mro__]
            foreign = [each for each in ancestors if not each.__module__.startswith("pinfold")]
            for name in filter(is_private, members(kind)):
                (inherited if any(internals.has(each, name) for each in foreign) else own).add(name)
    return inherited | {name for tree, _ in modules for name in filter(is_private, named_in(tree))} - own


def silent_lookups(tree):
    for node in ast.walk(tree):
        if isinstance(node, ast.Call):
            function, arguments = ast.unparse(node.func), node.args
            is_lookup = function == "hasattr" or (function == "getattr" and len(arguments) == 3)
            name = arguments[1] if is_lookup else arguments[0] if function.endswith(".get") and arguments else None
            if isinstance(name, ast.Constant) and is_private(str(name.value)):
                yield ast.unparse(node)


def test_every_private_import_is_checked():
    checked = listed(LIBRARIES)
    imported = {path for tree in sources("pinfold").values() for path in private_imports(tree)}

    unchecked = {path for path in imported if not any(f"{each}.".startswith(f"{path}.") for each in checked)}
    assert unchecked == set(), "List these in pinfold/adapters/internals.py."


def test_every_private_attribute_is_checked(adapter):
    modules = [
        (tree, vars(importlib.import_module(f"pinfold.adapters.{adapter}.{file.stem}".removesuffix(".__init__"))))
        for file, tree in sources(f"pinfold/adapters/{adapter}").items()
    ]
    checked = {part for path in listed(ADAPTERS[adapter][1]) for part in path.split(".")}

    assert foreign_names(modules) - checked == set(), "List these in pinfold/adapters/internals.py."


def test_no_name_is_checked_that_is_no_longer_used():
    source = "".join(file.read_text() for file in sources("pinfold") if file != Path(internals.__file__))
    used = set(re.findall(r"\w+", source))

    assert {path for path in listed(LIBRARIES) if path.rpartition(".")[2] not in used} == set()


def test_no_private_attribute_is_read_with_a_default():
    found = [lookup for tree in sources("pinfold/adapters").values() for lookup in silent_lookups(tree)]

    assert found == [], "After a rename these would give a wrong answer. Test the object's class, and read it plainly."


def test_the_search_finds_each_way_to_use_a_private_name():
    class Theirs:
        def _overridden(self): ...
        def _inherited(self): ...

    tree = ast.parse("""
from library._module import public
from library import _function
class Ours(Theirs):
    def _overridden(self): self._inherited(self._mine)
def use(ours, other):
    patch(other, "_patched", _keyword=other._read + ours._mine + getattr(other, "_defaulted", None))
""")

    assert set(private_imports(tree)) == {"library._module.public", "library._function"}
    assert foreign_names([(tree, {"Theirs": Theirs})]) == {
        *("_overridden", "_inherited", "_patched", "_keyword", "_read", "_defaulted")
    }
    assert list(silent_lookups(tree)) == ["getattr(other, '_defaulted', None)"]


def test_every_listed_name_is_there_and_would_be_missed(adapter):
    for library in ADAPTERS[adapter][1]:
        for owner in library.optional:
            if "azure" not in owner and "bedrock" not in owner:  # The tests do not install their SDKs.
                importlib.import_module(owner.partition(":")[0])
        internals.check([library])

        for owner, names in library.names.items():
            with pytest.raises(pinfold.Invalid, match=f"has no `{names.split()[0]}2`"):
                internals.check([replace(library, names={owner: f"{names.split()[0]}2"})])


@pytest.mark.parametrize(
    ("adapter", "owner", "name", "library"),
    [
        ("openai_agents", "agents.tracing.provider.DefaultTraceProvider", "__init__", "openai-agents"),
        ("openai_agents", "agents.mcp.MCPUtil", "_extract_static_meta", "openai-agents"),
        ("langgraph", "langchain_core.tools.BaseTool", "_filter_injected_args", "langchain-core"),
        ("langgraph", "langchain.agents.middleware.HumanInTheLoopMiddleware", "_reviewer_edit", "langchain"),
        ("crewai", "crewai.tools.BaseTool", "_claim_usage", "crewai"),
    ],
    indirect=["adapter"],
)
def test_an_app_is_refused_if_a_name_is_gone(adapter, owner, name, library, monkeypatch):
    importlib.import_module(f"pinfold.adapters.{adapter}")
    monkeypatch.delitem(sys.modules, f"pinfold.adapters.{adapter}")
    monkeypatch.delattr(f"{owner}.{name}")

    with pytest.raises(pinfold.Invalid) as refusal:
        pinfold.App("desk").catalog()

    assert refusal.value.message.startswith(f"Pinfold cannot govern {library} {version(library)}: ")
    assert re.search(rf"tested with: {library} \d+\.\d+", refusal.value.advice)


def test_the_versions_that_errors_name_are_the_pinned_ones():
    pins = "\n".join(file.read_text() for file in ROOT.glob("constraints*.txt"))

    for library in LIBRARIES:
        assert set(library.tested) == set(re.findall(rf"(?m)^{library.name}==(\d+\.\d+)", pins)), library.name
