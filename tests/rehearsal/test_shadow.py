"""A shadow constitution, and moving between versions."""

import pytest

import pinfold
from pinfold.store import shadows
from pinfold.swarm.rehearsal import rejudging, shadowing
from tests.cli.harness import PERMIT_ALL, write
from tests.gate.rig import ERRING, PERMIT, QUARANTINE_AT_ONCE, forbid, kinds, on_sqlite, reason, together
from tests.rehearsal.support import files, govern, groups, pay
from tests.runs.support import until

NO_BOB = forbid("no-leaks", 'resource == Yutha::Agent::"bob"') + PERMIT


def test_a_shadow_records_where_it_disagrees_and_affects_nothing(rig):
    govern(rig)
    usual = kinds(rig.send())
    rig.swarm.shadow(*files(rig, forbid("broken", ERRING) + NO_BOB, f"enforcement_rules:\n{QUARANTINE_AT_ONCE}"))

    sent = rig.send()
    pay(rig, 5)
    report = rig.swarm.shadow_report()

    assert (kinds(sent), rig.standing(), rig.swarm.agent_info("alice").chains) == (usual, "active", ())
    assert (report.newly_denied, report.unchanged) == (1, 1)
    assert [(each.receipt, each.was, each.now, each.grounds) for each in report.latest] == [
        (sent.receipts[1].id, "allow", "deny", ("no-leaks",))
    ]
    assert rig.swarm.shadow_report() == report
    assert rig.swarm.verify().warnings == ()


def test_followers_that_race_and_restart_count_each_request_once_and_keep_its_budgets(rig, monkeypatch):
    monkeypatch.setattr(rejudging, "_PAGE", 3)
    rig.swarm.shadow(*files(rig, engine="budgets: {cash: {sum: amount, tools: pay, per: agent, limit: 50}}"))
    for _ in range(2):
        for _ in range(4):
            pay(rig, 10)
        reports = together(*[rig.swarm.shadow_report] * 3)

    assert [(each.unchanged, groups(each)) for each in reports] == [(5, {("newly_denied", "budget cash"): 3})] * 3
    assert len(reports[0].latest) == 3


async def test_a_worker_judges_the_shadow_unasked(swarm, tmp_path):
    swarm.govern(PERMIT)
    swarm.shadow(write(tmp_path / "shadow.cedar", NO_BOB))
    await swarm.add_agent("bob").send("bob", "hello")

    found = await until(lambda: swarm._read(lambda tx: shadowing.info(tx, 5).latest))

    assert found[0].change == "newly_denied"


def test_promoting_activates_the_shadow_and_a_rollback_undoes_that(rig):
    rig.swarm.shadow(*files(rig, NO_BOB))
    rig.send()
    rig.swarm.shadow_report()

    assert (rig.swarm.promote().version, reason(rig.send())) == (2, "forbid_rule_matched")
    assert (rig.swarm.shadow_report(), rig.read(shadows.disagreements.all)) == (None, [])
    assert (rig.swarm.rollback().version, reason(rig.send())) == (3, "allow")
    assert rig.swarm.rollback(2).version == 4
    assert [(each.version, each.active, each.changes) for each in rig.swarm.constitutions(3)] == [
        (2, False, "added line-2; removed no-spam, line-3; changed no-leaks; changed tried.yaml"),
        (3, False, "added no-spam, line-3; removed line-2; changed no-leaks; changed engine.yaml"),
        (4, True, "added line-2; removed no-spam, line-3; changed no-leaks; changed tried.yaml"),
    ]


@on_sqlite
def test_what_cannot_be_done_is_refused_and_changes_nothing(rig):
    rig.swarm.shadow(*files(rig, forbid("large", "context.args.amount > 5", '== Yutha::Action::"tool:pay"') + PERMIT))
    rig.swarm.apply(rig.app(tools=[]))
    before = rig.everything()

    for attempt, words in [
        (rig.swarm.promote, "no tool 'pay'"),
        (rig.swarm.rollback, "is the first"),
        (lambda: rig.swarm.rollback(1), "is the active one"),
        (lambda: rig.swarm.rollback(7), "from 1 to 1"),
        (lambda: rig.swarm.shadow(*files(rig, "nonsense")), r"tried\.cedar:1"),
    ]:
        with pytest.raises(pinfold.Invalid, match=words):
            attempt()

    assert rig.everything() == before


def test_the_commands_lead_from_a_shadow_to_a_new_version_and_back(cli, team):
    assert "There is no shadow" in cli("constitution", "shadow").out
    assert "there is no shadow" in cli("constitution", "promote", code=1).err
    cli("constitution", "shadow", write("open.cedar", "// \x1b[2J\n" + PERMIT_ALL))
    cli("send", "psst", "--from", "alice", "--to", "bob", "--tag", "secret", code=3)

    assert "deny, and would be allow: no-secrets" in cli("constitution", "shadow").out
    coming = cli("constitution", "diff", "shadow").out
    assert '-@id("no-secrets")\n' in coming
    assert "+// \\x1b[2J\n" in coming
    assert cli("constitution", "promote", "--json").json["version"] == 2
    assert cli("constitution", "diff").out.split("\n")[2:] == coming.split("\n")[2:]
    assert "no difference" in cli("constitution", "diff", "open.cedar").err
    assert "version 1 as version 3" in cli("constitution", "rollback").out
    assert [each["removed"] for each in cli("constitution", "history", "--json").objects][1][0] == "no-secrets"
    cli("constitution", "shadow", "open.cedar")
    cli("constitution", "shadow", "--end")
    assert cli("constitution", "shadow", "--json").json == {"id": None}
