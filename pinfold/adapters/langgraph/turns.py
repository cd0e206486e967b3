"""One invocation of an agent's graph: with a session and a checkpointer, a turn of that thread."""

from typing import Any, cast

from langchain_core.runnables import RunnableConfig
from langgraph._internal._config import ensure_config
from langgraph._internal._constants import (
    CONF,
    CONFIG_KEY_CACHE,
    CONFIG_KEY_CHECKPOINTER,
    CONFIG_KEY_DURABILITY,
    CONFIG_KEY_RUNTIME,
)
from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.runtime import Runtime
from langgraph.store.base import BaseStore
from langgraph.types import Command

from pinfold.adapters.langgraph.context import first_fields
from pinfold.adapters.langgraph.inputs import as_declared, fitted, read_input
from pinfold.adapters.langgraph.invocations import INPUT_NAME
from pinfold.adapters.langgraph.leftovers import with_leftovers
from pinfold.adapters.langgraph.places import Graph
from pinfold.adapters.langgraph.saver import TurnSaver
from pinfold.adapters.langgraph.tasks import CALLS_STAND_ALONE
from pinfold.adapters.langgraph.values import digest
from pinfold.app.acting import acting
from pinfold.app.catalog import Catalog
from pinfold.model.errors import Invalid
from pinfold.swarm.in_run import InRun


def has_checkpointer(graph: Graph, catalog: Catalog) -> bool:
    is_supplied = "checkpointer" in catalog.resources.names and graph.checkpointer is not False
    return is_supplied or isinstance(graph.checkpointer, BaseCheckpointSaver)


async def take_turn(name: str, graph: Graph, input: Any) -> Any:
    """Gives the final state."""
    now = cast(InRun, acting())
    caller, catalog = now.caller, cast(Catalog, now.catalog)
    input = read_input(now, input)
    could_have_no_types = caller.message is not None or isinstance(input, str)
    nodes = now.note("first nodes", list(graph.nodes))
    now.note(CALLS_STAND_ALONE, now.is_carried_over)
    # What a node cache holds could be gone, or be different, on a replay.
    settings = {CONFIG_KEY_CHECKPOINTER: None, CONFIG_KEY_CACHE: None, "thread_id": caller.session or caller.run}
    config = RunnableConfig(configurable=first_fields() | settings)
    if graph.store is None and "store" in catalog.resources.names:
        config[CONF][CONFIG_KEY_RUNTIME] = Runtime(store=_supplied(catalog, "store", BaseStore))

    async def invoke(input: Any) -> Any:
        # A typed input is not used for this, since an object's digest need not be the same in every process.
        config[CONF][INPUT_NAME] = "typed" if caller.is_typed else digest([nodes, input])
        if could_have_no_types:
            input = await as_declared(now, name, graph, input)
        return await graph.ainvoke(input, config, context=caller.context)

    if caller.session is None or not has_checkpointer(graph, catalog):
        if isinstance(input, Command) and input.resume is not None:
            advice = "Give the graph a checkpointer and the run its `session`. A prompt is answered with `answer`."
            raise Invalid(f"{name} has no thread to resume", advice)
        return await invoke(input if isinstance(input, Command) else fitted(name, graph, input))

    own = graph.checkpointer
    own = own if isinstance(own, BaseCheckpointSaver) else _supplied(catalog, "checkpointer", BaseCheckpointSaver)
    saver = TurnSaver(graph._apply_checkpointer_allowlist(own), now)  # type: ignore[arg-type]
    # No node starts before its checkpoint is saved, so the thread knows of every call that was asked for.
    config[CONF] |= {CONFIG_KEY_CHECKPOINTER: saver, CONFIG_KEY_DURABILITY: "sync"}
    head = await saver.open(ensure_config(graph.config, config))
    if isinstance(input, Command):
        if head is None and input.resume is not None:
            raise Invalid(f"the thread {caller.session!r} of {name} is empty, so there is nothing to resume")
    elif head is None:
        input = fitted(name, graph, input)
    elif input is not None:
        input = await with_leftovers(graph, saver, head, fitted(name, graph, input))
    return await invoke(input)


def _supplied(catalog: Catalog, name: str, kind: type[Any]) -> Any:
    if not isinstance(found := catalog.resources.get(name), kind):
        advice = f"Have its factory give a `{kind.__name__}`, or give the resource another name."
        raise Invalid(f"the resource {name!r}, which is for the app's graphs, is a {type(found).__name__}", advice)
    return found
