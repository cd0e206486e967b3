"""Refuses labels that could never be given or removed, and rules that wait for a label which nothing gives."""

from collections.abc import Collection, Iterator

from pinfold.model.constitution import Source
from pinfold.model.engine import Engine
from pinfold.model.errors import Invalid, nearest
from pinfold.model.labels import ANY, family
from pinfold.rules.cedar.members import members_asked_for
from pinfold.rules.known import Fault, Known


def faults(engine: Engine, known: Known) -> Iterator[Fault]:
    for label, rule in engine.labels.items():
        at = ("labels", label)
        if ANY in label and (label != family(label) or label.count(ANY) > 1 or not label.endswith(f":{ANY}")):
            yield at, f"the label {label!r} has a {ANY} in the wrong place", f"Write it as in vendor:{ANY}."
        for key, tools in (("tools", rule.tools), ("removed_by", rule.removed_by)):
            for position, tool in enumerate(tools):
                if tool not in known.tools:
                    advice = nearest(tool, known.tools) if known.tools else "`pinfold apply` records an app's tools."
                    yield (*at, key, position), f"there is no tool {tool!r}", advice
        for tool in sorted(set(rule.tools).intersection(rule.removed_by)):
            yield (*at, "removed_by"), f"{tool} both gives and removes {label!r}", "Leave it out of one list."


def check_named(policy: Source, declared: Collection[str]) -> None:
    """A misspelt label would leave its `forbid` asleep for ever. Takes a policy that Cedar has accepted."""
    families = {family(label) for label in declared}
    for attribute, label, line in members_asked_for(policy.text, ("labels", "foreign_labels")):
        at = f"{policy.name}:{line}"
        is_family = label.endswith(f":{ANY}") and label in families
        if is_family and attribute == "labels":
            raise Invalid(f"{at}: context.labels never holds {label!r}", "Only context.foreign_labels has families.")
        if not (is_family or label in declared or family(label) in declared):
            advice = nearest(label, declared) if declared else "Declare it under `labels:` in engine.yaml."
            raise Invalid(f"{at}: nothing gives the label {label[:128]!r}", advice)
