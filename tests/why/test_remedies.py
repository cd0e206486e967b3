"""The command that `why` prints, run as it stands, allows the refused request and no more."""

import html
import re
import shlex
import subprocess
from decimal import Decimal

import pytest

import pinfold
from pinfold import Recipient, Scope
from pinfold.model.capability import CALL, SEND, Caveats
from pinfold.store import gateway, tables
from tests.console.visiting import Visitor
from tests.gate.rig import PER_END_USER, POLICY, on_sqlite, reason

pytestmark = on_sqlite
ONCE = {"uses": 1}


@pytest.fixture
def follow(rig, cli, monkeypatch):
    """Runs the first command that `pinfold why` prints, as a shell would read it. The console must show the same."""
    monkeypatch.setattr(pinfold.Swarm, "open", lambda: pinfold.Swarm(rig.another()))

    def run(about):
        printed = cli("why", about).out.partition("What you can do")[2]
        line = next(line.strip() for line in printed.splitlines() if line.strip().startswith("pinfold "))
        with Visitor(rig.swarm) as console:
            page = console.log_in("olive", operator=True).get("/why", params={"id": about}).text
        assert html.unescape(re.search('<pre class="command">([^<]*)</pre>', page)[1]) == line
        echo = f'pinfold() {{ printf "%s\\n" "$@"; }}; {line}'
        words = subprocess.run(["sh", "-c", echo], capture_output=True, text=True, check=True).stdout.splitlines()
        assert words == shlex.split(line)[1:]
        cli(*words)

    return run


def denial(verdict):
    assert verdict.denial
    return verdict.receipts[-1].id


def newest(rig):
    return rig.read(lambda tx: tables.capabilities.all(tx, subject="alice"))[-1].document


def pay(rig, amount, **fields):
    return rig.claim(arguments={"amount": amount, "memo": ""}, **{"automatic": True, **fields}).verdict


def test_a_bound_is_raised_for_one_call_and_every_caveat_is_kept(rig, follow):
    caveats = {"never_if_tagged": ["risky"], "hours": "09:00-17:00 Europe/Paris", "rate": "5/1m"}
    caveats |= {"min_constitution_version": 1, "max_constitution_version": 3}
    scope = Scope.for_action(CALL, SEND, tools=["pay", "look"], max={"amount": 100})
    rig.issue(scope=scope, **caveats, total={"amount": 1000}, uses=50, delegable=True, expires="20m")

    follow(denial(pay(rig, 150)))

    made = newest(rig)
    assert made.scope == Scope.for_action(CALL, tools=["pay"], max={"amount": 150})
    assert made.caveats == Caveats(**caveats, total={"amount": 150}, **ONCE)
    assert (made.delegable, (made.expires_at - rig.now).total_seconds()) == (False, 1200)
    assert [pay(rig, amount).allowed for amount in (151, 150, 150)] == [False, True, False]


BID = {"amount": "20.50"}
REFUSALS = {
    "a needed tag": ({"only_if_tagged": ["bid", "signed"]}, {"only_if_tagged": ["bid"]}),
    "a barred tag": ({"never_if_tagged": ["bid", "pii"]}, {"never_if_tagged": ["pii"]}),
    "hours": ({"hours": "01:00-02:00"}, {}),
    "a version": ({"min_constitution_version": 2}, {}),
    "a rate": ({"rate": "1/1d"}, {"rate": "1/1d"}),
    "uses": ({"uses": 1}, {}),
    "a total": ({"total": {"amount": 30}}, {"total": {"amount": "20.5"}}),
    "an expiry": ({"expires": "1m"}, {}),
}


@pytest.mark.parametrize(("terms", "kept"), REFUSALS.values(), ids=REFUSALS)
def test_only_what_refused_a_send_is_lifted_and_only_once(rig, follow, terms, kept):
    def send(to="bob", payload=BID):
        return rig.send(to=to, payload=payload, tags=["bid"], automatic=True)

    rig.issue(**terms, max_constitution_version=7)
    send()
    rig.wait("2m")

    follow(denial(send()))

    made = newest(rig)
    assert made.scope == Scope.for_action(SEND, recipients=["bob"], max=BID)
    assert made.caveats == Caveats(**kept, max_constitution_version=7, **ONCE)
    assert (made.delegable, (made.expires_at - rig.now).total_seconds()) == (False, 3600)
    tries = [send("carol"), send(payload={"amount": "20.51"}), send(), send()]
    assert [each.allowed for each in tries] == [False, False, True, False]


def test_the_caveats_of_a_revoked_parent_are_kept(rig, follow):
    root = rig.issue("bob", never_if_tagged=["pii"], delegable=True)
    mine = rig.narrow(root, "bob", to="alice", only_if_tagged=["bid"]).id
    rig.swarm.revoke_capability(root)
    refused = denial(rig.send(tags=["bid"], capability=mine))
    assert "alice must present" in rig.swarm.why(refused).remedies[0].words

    follow(refused)

    assert newest(rig).caveats == Caveats(only_if_tagged=["bid"], never_if_tagged=["pii"], **ONCE)


