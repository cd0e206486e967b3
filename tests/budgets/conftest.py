import shutil

import pytest

from pinfold.store.database import Database
from pinfold.store.migrate import migrate
from tests.budgets.support import order
from tests.gate.conftest import database_url, migrated_postgres
from tests.gate.rig import PERMIT, Rig

__all__ = ["database_url", "migrated_postgres"]


@pytest.fixture(scope="session")
def migrated_sqlite(tmp_path_factory):
    """Copying it is much quicker than migrating."""
    home = tmp_path_factory.mktemp("migrated")
    database = Database(home / "store.db")
    migrate(database)
    database.close()
    return home


@pytest.fixture
def rig(tmp_path, database_url, migrated_sqlite):
    """Also has `order`, whose amount is nested, and `rig.budget(policy, NAME="terms")` to activate budgets."""

    def budget(policy="", **budgets):
        rig.write(policy + PERMIT)
        declared = "".join(f"  {name}: {{{terms}}}\n" for name, terms in budgets.items())
        (rig.folder / "engine.yaml").write_text(declared and f"budgets:\n{declared}")
        return rig.swarm.activate(rig.folder / "constitution.cedar", rig.folder / "engine.yaml")

    shutil.copytree(migrated_sqlite, tmp_path / "home")
    rig = Rig(tmp_path, database_url)
    rig.tools["order"] = order
    rig.budget = budget
    rig.write(PERMIT)
    rig.swarm.apply(rig.app())
    yield rig
    rig.swarm.close()
