"""Reads `engine.yaml`, and refuses any rule that could not work as its author meant."""

from collections.abc import Collection, Iterator, Mapping
from typing import Any

from pinfold.model.constitution import Source
from pinfold.model.engine import EnforcementRule, Engine
from pinfold.model.errors import nearest
from pinfold.model.receipt import ReceiptKind
from pinfold.model.verdict import CONSTITUTION_REASONS, DenyReason
from pinfold.rules import approvals, budgets, labels, tags, webhooks
from pinfold.rules.known import Known, Place
from pinfold.rules.yaml_file import YamlFile

RULES = "enforcement_rules"
_UNSUPPORTED = ("predicates", "scoring_rules", "procedures")
_REASONS_BY_KIND = {
    ReceiptKind.CONSTITUTION_DENY: CONSTITUTION_REASONS,
    ReceiptKind.CAPABILITY_DENY: frozenset(DenyReason) - CONSTITUTION_REASONS,
}
_REASONS_WITH_RULE_IDS = (
    None,
    DenyReason.FORBID_RULE_MATCHED,
    DenyReason.EVALUATION_ERROR,
    DenyReason.FACT_UNAVAILABLE,
)
_KINDS_WITHOUT_AGENT = (ReceiptKind.APP_APPLY, ReceiptKind.CONSTITUTION_ACTIVATE, ReceiptKind.CONSTITUTION_SHADOW)


def parse_engine(engine: Source) -> Engine:
    """For text that was accepted at activation."""
    return _engine_in(YamlFile(engine))


def check_engine(
    source: Source,
    forbid_ids: Collection[str],
    tools: Mapping[str, Mapping[str, Any]] | None = None,
    approval_roles: Collection[str] = (),
) -> Engine:
    document = YamlFile(source)
    engine = _engine_in(document)
    known_ids = frozenset(forbid_ids)
    names = set()
    for position, rule in enumerate(engine.enforcement_rules):
        if rule.name in names:
            what = f"another rule is already named {rule.name!r}"
            raise document.fault((RULES, position, "name"), what, "Give each rule its own name.")
        names.add(rule.name)
        for place, what, advice in _faults(rule, known_ids, bool(approval_roles)):
            raise document.fault((RULES, position, *place), what, advice)
    known = Known(known_ids, tools or {}, approval_roles)
    for section in (tags, labels, budgets, approvals, webhooks):
        for fault in section.faults(engine, known):
            raise document.fault(*fault)
    return engine


def _faults(rule: EnforcementRule, forbid_ids: Collection[str], asks: bool) -> Iterator[tuple[Place, str, str]]:
    trigger, at = rule.detect.trigger, ("detect", "trigger")
    kind, reason = trigger.receipt_kind, trigger.deny_reason
    if not rule.detect.time_window:
        yield ("detect", "time_window"), "a time_window of zero holds no receipts", "Give a duration such as 60s."
    if kind in _KINDS_WITHOUT_AGENT:
        yield (*at, "receipt_kind"), f"{kind} is the operator's receipt, and counts against no agent", ""
    if reason and reason not in _REASONS_BY_KIND.get(kind, ()):
        carrier = next(each for each, reasons in _REASONS_BY_KIND.items() if reason in reasons)
        yield (*at, "deny_reason"), f"{kind} never has the reason {reason}", f"Use receipt_kind: {carrier}."
    if trigger.forbid_rule_id and kind != ReceiptKind.CONSTITUTION_DENY:
        advice = f"Use receipt_kind: {ReceiptKind.CONSTITUTION_DENY}."
        yield (*at, "forbid_rule_id"), f"{kind} never names a rule", advice
    if trigger.forbid_rule_id and reason not in _REASONS_WITH_RULE_IDS:
        yield (*at, "forbid_rule_id"), f"a denial for {reason} never names a rule", "Leave out one of the two."
    compliance = rule.quarantine.compliance_check if rule.quarantine else None
    for place, rule_id in (
        ((*at, "forbid_rule_id"), trigger.forbid_rule_id),
        (("quarantine", "compliance_check", "no_more_of"), compliance.no_more_of if compliance else None),
    ):
        if rule_id and rule_id not in forbid_ids:
            advice = f"{nearest(rule_id, forbid_ids)} One with @approval asks, and so is never broken.".strip()
            yield (
                place,
                f"no forbid in the policy has the @id {rule_id!r}",
                advice if asks else nearest(rule_id, forbid_ids),
            )


def _engine_in(document: YamlFile) -> Engine:
    fields = document.mapping(RULES)
    fields.pop("schema_version", None)
    for key in _UNSUPPORTED:
        if fields.pop(key, None):
            raise document.fault((key,), f"{key} are not supported", "Remove them, or leave the list empty.")
    return document.validated(Engine, fields, ["schema_version", *_UNSUPPORTED])
