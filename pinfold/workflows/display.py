"""Text for the Temporal UI, which reads summaries and details as Markdown."""

import re
from collections.abc import Iterator
from itertools import islice

from pinfold.model.envelope import Purpose
from pinfold.model.receipt import ReceiptKind
from pinfold.model.steps import Taken
from pinfold.model.verdict import DenyReason

_MARKUP = re.compile(r"[\\`*\[\]<>&~|#!:@]|(?<![^\W_])_|_(?![^\W_])")
_SUMMARY_BYTES = 190
_LABEL_CHARACTERS = 200
_SUCCESSES = ("returned", "allowed", "done")
_DENIALS = frozenset(DenyReason)
_SUBJECTS = ("call", "envelope", "request")
# The others are still among the receipts of the tool that made them.
_MOST_INNER_STEPS = 10


def shown(name: object) -> str:
    """A user's or an agent's text, as Markdown that shows it literally."""
    return _MARKUP.sub(lambda found: "\\" + found[0], " ".join(str(name)[:128].split()))


def summary(template: str, *names: object) -> str:
    return template.format(*map(shown, names)).encode(errors="replace")[:_SUMMARY_BYTES].decode(errors="ignore")


def label(step: Taken) -> str:
    """The type of a step's local activity, which is all that the UI's timeline shows of one."""
    what = step.what[:_LABEL_CHARACTERS]
    if step.verdict in _DENIALS:
        return f"{what}: denied ({step.verdict})"
    return what if step.verdict in _SUCCESSES else f"{what}: {step.verdict}"


def inner_steps(step: Taken) -> list[Taken]:
    """The calls and sends that a tool made from its own code, as its receipts tell them."""
    return list(islice(_inner_steps(step), _MOST_INNER_STEPS)) if step.shown_as == "call_tool" else []


def _inner_steps(step: Taken) -> Iterator[Taken]:
    seen: set[str] = set()
    for receipt in step.receipts:
        told, is_inside = receipt.evidence, bool(seen)
        subject = told.get("call") or told.get("envelope") or receipt.id
        is_begun = receipt.kind in (ReceiptKind.TOOL_CALL, ReceiptKind.ENVELOPE_SEND)
        if subject in seen or not (is_begun or (is_inside and "deny_reason" in told)):
            continue
        seen.add(subject)
        if not (is_inside and ("tool" in told or "to" in told)):
            continue
        deed = (
            f"calls {told['tool']}"
            if "tool" in told
            else f"{Purpose(told.get('purpose', 'message')).verb} {told['to']}"
        )
        own = tuple(each for each in step.receipts if subject in (each.id, *map(each.evidence.get, _SUBJECTS)))
        verdict = told.get("deny_reason") or own[-1].evidence.get("status", "allowed")
        yield step.model_copy(update={"what": f"{receipt.agent} {deed}", "verdict": verdict, "receipts": own})
