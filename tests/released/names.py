"""The names that stored data depends on. `python -m tests.released.names` adds today's to `names.json`.

It never drops one. Take a name out by hand, in the commit whose migration makes the data that has it readable.
"""

import dataclasses
import enum
import importlib
import json
import logging
import pkgutil
import sys
import typing
from collections import defaultdict
from pathlib import Path

from pydantic import BaseModel
from temporalio import activity, workflow

import pinfold
from pinfold.adapters.langgraph.deeds import Record
from pinfold.adapters.temporal.stamps import Stamp
from pinfold.app.acting import Caller
from pinfold.migrations.format_1.journal import Index
from pinfold.model.calls import Outcome
from pinfold.model.documents import Document
from pinfold.model.envelope import Draft, Message
from pinfold.model.errors import PinfoldError
from pinfold.model.receipt import Stub
from pinfold.model.runs import RunInput
from pinfold.model.steps import Entry, Event
from pinfold.model.verdict import Verdict
from pinfold.store.columns import Coded
from pinfold.store.everything import metadata
from pinfold.swarm.journal import Opening

PINNED = Path(__file__).with_name("names.json")
WHY = {
    "tables": "Users' stores have these tables and columns, and these fields and values in them.",
    "documents": "Signed documents have these types and fields. No migration can change what was signed.",
    "workflows": "Open runs' histories, and users' own Temporal clients, have these names and fields.",
    "activities": "Open runs' histories have these activities, with these fields in their inputs and results.",
    "journal": "Open runs' journals, threads' records and histories hold JSON with these fields.",
    "sends": "A send's step id hashes the fields that differ from these defaults. With a new id it is sent again.",
    "errors": "Journals name an error by its module and class, and histories by its class. A resumed run would no "
    "longer catch it.",
    "loggers": "Users' logging settings name these.",
}
# Like documents, these are listed once, and not in each place that holds one.
_SHARED = {"caller": Caller, "message": Message, "receipt": Stub, "verdict": Verdict, "draft": Draft, "step": Entry}
# The layers whose errors can pass through an agent's code.
_RAISING_IN_RUNS = ("pinfold.model", "pinfold.app", "pinfold.swarm", "pinfold.adapters")


def fields(kind, path=""):
    """Those of a type as JSON, nested ones as `outer.inner`, and a choice's values as `field=value`."""
    if typing.get_origin(kind) is typing.Literal:
        yield from (f"{path}={value}" for value in typing.get_args(kind))
    elif arguments := typing.get_args(kind):
        yield from (name for each in arguments for name in fields(each, path))
    elif isinstance(kind, enum.EnumType):
        yield from (f"{path}={each.value}" for each in kind)
    elif isinstance(kind, type) and not (path and issubclass(kind, (Document, *_SHARED.values()))):
        for name, inner in _annotations(kind).items():
            yield (place := f"{path}.{name}".lstrip("."))
            yield from fields(inner, place)


def _annotations(kind):
    if issubclass(kind, BaseModel):
        return {field.alias or name: field.annotation for name, field in kind.model_fields.items()}
    return typing.get_type_hints(kind) if dataclasses.is_dataclass(kind) else {}


def _signature(arguments, result):
    return [*(name for each in arguments for name in fields(each, "input")), *fields(result, "result")]


def _classes():
    for module in pkgutil.walk_packages(pinfold.__path__, "pinfold."):
        if ".store.migrations" not in module.name:
            members = vars(importlib.import_module(module.name)).values()
            yield from (each for each in members if isinstance(each, type) and each.__module__ == module.name)


def present():
    """For each group of `WHY`, the names under each owner."""
    found = {group: defaultdict(set) for group in WHY}
    for kind in list(_classes()):
        if issubclass(kind, Document) and isinstance(name := kind.model_fields["type"].default, str):
            found["documents"][name].update(set(fields(kind)) - set(fields(Document)) - {f"type={name}"})
        if issubclass(kind, PinfoldError) and kind.__module__.startswith(_RAISING_IN_RUNS):
            found["errors"][kind.__module__].add(kind.__name__)
        if flow := workflow._Definition.from_class(kind):
            found["workflows"][flow.name].update(flow.signals, flow.queries, _signature(flow.arg_types, flow.ret_type))
        for method in filter(callable, vars(kind).values()):
            if (task := activity._Definition.from_callable(method)) and task.name:
                found["activities"][task.name].update(_signature(task.arg_types, task.ret_type))
    for module, errors in pinned().get("errors", {}).items():
        # One that has moved is still found, as long as its old module imports it.
        found["errors"][module].update(name for name in errors if hasattr(sys.modules.get(module), name))
    found["documents"]["each"].update(fields(Document))
    found["workflows"]["AgentRun"].update(fields(RunInput, "input"))

    for table in metadata.tables.values():
        for column in table.columns:
            # A model's column decodes with one of its methods, and a choice's with the enum itself.
            decode = column.type.decode if isinstance(column.type, Coded) else None
            found["tables"][table.name].update([column.name], fields(getattr(decode, "__self__", decode), column.name))
    stored = {"opening": Opening, "outcome": Outcome, "deed": Record, "event": Event, "index": Index, "stamp": Stamp}
    for name, kind in (stored | _SHARED).items():
        found["journal"][name].update(fields(kind))
    for name, field in Draft.model_fields.items():
        found["sends"]["draft"].add(name if field.is_required() else f"{name}={field.default}")
    for module in (module for name, module in sys.modules.items() if name.startswith("pinfold.")):
        found["loggers"]["logging"].update(
            each.name for each in vars(module).values() if isinstance(each, logging.Logger)
        )
    return found


def pinned():
    groups = json.loads(PINNED.read_text())
    return {group: {owner: set(names.split()) for owner, names in groups[group].items()} for group in groups}


if __name__ == "__main__":
    names = present()
    for group, owners in pinned().items():
        for owner, earlier in owners.items():
            names[group][owner] |= earlier
    texts = {group: {owner: " ".join(sorted(each)) for owner, each in names[group].items()} for group in names}
    PINNED.write_text(json.dumps(texts, indent=1, sort_keys=True) + "\n")
