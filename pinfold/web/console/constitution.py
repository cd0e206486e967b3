"""The constitution with its rules' hits, its versions and its shadow."""

from functools import lru_cache
from typing import Annotated

from fastapi import APIRouter, Query
from starlette.responses import Response

from pinfold.model.constitution import Files
from pinfold.rules.constitution import Policy
from pinfold.store import log, tables, tallies
from pinfold.store.transaction import Transaction
from pinfold.swarm import versions
from pinfold.swarm.rehearsal import shadowing
from pinfold.web.console.visits import Visiting

router = APIRouter(prefix="/constitution")
_SHOWN = 10
_parsed = lru_cache(maxsize=4)(Policy)
Version = Annotated[int | None, Query(ge=1, le=10**9)]


@router.get("")
def show(visit: Visiting, version: Version = None) -> Response:
    visit.core.sequencer.catch_up()

    def read(tx: Transaction) -> Response:
        if not (active := tables.swarm.get(tx).constitution_version):
            return visit.page("constitution.html", files=None)
        files, shown = versions.files_of(tx, version), version or active
        here, ever = ({t.name: t for t in tallies.rows.all(tx, series=tallies.RULE, bucket=at)} for at in (shown, 0))
        last = {each.position: each.id for each in log.entries_at(tx, sorted({tally.last for tally in ever.values()}))}
        rules = [
            {
                "rule": rule,
                "hits": here[rule.id].count if rule.id in here else 0,
                "ever": ever[rule.id].count if rule.id in ever else 0,
                "last": last[ever[rule.id].last] if rule.id in ever else None,
            }
            for rule in _parsed(files.policy).rules
        ]
        return visit.page(
            "constitution.html",
            files=files,
            version=shown,
            active=active,
            rules=rules,
            history=versions.history(tx, _SHOWN)[::-1],
            shadow=shadowing.info(tx, _SHOWN),
        )

    return visit.read(read)


@router.get("/diff")
def diff(visit: Visiting, version: Version = None) -> Response:
    """What a version changed or, without one, what the shadow would."""

    def read(tx: Transaction) -> tuple[Files, Files, str, str]:
        if version is None:
            return versions.files_of(tx, None), versions.files_of(tx, "shadow"), "active", "shadow"
        new = versions.files_of(tx, version)
        old = versions.files_of(tx, version - 1) if version > 1 else new.model_copy(update={"policy": "", "engine": ""})
        return old, new, "before", f"version {version}"

    return visit.page("diff.html", version=version, lines=list(versions.differences(*visit.read(read))))