def test_a_second_remedy_does_not_build_on_the_first(rig, follow):
    rig.issue(never_if_tagged=["pii", "secret"])
    follow(denial(rig.send(tags=["pii"], automatic=True)))
    rig.send(tags=["pii"], automatic=True).or_raise()

    follow(denial(rig.send(tags=["secret"], automatic=True)))

    assert newest(rig).caveats.never_if_tagged == ("pii",)


def test_a_send_to_a_role_is_allowed_to_its_members_only(rig, follow):
    rig.swarm.add_agent("dave")
    rig.issue(scope=Scope.for_action(SEND, recipients=["bob"]))
    follow(denial(rig.send(to=Recipient.for_role("staff"), automatic=True)))
    assert newest(rig).scope.recipients == ("bob", "carol")


def test_an_agents_text_stays_text_and_its_long_numbers_stay_out_of_the_log(rig, follow):
    odd = ["--delegable", "a' --uses '9", "$(echo x) <b>=1"]
    rig.issue(scope=Scope.for_action(SEND, recipients=["carol"]))
    payload = {**dict.fromkeys(odd, 1), "bid": {"sum": 2.5}, "card": "4111111111111111"}

    follow(denial(rig.send(to=odd[0], payload=payload, automatic=True)))

    made = newest(rig)
    assert made.scope == Scope.for_action(
        SEND, recipients=odd[:1], max={**dict.fromkeys(odd, 1), "bid.sum": Decimal("2.5"), "card": 412 * 10**13}
    )
    assert (made.caveats, made.delegable) == (Caveats(**ONCE), False)


@pytest.mark.parametrize(
    "payload",
    ["no amount", {"amount": 1e300}, {"amount": 9, "new\nline": 1}, {"amount": 9, **{f"n{n}": n for n in range(40)}}],
)
def test_no_command_is_given_that_could_not_bound_the_request(rig, payload):
    rig.issue(scope=Scope.for_action(SEND, max={"amount": 5}))
    (remedy,) = rig.swarm.why(denial(rig.send(payload=payload, automatic=True))).remedies
    assert remedy.command is None


@pytest.mark.parametrize("payload", [{"lines": [{"amount": 5}]}, {"sums": ["5.00"]}, {"a.b": {"c": 5}}, [5], 5])
def test_no_command_is_given_that_would_allow_any_number(rig, payload):
    rig.issue(scope=Scope.for_action(SEND, recipients=["carol"]))
    (remedy,) = rig.swarm.why(denial(rig.send(payload=payload, automatic=True))).remedies
    assert remedy.command is None


def test_a_list_of_words_needs_no_bound_and_an_expiry_is_in_whole_seconds(rig):
    rig.issue(scope=Scope.for_action(SEND, recipients=["carol"]), expires="20m")
    rig.wait("250ms")
    (remedy,) = rig.swarm.why(denial(rig.send(payload={"cc": ["ann"], "sum": 5}, automatic=True))).remedies
    assert remedy.command.endswith("--max sum=5 --uses 1 --expires 19m59s")


def test_no_command_is_given_once_the_amount_is_erased(rig):
    rig.issue(scope=Scope.for_action(CALL, max={"amount": 5}))
    refused = denial(pay(rig, 9, run=(run := rig.run_for("ann"))))
    rig.finish(run)
    rig.swarm.erase(on_behalf_of="ann")
    assert [remedy.command for remedy in rig.swarm.why(refused).remedies] == [None]


def test_a_capability_that_is_presented_by_name_is_changed_in_the_app(rig):
    (remedy,) = rig.swarm.why(denial(pay(rig, 9, capability="small"))).remedies
    assert remedy.command == "pinfold apply"
    assert "'small'" in remedy.words


def test_only_the_call_that_blocks_the_run_is_offered_for_resolving(rig):
    for run in (rig.run_for("ann"), rig.run_for("bea")):
        call = rig.claim(run=run, step=run).verdict.id
        rig.claim(run=run, step=run)
    refused = pay(rig, 5, run=run)
    assert reason(refused) == "outcome_unknown"
    assert {remedy.command.split()[2] for remedy in rig.swarm.why(denial(refused)).remedies} == {call[:12]}


def test_an_eviction_is_lifted_for_its_end_user_alone(rig, follow):
    rig.govern(POLICY, PER_END_USER)
    for end_user in ("ann", "bea"):
        rig.evict(run=rig.run_for(end_user))
    follow(denial(rig.start(on_behalf_of="ann")))
    assert [rig.standing(on_behalf_of=each) for each in ("ann", "bea")] == ["active", "evicted"]


def test_a_new_passport_lasts_as_long_as_the_old(rig, follow):
    rig.swarm.add_agent("temp", expires="2h")
    rig.wait("3h")
    follow(denial(rig.send("temp")))
    assert rig.standing("temp") == "active"
    rig.wait("2h")
    assert rig.standing("temp") == "expired"


def test_an_outsider_is_invited_again_with_its_tier_and_roles(rig, follow):
    rig.swarm.add_agent("vendor", tier="minimal", roles=["vendor"])
    rig.core.database.write(lambda tx: tables.agents.update(tx, {"name": "vendor"}, outside=True))
    rig.swarm.revoke_agent("vendor")
    follow(rig.receipts()[-1].id)
    invitation = rig.read(lambda tx: gateway.invitations.get(tx, agent="vendor")).document
    assert (invitation.tier, invitation.roles) == ("minimal", ("vendor",))
