"""Entering a graph that has a passport of its own is a handoff, and the gate judges it."""

from langgraph.pregel import Pregel
from langgraph.types import Command, Send

from pinfold.adapters.langgraph.places import Graph, Invocation, Place
from pinfold.app.stepping import Stepping

HANDOFF_TAG = "langgraph_handoff"


def passport_of(now: Stepping, graph: object) -> str | None:
    if not (now.catalog and isinstance(graph, Pregel)):
        return None
    graphs = {name: each.source for name, each in now.catalog.members.items() if isinstance(each.source, Pregel)}
    # `with_config` makes a copy, which shares the nodes. It must not be a way round the passport.
    copies = [name for name, each in graphs.items() if each.nodes == graph.nodes]
    return next((name for name in copies if graphs[name] is graph), copies[0] if copies else None)


async def enter(now: Stepping, graph: Graph, outer: Place | None) -> Stepping:
    """Whoever acts inside the graph. Raises `Denied`."""
    passport = passport_of(now, graph)
    if passport is None or passport == now.caller.agent:
        return now
    if outer and outer.granted == passport:
        return now.as_agent(passport)
    return await now.hand_off(now.caller.agent, passport, passport, "{}", HANDOFF_TAG)


async def follow(now: Stepping, place: Place, command: Command[str]) -> None:
    """Judges a command's jump as the handoff of the agent that gave it, which can then still hear of a denial."""
    outward = command.graph is not None
    invocation = (place.invocation.outer and place.invocation.outer.invocation) if outward else place.invocation
    for target in [command.goto] if isinstance(command.goto, str | Send) else command.goto:
        node = target.node if isinstance(target, Send) else target
        if invocation and (passport := _passport_at(now, invocation, node)):
            if passport != now.caller.agent:
                await now.hand_off(now.caller.agent, passport, passport, "{}", HANDOFF_TAG)
            place.handed.append((outward, node, passport))


def take_grant(invocation: Invocation, node: str) -> str | None:
    if grant := next((each for each in invocation.handed if each[0] == node), None):
        invocation.handed.remove(grant)
    return grant[1] if grant else None


def pass_on(invocation: Invocation, handed: list[tuple[bool, str, str]]) -> None:
    """Gives a finished task's handoffs to the graph whose node is to take them."""
    for outward, node, passport in handed:
        if not outward:
            invocation.handed.append((node, passport))
        elif invocation.outer:
            invocation.outer.handed.append((False, node, passport))


def _passport_at(now: Stepping, invocation: Invocation, name: str) -> str | None:
    node = invocation.graph.nodes.get(name)
    return (
        next(filter(None, (passport_of(now, each) for each in [node.bound, *node.subgraphs])), None) if node else None
    )
