from tests.gate.rig import PERMIT, forbid, reason

NO_PAYING = forbid("no-paying", 'context.labels.contains("untrusted")', '== Yutha::Action::"tool:pay"')
APART = forbid("apart", 'resource.roles.contains("staff") && context.foreign_labels.contains("vendor:*")')
POLICY = NO_PAYING + APART + PERMIT
ENGINE = """\
labels:
  untrusted: {tools: [look], removed_by: [review]}
  vendor:*: {roles: [staff]}
"""


def govern(rig, policy=POLICY, engine=ENGINE):
    files = {rig.folder / "constitution.cedar": policy, rig.folder / "engine.yaml": engine}
    for file, text in files.items():
        file.write_text(text, encoding="utf-8")
    return rig.swarm.activate(*files)


def started(rig, agent="alice", **origin):
    return rig.start(agent, **origin).or_raise().id


def read(rig, run, tool="look", agent="alice", **fields):
    """A whole call. Returns the verdict on its result."""
    claim = rig.claim(tool, {"summary": ""} if tool == "review" else None, run=run, agent=agent, **fields)
    claim.verdict.or_raise()
    return rig.report(claim, run=run, agent=agent)


def carried(rig, run, agent="alice"):
    """The labels of an envelope that the run sends now."""
    envelope = rig.send(agent, "alice", run=run).or_raise().id
    return list(next(message.labels for message in rig.swarm.inbox("alice") if message.id == envelope))


def may_pay(rig, run, agent="alice"):
    claim = rig.claim("pay", run=run, agent=agent)
    if claim.verdict.allowed:
        rig.report(claim, run=run, agent=agent)
    else:
        assert (reason(claim.verdict), claim.verdict.denial.rule_ids) == ("forbid_rule_matched", ("no-paying",))
    return claim.verdict.allowed


def evidence(verdict, kind):
    return next(receipt.evidence for receipt in verdict.receipts if receipt.kind == kind)
