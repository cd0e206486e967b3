import pytest

from tests.budgets.support import order
from tests.gate.conftest import admission, bare, database_url, migrated_postgres
from tests.gate.rig import PERMIT

__all__ = ["admission", "bare", "database_url", "migrated_postgres"]


@pytest.fixture
def rig(bare):
    """Also has `order`, whose amount is nested, and `rig.budget(policy, NAME="terms")` to activate budgets."""

    def budget(policy="", **budgets):
        bare.write(policy + PERMIT)
        declared = "".join(f"  {name}: {{{terms}}}\n" for name, terms in budgets.items())
        (bare.folder / "engine.yaml").write_text(declared and f"budgets:\n{declared}")
        return bare.swarm.activate(bare.folder / "constitution.cedar", bare.folder / "engine.yaml")

    bare.tools["order"] = order
    bare.budget = budget
    bare.write(PERMIT)
    bare.swarm.apply(bare.app())
    return bare
