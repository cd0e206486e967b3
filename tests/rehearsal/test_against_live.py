"""Two real gates get the same requests. A replay of one's log under the other's rules must give its verdicts."""

import tempfile
from pathlib import Path

from hypothesis import given, settings
from hypothesis import strategies as st

from pinfold import Recipient
from tests.gate.rig import PERMIT, Rig, forbid
from tests.rehearsal.support import PAY, ask, govern, pay, replay

LABELS = "labels: {read: {tools: [look]}}\n"
RULES = [
    forbid("large", "context.args.amount > 60", PAY),
    forbid("leaks", 'context.tags.contains("leak")'),
    forbid("pricey", 'context.tags.contains("pricey") && resource.roles.contains("staff")'),
    forbid("tainted", 'context.labels.contains("read")'),
    forbid("chatty", "context.budgets.talk > 2"),
    ask("dear", "context.args.amount > 40"),
]
constitutions = st.tuples(
    st.sets(st.sampled_from(RULES)).map(lambda rules: "".join(sorted(rules)) + PERMIT),
    st.builds(
        "budgets:\n  talk: {{count: sends, per: agent{}}}\n  {}\ntags: {{{}}}\n".format,
        st.sampled_from(["", ", window: 90s", ", limit: 3"]),
        st.sampled_from(
            [
                "",
                "cash: {sum: amount, tools: pay, per: swarm, limit: 100}",
                "cash: {sum: amount, tools: pay, per: swarm, limit: 60, window: 2m}",
                "cash: {count: calls, per: run, limit: 2}",
            ]
        ).map(lambda budget: budget.replace("count: calls", "count: calls, tools: pay")),
        st.sampled_from(["", "pricey: {field: price, above: 5}", "pricey: {field: price, above: 50}"]),
    ).map(lambda engine: engine + LABELS),
)
requests = st.lists(
    st.one_of(
        st.tuples(st.just("pay"), st.sampled_from([10, 45, 70])),
        st.tuples(
            st.just("send"),
            st.sampled_from([{"price": 1}, {"price": 20}, "no JSON"]),
            st.sampled_from([(), ("leak",), ("pricey",)]),
            st.sampled_from(["bob", Recipient.for_swarm(), "nobody"]),
        ),
        st.tuples(st.sampled_from(["look", "wait", "new run"])),
    ),
    min_size=6,
    max_size=14,
)


def live(rig, constitution, script):
    """Gives each request's last receipt and outcome."""
    govern(rig, *constitution)
    run, verdicts = rig.start().id, []
    for kind, *details in script:
        if kind == "pay":
            verdicts.append(pay(rig, *details, run=run))
        elif kind == "send":
            payload, tags, to = details
            verdicts.append(rig.send(to=to, payload=payload, tags=tags, run=run))
        elif kind == "look":
            verdicts.append(rig.claim("look", run=run).verdict)
        elif kind == "wait":
            rig.wait("1m")
        else:
            run = rig.start().id
    return verdicts


@settings(max_examples=25, derandomize=True, deadline=None, database=None)
@given(constitutions, constitutions, requests)
def test_a_replay_predicts_each_verdict_of_a_live_gate(first, second, script):
    with tempfile.TemporaryDirectory() as one, tempfile.TemporaryDirectory() as other:
        recorded, control = Rig(Path(one), "").populate(), Rig(Path(other), "").populate()
        with recorded.swarm, control.swarm:
            past, expected = live(recorded, first, script), live(control, second, script)
            changed = []
            found, same = replay(recorded, *second, each=changed.append), replay(recorded, *first)

    now = {finding.receipt: finding.now for finding in changed}
    predicted = [next((now[r.id] for r in each.receipts if r.id in now), each.outcome) for each in past]
    assert predicted == [each.outcome for each in expected]
    assert (found.not_judged, found.unchanged + len(changed), same.unchanged) == (0, len(past), len(past))
