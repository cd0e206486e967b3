"""Checking, trying, activating and undoing constitutions."""

from collections.abc import Callable
from datetime import timedelta
from functools import partial
from pathlib import Path

from pinfold.audit.bundle import Progress
from pinfold.model.base import Frozen
from pinfold.model.constitution import Shadow, Source
from pinfold.model.documents import Request
from pinfold.model.errors import Invalid
from pinfold.model.rehearsal import Finding, Replayed
from pinfold.model.times import duration
from pinfold.model.verdict import Verdict
from pinfold.rules.constitution import Checked
from pinfold.store import shadows, tables
from pinfold.swarm import orders, versions
from pinfold.swarm.core import Core
from pinfold.swarm.rehearsal import shadowing
from pinfold.swarm.rehearsal.replaying import replay


class ConstitutionInfo(Frozen):
    id: str | None
    """None unless it was activated, like `version`."""
    version: int | None
    rule_ids: tuple[str, ...]
    enforcement_rules: tuple[str, ...]
    warnings: tuple[str, ...]


class Constitutions:
    """The part of `Swarm` that is about its constitution. Without `engine`, a method takes the present one."""

    _core: Core

    def check_constitution(self, policy: str | Path, engine: str | Path | None = None) -> ConstitutionInfo:
        """Raises what `activate` would, and changes nothing."""
        return self._describe(self._check(*self._sources(policy, engine)), None)

    def activate(self, policy: str | Path, engine: str | Path | None = None) -> ConstitutionInfo:
        """Puts the files in force."""
        return self._activate(*self._sources(policy, engine))

    def replay(
        self,
        policy: str | Path,
        engine: str | Path | None = None,
        *,
        since: str | timedelta | None = None,
        progress: Progress | None = None,
        each: Callable[[Finding], object] | None = None,
    ) -> Replayed:
        """Judges recorded requests under the files, and changes nothing. `each` is told of all but the unchanged."""
        sources, span = self._sources(policy, engine), None if since is None else duration(since, "since")
        warnings = self._describe(self._check(*sources), None).warnings
        return replay(self._core, orders.files(*sources), span, progress, each).model_copy(
            update={"warnings": warnings}
        )

    def shadow(self, policy: str | Path, engine: str | Path | None = None) -> ConstitutionInfo:
        """From now on requests are also judged under the files, to no effect. It displaces any other shadow."""
        sources = self._sources(policy, engine)
        described = self._describe(self._check(*sources), None)
        verdict = self._core.gate.submit(orders.order(self._core, Shadow, files=orders.files(*sources)))
        return described.model_copy(update={"id": verdict.id})

    def shadow_report(self, limit: int = 20) -> shadowing.ShadowInfo | None:
        """What the shadow has found up to now, with its latest disagreements. None if there is no shadow."""
        follower, end = shadowing.Follower(self._core), self._core.sequencer.catch_up()
        while follower.step(end):
            pass
        return self._core.database.read(partial(shadowing.info, limit=limit))

    def end_shadow(self) -> None:
        self._core.gate.submit(self._ending_of_shadow()[0])

    def promote(self) -> ConstitutionInfo:
        """Puts the shadow in force, and ends it."""
        ending, sources = self._ending_of_shadow()
        return self._activate(*sources, ending)

    def rollback(self, version: int | None = None) -> ConstitutionInfo:
        """Activates an earlier version's files as a new version: by default those of the one before the active."""
        active = self._core.database.read(tables.swarm.get).constitution_version
        if version is None and active == 1:
            raise Invalid("the active constitution is the first, so there is none to go back to")
        if version == active != 0:
            raise Invalid(f"version {version} is the active one")
        which = active - 1 if version is None else version
        return self._activate(*self._core.database.read(partial(versions.files_of, which=which)).sources)

    def constitutions(self, limit: int = 1000) -> list[versions.Version]:
        """The latest versions, oldest first."""
        return self._core.database.read(partial(versions.history, limit=limit))

    def _ending_of_shadow(self) -> tuple[Shadow, tuple[Source, Source]]:
        if (shadow := self._core.database.read(shadows.current.find)) is None:
            raise versions.no_shadow()
        return orders.order(self._core, Shadow, ends=shadow.id), shadow.files.sources

    def _activate(self, policy: Source, engine: Source, *first: Request) -> ConstitutionInfo:
        checked = self._check(policy, engine)
        constitution = orders.constitution(self._core, policy, engine, checked)
        return self._describe(checked, self._core.gate.submit_together([*first, constitution])[-1])

    def _sources(self, policy: str | Path, engine: str | Path | None) -> tuple[Source, Source]:
        read = partial(orders.read_source, settings=self._core.settings)
        return read(Path(policy)), read(Path(engine)) if engine else self._core.database.read(orders.present_engine)

    def _check(self, policy: Source, engine: Source) -> Checked:
        tools = [row.record for row in self._core.database.read(tables.tools.all)]
        return orders.check(self._core, policy, engine, tools)

    def _describe(self, checked: Checked, activated: Verdict | None) -> ConstitutionInfo:
        return ConstitutionInfo(
            id=activated and activated.id,
            version=activated and activated.receipts[0].evidence["version"],
            rule_ids=checked.rule_ids,
            enforcement_rules=tuple(rule.name for rule in checked.engine.enforcement_rules),
            warnings=tuple(orders.warnings_about(checked, self._core.database.read(orders.roles_by_agent))),
        )
