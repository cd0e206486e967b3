"""Activating a constitution, and recording the apps, tools and facts that it is checked against."""

import json
from collections.abc import Iterable
from typing import Any

from pinfold.gate.calling import lift_blocks
from pinfold.gate.informing import recorded_facts
from pinfold.gate.procedure import Procedure
from pinfold.model.constitution import Constitution, Deployment, Files, Shadow, ToolRecord
from pinfold.model.content import check_tags
from pinfold.model.errors import Invalid
from pinfold.model.receipt import ReceiptKind
from pinfold.model.settings import Settings
from pinfold.rules.constitution import Checked, check_constitution, check_fact, check_rules_apply, parse_engine
from pinfold.rules.tags import check_tool_tags
from pinfold.store import shadows, tables
from pinfold.store.records import AppRow, ConstitutionRow, ToolRow
from pinfold.store.transaction import Transaction


def signatures(tools: Iterable[ToolRecord]) -> dict[str, dict[str, Any]]:
    return {tool.name: json.loads(tool.parameters) for tool in sorted(tools, key=lambda tool: tool.name)}


def _check(tx: Transaction, constitution: Files, settings: Settings) -> Checked:
    policy, engine = constitution.sources
    tools = [row.record for row in tables.tools.all(tx)]
    facts = recorded_facts(tx)
    with tx.computing():
        checked = check_constitution(policy, engine, signatures(tools), settings, facts)
        check_tool_tags(checked.engine, engine.name, tools)
    return checked


class Activate(Procedure[Constitution]):
    by_agent = False
    by_operator = True
    embeds_request = False

    def take_effect(self) -> str:
        constitution, constitution_id, before = self.request, self.submission.id, self.ledger.swarm
        if _check(self.tx, constitution, self.ledger.settings).cedar_schema != constitution.cedar_schema:
            raise Invalid("the swarm's tools or facts changed while the constitution was being checked", "Try again.")
        if previous := tables.constitutions.find(self.tx, version=before.constitution_version):
            self.causes.append(previous.receipt_id)
        version = before.constitution_version + 1
        receipt_id = self.settle(ReceiptKind.CONSTITUTION_ACTIVATE, {"version": version})
        tables.constitutions.insert(self.tx, ConstitutionRow(version, constitution_id, constitution, receipt_id))
        tables.swarm.update(self.tx, {"id": before.id}, constitution_version=version, constitution_id=constitution_id)
        if parse_engine(constitution.sources[1]).labels:
            tables.swarm.update(self.tx, {"id": before.id}, labelled=True)
        self.ledger.reread_swarm()
        return constitution_id


class SetShadow(Procedure[Shadow]):
    by_agent = False
    by_operator = True
    embeds_request = False

    def take_effect(self) -> str:
        files, before = self.request.files, shadows.current.find(self.tx)
        if self.request.ends and self.request.ends != (before and before.id):
            raise Invalid("the shadow constitution was changed meanwhile", "Look at it again.")
        if files:
            _check(self.tx, files, self.ledger.settings)
        shadows.clear(self.tx)
        receipt_id = self.settle(ReceiptKind.CONSTITUTION_SHADOW, {"file": files and files.policy_file})
        if files:
            shadows.current.insert(self.tx, shadows.ShadowRow(self.submission.id, files, receipt_id, self.ledger.now))
        return self.submission.id


class Deploy(Procedure[Deployment]):
    by_agent = False
    by_operator = True
    embeds_request = False

    def take_effect(self) -> str:
        manifest = self.request.manifest
        self._tools_before, self._facts_before = tables.tools.all(self.tx), recorded_facts(self.tx)
        self._version_before = self.ledger.swarm.constitution_version
        self._assign_agents()
        self._forget(manifest.app)
        self._check_facts()
        tables.apps.insert(self.tx, AppRow(manifest.app, manifest))
        for tool in manifest.tools:
            check_tags(tool.tags, self.ledger.settings)
            # Apps that share a tool are applied one at a time, so each has its own timeout and safety.
            if (other := tables.tools.find(self.tx, name=tool.name)) and not other.record.is_judged_like(tool):
                raise Invalid(
                    f"the apps {manifest.app} and {other.app} have different tools named {tool.name!r}",
                    "Rules know a tool by its name alone, so rename one.",
                )
            tables.tools.insert(self.tx, ToolRow(tool.name, manifest.app, tool))
        evidence = {"app": manifest.app, "agents": len(manifest.agents), "tools": len(manifest.tools)}
        self.settle(ReceiptKind.APP_APPLY, evidence)
        for tool in manifest.tools:
            if tool.read_only:
                lift_blocks(self.ledger, tool.name)
        return self.submission.id

    def after_batch(self) -> None:
        version = self.ledger.swarm.constitution_version
        new_tools = tables.tools.all(self.tx) != self._tools_before
        if version and version == self._version_before and (new_tools or recorded_facts(self.tx) != self._facts_before):
            try:
                active = tables.constitutions.get(self.tx, version=version).document
                checked = _check(self.tx, active, self.ledger.settings)
                tools = [row.record for row in tables.tools.all(self.tx)]
                check_rules_apply(checked, tools, None, lambda: self._had_dead_rules(active))
            except Invalid as error:
                what = "tool" if new_tools else "fact"
                message = f"the active constitution does not fit the app's {what}s: {error.message}"
                raise Invalid(message, f"{error.advice} Change the rule and the {what} in one apply.".strip()) from None

    def _had_dead_rules(self, active: Files) -> bool:
        tools = [row.record for row in self._tools_before]
        try:
            checked = check_constitution(*active.sources, signatures(tools), self.ledger.settings, self._facts_before)
            check_rules_apply(checked, tools, None, lambda: False)
        except Invalid:
            return True
        return False

    def _check_facts(self) -> None:
        manifest = self.request.manifest
        others = {fact.name: (app.name, fact) for app in tables.apps.all(self.tx) for fact in app.manifest.facts}
        for fact in manifest.facts:
            check_fact(fact)
            app, other = others.get(fact.name, (manifest.app, fact))
            if other != fact:
                raise Invalid(
                    f"the apps {manifest.app} and {app} have different facts named {fact.name!r}",
                    "Rules know a fact by its name alone, so rename one.",
                )

    def _assign_agents(self) -> None:
        manifest = self.request.manifest
        former = {agent.name for agent in tables.agents.all(self.tx, app=manifest.app)}
        agents = self.tx.lock(former.union(manifest.agents))
        for name in former.difference(manifest.agents):
            tables.agents.update(self.tx, {"name": name}, app=None, listens=False)
        for name in manifest.agents:
            if self.ledger.lock_agent(name).self_registered:
                raise Invalid(
                    f"{name!r} is the name of an agent that registered itself",
                    "Rename yours, or revoke and readmit it.",
                )
            tables.agents.update(self.tx, {"name": name}, app=manifest.app, listens=name in manifest.listeners)
        # An app that has lost all its agents to this one was renamed.
        for other in {agent.app for agent in agents.values() if agent.app not in (None, manifest.app)}:
            if other and not tables.agents.find(self.tx, app=other):
                self._forget(other)

    def _forget(self, app: str) -> None:
        tables.apps.delete(self.tx, name=app)
        tables.tools.delete(self.tx, app=app)
