"""Every command, under its name and in the order of the help."""

from collections.abc import Callable, Mapping
from typing import Annotated

import typer

from pinfold.cli import (
    agents,
    approvals,
    attest,
    backups,
    binding,
    budgets,
    bundles,
    capabilities,
    codec,
    console,
    constitutions,
    deploying,
    doctor,
    erasing,
    founding,
    gateway,
    joining,
    log,
    mail,
    people,
    prompts,
    receipts,
    rehearsing,
    rotating,
    runs,
    versions,
    webhooks,
    why,
    witnesses,
)
from pinfold.cli.output import Output

Commands = Mapping[str, Callable[..., None]]

commands = typer.Typer(add_completion=False, rich_markup_mode=None, context_settings={"max_content_width": 120})


def _show_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        Output(as_json=False).say(f"pinfold {version('pinfold')}")
        raise typer.Exit


@commands.callback(no_args_is_help=True)
def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version and exit.")
    ] = False,
) -> None:
    """Run teams of AI agents as durable Temporal workflows, under rules that they cannot talk their way around.

    Start with `pinfold init`. State lives in ./.pinfold, or in $PINFOLD_HOME. Every command takes --json.

    Exit codes: 0 done, 1 failed, 2 usage, 3 denied.
    """


def _add(to: typer.Typer, members: Commands) -> typer.Typer:
    for name, command in members.items():
        to.command(name)(command)
    return to


def _add_group(name: str, summary: str, members: Commands) -> None:
    commands.add_typer(_add(typer.Typer(no_args_is_help=True), members), name=name, help=summary)


_add(
    commands,
    {
        "init": founding.init,
        "run": runs.run,
        "up": deploying.up,
        "apply": deploying.apply,
        "worker": deploying.worker,
        "why": why.why,
        "doctor": doctor.doctor,
        "runs": runs.list_runs,
        "retry": runs.retry,
        "resolve": runs.resolve,
        "approvals": approvals.list_approvals,
        "approve": approvals.approve,
        "reject": approvals.reject,
        "prompts": prompts.list_prompts,
        "answer": prompts.answer,
        "receipts": receipts.receipts,
        "budgets": budgets.budgets,
        "send": mail.send,
        "attest": attest.attest,
        "inbox": mail.inbox,
        "countersign": agents.countersign,
        "key": log.key,
        "checkpoint": log.checkpoint,
        "proof": log.proof,
        "export": bundles.export,
        "verify": bundles.verify,
        "erase": erasing.erase,
        "backup": backups.backup,
        "restore": backups.restore,
        "held": backups.held,
        "move": backups.move,
        "bind": binding.bind,
        "console": console.console,
        "login": console.login,
        "logout": console.logout,
        "serve": gateway.serve,
        "invite": gateway.invite,
        "join": joining.join,
        "witness": witnesses.witness,
    },
)
_add_group(
    "agent",
    "Admit, inspect, stop and release agents.",
    {
        "add": agents.add,
        "register": agents.register,
        "list": agents.list_agents,
        "show": agents.show,
        "revoke": agents.revoke,
        "release": agents.release,
        "readmit": agents.readmit,
        "countersign": agents.countersign,
    },
)
_add_group(
    "cap",
    "Issue, narrow, check and revoke capabilities.",
    {
        "issue": capabilities.issue,
        "attenuate": capabilities.attenuate,
        "check": capabilities.check,
        "revoke": capabilities.revoke,
        "list": capabilities.list_capabilities,
    },
)
_add_group(
    "constitution",
    "Try, activate and undo the swarm's rules.",
    {
        "check": constitutions.check,
        "test": rehearsing.run_cases,
        "replay": rehearsing.replay,
        "shadow": rehearsing.shadow,
        "promote": versions.promote,
        "activate": constitutions.activate,
        "history": versions.history,
        "diff": versions.diff,
        "rollback": versions.rollback,
    },
)
_add_group(
    "person",
    "Enrol, list and revoke the people who answer approvals.",
    {"add": people.add, "keygen": people.keygen, "list": people.list_people, "revoke": people.revoke},
)
_add_group("webhook", "Inspect the webhooks.", {"list": webhooks.list_webhooks, "secret": webhooks.secret})
_add_group(
    "witnesses",
    "Choose who cosigns the log.",
    {"add": witnesses.add, "list": witnesses.list_witnesses, "remove": witnesses.remove},
)
_add_group(
    "host",
    "Use a swarm that you have joined, and keep its evidence.",
    {
        "list": joining.list_hosts,
        "send": joining.send,
        "inbox": joining.inbox,
        "sync": joining.sync,
        "receipts": joining.receipts,
        "key": joining.key,
        "checkpoint": joining.checkpoint,
        "export": joining.export,
        "rotate": joining.rotate,
        "erase": joining.erase,
        "dismiss": joining.dismiss,
    },
)
_add_group(
    "rotate",
    "Replace a key with one that it signs.",
    {"agent": rotating.agent, "operator": rotating.operator, "log": rotating.log},
)
_add_group(
    "codec", "Encrypt what Temporal stores.", {"keygen": codec.keygen, "token": codec.token, "serve": codec.serve}
)
