"""A swarm with something on every page."""

from pinfold.model.content import Content
from pinfold.model.runs import InputRequest
from tests.gate.rig import POLICY, QUARANTINE_AT_ONCE, forbid, rule
from tests.rehearsal.support import ask, files, pay

SUPERVISED = rule("spam", "forbid_rule_id: no-spam", quarantine="escalate_after: 0s", evict="escalate_after: 0s")


def fill(rig, text="plain"):
    """`text` goes into a name, a tag, a payload, an argument, a rule, an end user's id and a question."""
    rig.govern(f"// {text}\n" + ask("dear", "context.args.amount > 40") + POLICY, QUARANTINE_AT_ONCE + SUPERVISED)
    rig.swarm.shadow(*files(rig, f"// {text}\n" + forbid("quiet", "true") + POLICY))
    rig.swarm.add_person("olive", ["clerk"])
    rig.swarm.add_agent("warden", tier="supervisor")
    rig.swarm.add_agent(text, roles=[text])
    rig.issue(text, never_if_tagged=[f"not {text}"])
    run = rig.run_for(text)
    rig.report(rig.claim("look", {"word": text}, run=run), run=run)
    rig.send(to=text, payload=text, tags=[text], run=run)
    rig.claim("pay", {"amount": 50, "memo": text}, step="waits", run=run)
    for _ in range(2):
        rig.claim("pay", {"amount": 5, "memo": text}, step="cut off", run=run)
    pay(rig, 5, run=run)
    question = Content.of(text, "the question")
    rig.core.actor("alice").submit(InputRequest, None, question, run=run, payload_digest=question.digest)
    rig.gate.advance(rig.send(text, payload=text, tags=["leak", text], automatic=True).receipts[-1].evidence["chain"])
    rig.gate.advance(rig.offend("bob", "spam"))
    rig.swarm.shadow_report()
    return run
