"""What the tests of checkpointed threads share."""

import sqlite3

from langchain_core.messages import BaseMessage
from langgraph.checkpoint.sqlite import SqliteSaver

THREAD = {"configurable": {"thread_id": "t1"}}


def on_disk(path):
    """Each has a connection of its own, as another process would."""
    connection = sqlite3.connect(path, check_same_thread=False)
    connection.execute("PRAGMA synchronous = OFF")
    return SqliteSaver(connection)


def turn(swarm, input=None, **options):
    return swarm.run("desk", input, session="t1", **options)


def plain(value):
    """Without the ids, which differ from one thread to another."""
    if isinstance(value, BaseMessage):
        return value.type, value.content
    if isinstance(value, dict):
        return {key: plain(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [plain(each) for each in value]
    return value.value if hasattr(value, "response_schema") else value


def history(saver, graph):
    """Of the graph as its user reads it, and of every namespace as it is stored. It must be one line of descent."""
    states = list(graph.get_state_history(THREAD))
    parents = [each.parent_config and each.parent_config["configurable"]["checkpoint_id"] for each in states]
    assert parents == [*(each.config["configurable"]["checkpoint_id"] for each in states[1:]), None]
    seen = [(plain(each.values), each.next, plain(each.interrupts)) for each in states]
    stored = [
        (
            [part.partition(":")[0] for part in each.config["configurable"]["checkpoint_ns"].split("|")],
            {key: value for key, value in each.metadata.items() if key != "parents"},
            sorted(channel for _, channel, _ in each.pending_writes),
        )
        for each in sorted(saver.list(None), key=lambda each: each.checkpoint["id"])
    ]
    return seen, stored
