"""Where a session's turn starts when it is asked to continue with the last agent."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from agents import Agent, Handoff

from pinfold.adapters.openai_agents.governing import HANDOFF_TAG, guarded_as
from pinfold.adapters.openai_agents.graph import handoff_target, reachable
from pinfold.app.stepping import Stepping
from pinfold.model.errors import Denied, LimitExceeded


def last_of(agent: Agent[Any], passport: str) -> dict[str, str]:
    return {"openai_agent": agent.name, "passport": passport}


async def first_of_turn(
    now: Stepping, named: Agent[Any], agents: Mapping[str, Agent[Any]], passports: Mapping[str, str]
) -> tuple[Agent[Any], Stepping]:
    """The last agent, if it is still there and the gate allows a handoff to it. Otherwise the named one.

    An agent behind a handoff's filter must be reached through it, or it would read all that the filter had removed.
    """
    # The session's last turn may have been another framework's.
    last = now.caller.last if isinstance(now.caller.last, dict) else {}
    agent = agents.get(last.get("openai_agent", ""))
    if agent is None or agent is named:
        return named, now
    passport = passports.get(agent.name, last["passport"])
    may_continue = passport in passports.values() and not _is_behind_a_filter(agent, named)
    if now.note("continues with the last agent", may_continue):
        with suppress(Denied, LimitExceeded):
            its_turn = await now.hand_off(named.name, agent.name, passport, "", HANDOFF_TAG, unchosen=True)
            return guarded_as(named, agent, now), its_turn
    return named, now


def _is_behind_a_filter(agent: Agent[Any], named: Agent[Any]) -> bool:
    handoffs = (each for source in reachable([named]).values() for each in source.handoffs)
    targets = [handoff_target(each) for each in handoffs if isinstance(each, Handoff) and each.input_filter]
    return any(target is None or agent.name in reachable([target]) for target in targets)
