"""`pinfold apply`, and the ways to name an app."""

import pytest

from tests.cli.harness import PERMIT_ALL, write

APP = """\
import pinfold

async def clerk(text: str) -> str:
    return text

shop = pinfold.App("the-shop", [clerk])
"""
TWO_APPS = f'{APP}other = pinfold.App("other")\n'


@pytest.fixture(autouse=True)
def bare(cli):
    cli("init", "--bare")


@pytest.mark.parametrize(
    ("files", "arguments"),
    [
        pytest.param({"app.py": APP}, [], id="the default"),
        pytest.param({"app.py": APP}, ["the-shop"], id="the name of the app in app.py"),
        pytest.param({"app.py": APP}, ["."], id="this folder"),
        pytest.param({"app.py": TWO_APPS}, ["the-shop"], id="the name of one of two apps"),
        pytest.param({"src/my-shop.py": APP}, ["src/my-shop.py"], id="a file"),
        pytest.param({"src/json.py": APP}, ["src/json.py"], id="a file named like a module in use"),
        pytest.param({"src/app.py": APP}, ["src/"], id="a folder"),
        pytest.param({"shops.py": APP}, ["shops"], id="a module"),
        pytest.param({"shops/__init__.py": APP}, ["shops"], id="a package"),
        pytest.param({"shops/town/app.py": APP}, ["shops.town"], id="a package with an app module"),
        pytest.param({"shops/town/app.py": TWO_APPS}, ["shops.town:shop"], id="a package and an attribute"),
        pytest.param({"app.py": TWO_APPS}, ["app.py:shop"], id="a file and an attribute"),
        pytest.param({"app.py": f"{APP}alias = shop"}, [], id="one app under two names"),
        pytest.param({"src/app.py": "from parts import shop", "src/parts.py": APP}, ["src"], id="a sibling import"),
        pytest.param(
            {"src/shops/__init__.py": "", "src/shops/app.py": "from .parts import shop", "src/shops/parts.py": APP},
            ["src/shops/app.py"],
            id="a relative import",
        ),
    ],
)
def test_an_app_is_found_by(cli, files, arguments):
    for name, text in files.items():
        write(name, text)

    assert cli("apply", *arguments, "--json").json["app"] == "the-shop"


def test_an_apps_name_is_found_though_a_module_has_that_name_too(cli):
    write("app.py", APP.replace("the-shop", "json"))

    assert cli("apply", "json", "--json").json["app"] == "json"


@pytest.mark.parametrize(
    ("files", "arguments", "error"),
    [
        ({}, [], "there is no app.py here"),
        ({}, ["shop.py"], "there is no app at 'shop.py'"),
        ({"app.py": APP}, ["the-shp"], "there is no app at 'the-shp'\nDid you mean 'the-shop'?"),
        ({"src/x.txt": ""}, ["src"], "the folder src has no app.py"),
        ({"app.py": "app = 1"}, [], "app.py holds no app"),
        ({"app.py": TWO_APPS}, [], "app.py holds several apps: shop, other\nName one, as in app.py:other."),
        ({"app.py": APP}, ["app.py:shpo"], "app.py has no app called 'shpo'\nDid you mean 'shop'?"),
        ({"app.py": "x = 1\ndef ("}, [], "app.py:2: SyntaxError: invalid syntax"),
        ({"app.py": "import json\njson.loads('')"}, [], "app.py:2: JSONDecodeError: Expecting value"),
        ({"app.py": "import parts", "parts.py": "\n\n1 / 0"}, [], "parts.py:3: ZeroDivisionError: division by zero"),
        ({"shops.py": "import absent_one"}, ["shops"], "shops.py:1: ModuleNotFoundError: No module named 'absent_one'"),
        ({"app.py": "raise SystemExit(0)"}, [], "app.py:1: SystemExit: 0"),
        ({"app.py": APP.replace("async ", "")}, [], "app.py:6: clerk cannot be an agent\nGive an `async def`"),
    ],
)
def test_an_app_that_cannot_be_loaded_is_explained_in_the_users_terms(cli, files, arguments, error):
    for name, text in files.items():
        write(name, text)

    result = cli("apply", *arguments, code=1)

    assert result.err.startswith(f"error: {error}")
    assert len(result.err.splitlines()) == 2


def test_apply_lists_its_changes_and_then_has_none(cli):
    write("app.py", APP)
    write("constitution.cedar", PERMIT_ALL)

    assert cli("apply").out.splitlines() == [
        "the-shop: admitted clerk",
        "the-shop: recorded the app and its tools",
        "the-shop: activated the constitution",
    ]
    assert cli("apply").out == "the-shop: nothing to change\n"


def test_warnings_and_the_apps_own_printing_stay_off_stdout(cli):
    write("app.py", f"{APP}print('loading')")

    result = cli("apply", "--json")

    (warning,) = result.json["warnings"]
    assert warning.startswith("no constitution is active")
    assert result.err == f"loading\nwarning: {warning}\n"
