"""Knowing a task again in a later turn of its thread."""

import re

from langgraph._internal._constants import (
    CONF,
    CONFIG_KEY_CHECKPOINT_MAP,
    CONFIG_KEY_CHECKPOINT_NS,
    CONFIG_KEY_CHECKPOINTER,
)

from pinfold.adapters.langgraph.deeds import TaskDeeds
from pinfold.adapters.langgraph.pauses import Pauses, task_known_as
from pinfold.adapters.langgraph.places import PLACE, Place, in_graph
from pinfold.adapters.langgraph.saver import TurnSaver
from pinfold.adapters.langgraph.tool_nodes import call_ids, tool_node_at
from pinfold.model.canonical import fingerprint
from pinfold.swarm.in_run import InRun

_TASK_ID = re.compile(r":[^|]*")


def join_thread(place: Place) -> None:
    """Gives the place what its task did and asked before, if it is in a turn of a thread.

    `update_state` gives tasks new ids and step numbers, so a task is known by where it was before any update.
    """
    task, settings = place.task, place.task.config[CONF]
    if not isinstance(saver := settings.get(CONFIG_KEY_CHECKPOINTER), TurnSaver):
        return
    checkpoints = list(settings[CONFIG_KEY_CHECKPOINT_MAP].values())
    step = task.config["metadata"]["langgraph_step"] - saver.origin_of(checkpoints[-1])[1]
    around = outer.deeds.task if (outer := PLACE.get()) and outer.deeds else None
    node = fingerprint(around, _TASK_ID.sub("", settings[CONFIG_KEY_CHECKPOINT_NS]), step)
    own, ids = fingerprint(node, task.path), call_ids(place) if tool_node_at(place) else None
    via = {}
    if outer and outer.deeds and isinstance(in_graph(), InRun):  # Inside a tool, its call is the task's effect.
        known_as = task_known_as(task) if task.path[-1] is True else place.invocation.known_as
        via = {**outer.deeds.via, outer.deeds.task: known_as}
    origin = saver.origin_of(checkpoints[0])[0]
    place.deeds = TaskDeeds(saver.deeds, origin, own if ids is None else node, own, ids, via)
    place.deeds.owe(in_graph())
    place.pauses = Pauses(task, place.deeds, saver.taken)
