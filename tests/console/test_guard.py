"""Nobody gets anything without a login, and no other site can act in one."""

import httpx
import pytest

from pinfold.store.logins import logins as rows
from pinfold.swarm import logins
from pinfold.web.console.app import PAGES
from tests.console.visiting import ORIGIN, Visitor, words

ROUTES = [(method, route.path) for page in PAGES for route in page.router.routes for method in route.methods]


@pytest.fixture
def stranger(rig):
    with Visitor(rig.swarm) as visitor:
        yield visitor


def test_every_route_gives_a_stranger_the_same_page_and_nothing_of_the_swarm(rig, stranger):
    before = rig.everything()
    others = [("GET", "/static/console.css"), ("GET", "/nowhere"), ("POST", "/logout"), ("GET", "/openapi.json")]

    answers = [stranger.request(method, path) for method, path in ROUTES + others]
    stranger.cookies[f"pinfold-{rig.swarm.id[:8]}"] = "guessed.ticket"
    answers.append(stranger.get("/"))

    assert {(each.status_code, each.text) for each in answers} == {(401, answers[0].text)}
    assert [secret for secret in ("alice", rig.swarm.id[:8]) if secret in answers[0].text] == []
    assert rig.everything() == before


def test_a_link_works_once_and_until_it_expires(rig, stranger):
    used, late = (logins.new_link(rig.core, "olive", operator=True)[1] for _ in range(2))
    first = stranger.get("/login", params={"token": used}, follow_redirects=False)
    assert {"httponly", "samesite=lax"} <= set(first.headers["set-cookie"].lower().split("; "))
    assert used not in repr(rig.everything())
    rig.wait("1h")

    with Visitor(rig.swarm) as other:
        assert [other.get("/login", params={"token": each}).status_code for each in (used, late, "")] == [401] * 3
    assert stranger.get("/").status_code == 200


@pytest.mark.parametrize(
    "end",
    [
        lambda rig, console: console.press("/", "Log out"),
        lambda rig, console: rig.wait("12h"),
        lambda rig, console: logins.end_all(rig.core, "pat"),
        lambda rig, console: rig.swarm.revoke_person("pat"),
        lambda rig, console: (rig.swarm.revoke_person("pat"), rig.swarm.add_person("pat", ["clerk"])),
        lambda rig, console: rig.swarm.rotate_operator_key(),
    ],
    ids=["logging out", "time", "the operator", "revocation", "another of that name", "a new operator's key"],
)
def test_a_login_ends_by(rig, stranger, end):
    rig.swarm.add_person("pat", ["clerk"])
    kept = dict(stranger.log_in("pat").cookies)
    end(rig, stranger)
    stranger.cookies.update(kept)

    assert stranger.get("/").status_code == 401


def test_writing_to_the_store_makes_nobody_an_operator(rig, stranger):
    rig.swarm.add_person("pat", ["clerk"])
    stranger.log_in("pat")
    (row,) = rig.read(rows.all)
    promoted = row.document.model_copy(update={"operator": True})
    rig.core.database.write(lambda tx: rows.update(tx, {"person": "pat"}, document=promoted))

    assert stranger.get("/").status_code == 401


def test_a_form_from_elsewhere_does_nothing(rig, console):
    rig.quarantine()
    form = console.form("/waiting", "Release").keywords
    with Visitor(rig.swarm) as other:
        others_token = other.log_in("oscar", operator=True).token

    for data, headers, status in [
        (form | {"token": ""}, {}, 403),
        (form | {"token": others_token}, {}, 403),
        (form, {"Origin": "http://127.0.0.1:9999"}, 403),
        (form, {"Origin": "null"}, 403),
        (form, {"Sec-Fetch-Site": "same-site"}, 403),
        (form, {"Host": "rebound.example:7481"}, 421),
        (form | {"rule": "x" * 70_000}, {}, 413),
    ]:
        assert console.post("/agent/release", data=data, headers=headers).status_code == status
    assert rig.standing() == "quarantined"
    assert "You released alice" in words(console.post("/agent/release", data=form, headers={"Origin": ORIGIN}))


def test_a_page_loads_nothing_from_elsewhere_and_cannot_be_framed(console):
    policy = console.get("/").headers["content-security-policy"]

    assert {"default-src 'none'", "script-src 'self'", "frame-ancestors 'none'"} <= set(policy.split("; "))
    assert console.get("/", headers={"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "script"}).status_code == 403


def test_the_commands_print_a_link_and_end_a_login(cli, team, spawn):
    assert "no console has run here" in cli("login", "pat", "--operator", code=1).err
    announced = spawn("console", "--port", 0, "--as", "olive", "--json").ready()
    assert "pinfold person add" in cli("login", "pat", code=1).err

    with httpx.Client(follow_redirects=True) as browser:
        assert "Logged in as olive" in browser.get(announced["login_url"]).text
        assert "Logged in as pat" in browser.get(cli("login", "pat", "--operator").out.strip()).text
        assert cli("logout", "pat", "--json").json["ended"] == 1
        assert browser.get(announced["console_url"]).status_code == 401
