"""`pinfold agent`."""

import asyncio
from typing import TYPE_CHECKING, Annotated, Any

import typer

import pinfold
from pinfold.cli import options
from pinfold.cli.capabilities import capability_table
from pinfold.cli.options import AgentName, Expires, Json, Limit, named
from pinfold.cli.output import Output
from pinfold.model.showing import short, when

if TYPE_CHECKING:
    from pinfold.swarm.views import AgentInfo, CaseInfo, ChainInfo

Framework = Annotated[str, named("--framework", "NAME", "What it is built with, for rules to read.")]
OnBehalfOf = Annotated[str | None, named("--on-behalf-of", "USER", "As it acts for this end user: an id or pseudonym.")]
_SHOWN_CASES = 20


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
        [
            (
                a.name,
                a.standing,
                str(a.reputation),
                a.tier,
                "(outside)" if a.outside else a.app or "-",
                ", ".join(a.roles) or "-",
            )
            for a in agents
        ],
        "There are no agents. `pinfold apply` and `pinfold agent add` admit them.",
    )


def show(name: AgentName, on_behalf_of: OnBehalfOf = None, limit: Limit = _SHOWN_CASES, as_json: Json = False) -> None:
    """Show an agent's standing, open chains and capabilities, and the latest end users that it has a case with."""
    out = Output(as_json)
    with pinfold.Swarm.open() as swarm:
        agent, held = swarm.agent_info(name, on_behalf_of=on_behalf_of), swarm.capabilities(name)
        cases = [] if on_behalf_of else swarm.cases(name, limit)
        fields = _fields(swarm, agent)
    facts = {
        "Agent": _who(agent.name, on_behalf_of),
        "Standing": agent.standing,
        "Reputation": agent.reputation,
        "Tier": agent.tier,
        "Roles": ", ".join(agent.roles) or "none",
        "Framework": agent.framework,
        "App": f"{agent.app or 'none'}{' (mail starts a run)' if agent.listens else ''}",
        "Passport": f"{short(agent.id)}{f', until {when(agent.expires_at)}' if agent.expires_at else ''}",
        "Key file": fields["key_file"] or "none: it joined from outside",
        "Capabilities": f"{len(held) or 'none'}{' (every action needs one)' if agent.require_capability else ''}",
        "Open chains": len(agent.chains) or "none",
    }
    out.result(
        {
            **fields,
            "capabilities": [capability.model_dump(mode="json") for capability in held],
            "latest_cases": [case.model_dump(mode="json") for case in cases],
        },
        *(f"{heading:<14}{value}" for heading, value in facts.items()),
        *(f"  {_chain_line(name, chain)}" for chain in agent.chains),
    )
    if cases and not as_json:
        _case_table(out, cases, agent.cases)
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
    on_behalf_of: OnBehalfOf = None,
    as_json: Json = False,
) -> None:
    """End an agent's enforcement chains, and so its quarantine. For one end user, an eviction too."""
    with pinfold.Swarm.open() as swarm:
        swarm.release(name, rule, on_behalf_of=on_behalf_of)
        agent = swarm.agent_info(name, on_behalf_of=on_behalf_of)
        Output(as_json).result(
            _fields(swarm, agent),
            f"Released {_who(name, on_behalf_of)}{f' from {rule}' if rule else ''}. It is {agent.standing}.",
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
    on_behalf_of: OnBehalfOf = None,
    as_json: Json = False,
) -> None:
    """Agree, as a supervisor, to an agent's eviction."""
    with pinfold.Swarm.open() as swarm:
        chain = asyncio.run(swarm.agent(supervisor).countersign(name, on_behalf_of=on_behalf_of))
        agent = swarm.agent_info(name, on_behalf_of=on_behalf_of)
    Output(as_json).result(
        {"id": chain, "agent": name, "supervisor": supervisor, "standing": agent.standing},
        f"{supervisor} countersigned the eviction of {_who(name, on_behalf_of)}, which is {agent.standing}.",
        *(_chain_line(name, each) for each in agent.chains),
    )


def _fields(swarm: "pinfold.Swarm", agent: "AgentInfo") -> dict[str, Any]:
    from pinfold.swarm.swarm import core_of

    key_file = None if agent.outside else str(core_of(swarm).keyring.agent_file(agent.key_id))
    return {**agent.model_dump(mode="json"), "key_file": key_file}


def _who(name: str, on_behalf_of: str | None) -> str:
    return f"{name} for {on_behalf_of}" if on_behalf_of else name


def _case_table(out: Output, cases: "list[CaseInfo]", total: int) -> None:
    from pinfold.model.end_users import NOBODY

    def row(case: "CaseInfo") -> tuple[str, ...]:
        whom = "(no end user)" if case.acting_for == NOBODY else case.acting_for
        chains = "; ".join(
            f"{chain.rule}: {chain.stage}{', needs a countersignature' if chain.awaits_countersign else ''}"
            for chain in case.chains
        )
        return whom, case.on_behalf_of or "-", case.standing, when(case.changed_at), chains or "-"

    out.say(
        f"{'Cases':<14}{total:,}{f' (the latest {len(cases)}; raise --limit for more)' if total > len(cases) else ''}"
    )
    out.say("")
    out.table(("PSEUDONYM", "END USER", "STANDING", "CHANGED", "OPEN CHAINS"), list(map(row, cases)), "")


def _chain_line(name: str, chain: "ChainInfo") -> str:
    from pinfold.model.end_users import ANYONE, end_user_in, in_words

    whose = "" if chain.acting_for == ANYONE else f" ({in_words(name, chain.acting_for)})"
    coming = f"{chain.next} at {when(chain.due)}" if chain.due else "nothing, until the operator releases it"
    option = f" --on-behalf-of {chain.acting_for}" if end_user_in(chain.acting_for) else ""
    needs = f" Eviction needs `pinfold countersign {name} --as SUPERVISOR{option}`." if chain.awaits_countersign else ""
    return f"{chain.rule}{whose}: {chain.stage} since {when(chain.since)}. Next: {coming}.{needs}"
