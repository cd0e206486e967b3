"""`pinfold agent`."""

import asyncio
from typing import TYPE_CHECKING, Annotated, Any

import typer

import pinfold
from pinfold.cli import options
from pinfold.cli.capabilities import capability_table
from pinfold.cli.options import AgentName, Expires, Json, named
from pinfold.cli.output import Output, short, when

if TYPE_CHECKING:
    from pinfold.swarm.views import AgentInfo, ChainInfo

Framework = Annotated[str, named("--framework", "NAME", "What it is built with, for rules to read.")]


def add(
    name: AgentName,
    framework: Framework = "python",
    tier: Annotated[
        str, named("--tier", "TIER", "minimal, standard, verifiable or supervisor.", options.tier)
    ] = "standard",
    roles: Annotated[list[str] | None, named("--role", "ROLE", "A role. Repeatable.")] = None,
    require_capability: Annotated[
        bool, typer.Option("--require-capability", help="Refuse whatever it does without a capability.")
    ] = False,
    expires: Expires = None,
    as_json: Json = False,
) -> None:
    """Admit an agent, with a new key."""
    with pinfold.Swarm.open() as swarm:
        swarm.add_agent(
            name,
            framework=framework,
            tier=tier,
            roles=roles or (),
            require_capability=require_capability,
            expires=expires,
        )
        Output(as_json).result(_fields(swarm, swarm.agent_info(name)), f"Admitted {name} at the {tier} tier.")


def register(name: AgentName, framework: Framework = "python", as_json: Json = False) -> None:
    """Join an open swarm as a new agent, without the operator."""
    with pinfold.Swarm.open() as swarm:
        swarm.register(name, framework=framework)
        agent = swarm.agent_info(name)
        Output(as_json).result(_fields(swarm, agent), f"Registered {name} at the {agent.tier} tier.")


def list_agents(as_json: Json = False) -> None:
    """List the agents and their standing."""
    out = Output(as_json)
    with pinfold.Swarm.open() as swarm:
        agents = sorted(swarm.agents(), key=lambda agent: agent.name)
        if as_json:
            for agent in agents:
                out.json(_fields(swarm, agent))
            return
    out.table(
        ("AGENT", "STANDING", "REPUTATION", "TIER", "APP", "ROLES"),
        [(a.name, a.standing, str(a.reputation), a.tier, a.app or "-", ", ".join(a.roles) or "-") for a in agents],
        "There are no agents. `pinfold apply` and `pinfold agent add` admit them.",
    )


def show(name: AgentName, as_json: Json = False) -> None:
    """Show an agent's standing, open chains and capabilities."""
    out = Output(as_json)
    with pinfold.Swarm.open() as swarm:
        agent, held = swarm.agent_info(name), swarm.capabilities(name)
        fields = _fields(swarm, agent)
    facts = {
        "Agent": agent.name,
        "Standing": agent.standing,
        "Reputation": agent.reputation,
        "Tier": agent.tier,
        "Roles": ", ".join(agent.roles) or "none",
        "Framework": agent.framework,
        "App": f"{agent.app or 'none'}{' (mail starts a run)' if agent.listens else ''}",
        "Passport": f"{short(agent.id)}{f', until {when(agent.expires_at)}' if agent.expires_at else ''}",
        "Key file": fields["key_file"],
        "Capabilities": f"{len(held) or 'none'}{' (every action needs one)' if agent.require_capability else ''}",
        "Open chains": len(agent.chains) or "none",
    }
    out.result(
        {**fields, "capabilities": [capability.model_dump(mode="json") for capability in held]},
        *(f"{heading:<14}{value}" for heading, value in facts.items()),
        *(f"  {_chain_line(name, chain)}" for chain in agent.chains),
    )
    if held and not as_json:
        out.say("")
        capability_table(out, held)


def revoke(name: AgentName, as_json: Json = False) -> None:
    """End an agent's passport, capabilities and runs."""
    with pinfold.Swarm.open() as swarm:
        swarm.revoke_agent(name)
        agent = swarm.agent_info(name)
        Output(as_json).result(_fields(swarm, agent), f"{name} is {agent.standing}.")


def release(
    name: AgentName,
    rule: Annotated[str | None, named("--rule", "RULE", "End only the chain of this enforcement rule.")] = None,
    as_json: Json = False,
) -> None:
    """End an agent's enforcement chains, and so its quarantine."""
    with pinfold.Swarm.open() as swarm:
        swarm.release(name, rule)
        agent = swarm.agent_info(name)
        Output(as_json).result(
            _fields(swarm, agent),
            f"Released {name}{f' from {rule}' if rule else ''}. It is {agent.standing}.",
            *(f"Still open: {_chain_line(name, chain)}" for chain in agent.chains),
        )


def readmit(name: AgentName, expires: Expires = None, as_json: Json = False) -> None:
    """Give a revoked, evicted or expired agent a new passport."""
    with pinfold.Swarm.open() as swarm:
        swarm.readmit(name, expires=expires)
        Output(as_json).result(
            _fields(swarm, swarm.agent_info(name)), f"Readmitted {name}, with a new key. What was revoked stays so."
        )


def countersign(
    name: AgentName,
    supervisor: Annotated[str, named("--as", "SUPERVISOR", "Another agent, of the supervisor tier.")],
    as_json: Json = False,
) -> None:
    """Agree, as a supervisor, to an agent's eviction."""
    with pinfold.Swarm.open() as swarm:
        chain = asyncio.run(swarm.agent(supervisor).countersign(name))
        agent = swarm.agent_info(name)
    Output(as_json).result(
        {"id": chain, "agent": name, "supervisor": supervisor, "standing": agent.standing},
        f"{supervisor} countersigned the eviction of {name}, which is {agent.standing}.",
        *(_chain_line(name, each) for each in agent.chains),
    )


def _fields(swarm: "pinfold.Swarm", agent: "AgentInfo") -> dict[str, Any]:
    from pinfold.swarm.swarm import core_of

    return {**agent.model_dump(mode="json"), "key_file": str(core_of(swarm).keyring.agent_file(agent.key_id))}


def _chain_line(name: str, chain: "ChainInfo") -> str:
    coming = f"{chain.next} at {when(chain.due)}" if chain.due else "nothing, until the operator releases it"
    needs = f" Eviction needs `pinfold countersign {name} --as SUPERVISOR`." if chain.awaits_countersign else ""
    return f"{chain.rule}: {chain.stage} since {when(chain.since)}. Next: {coming}.{needs}"
