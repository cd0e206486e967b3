"""Knowing a task again in a later turn of its thread."""

import re

from langgraph._internal._constants import (
    CONF,
    CONFIG_KEY_CHECKPOINT_MAP,
    CONFIG_KEY_CHECKPOINT_NS,
    CONFIG_KEY_CHECKPOINTER,
)

from pinfold.adapters.langgraph.deeds import TaskDeeds
from pinfold.adapters.langgraph.pauses import Pauses
from pinfold.adapters.langgraph.places import PLACE, Place
from pinfold.adapters.langgraph.saver import TurnSaver
from pinfold.adapters.langgraph.tool_nodes import tool_node_at
from pinfold.model.canonical import fingerprint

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
    own, has_call_ids = fingerprint(node, task.path), tool_node_at(place) is not None
    origin = saver.origin_of(checkpoints[0])[0]
    place.deeds = TaskDeeds(saver.deeds, origin, node if has_call_ids else own, own, has_call_ids)
    place.pauses = Pauses(task, place.deeds, saver.taken)
