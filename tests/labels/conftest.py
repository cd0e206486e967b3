import pytest

from tests.gate.conftest import admission, bare, database_url, migrated_postgres
from tests.labels.support import govern

__all__ = ["admission", "bare", "database_url", "migrated_postgres"]


@pytest.fixture
def rig(bare):
    """`look` is untrusted, `review` clears that, and Bob and Carol are vendors."""

    def review(summary: str = "") -> str:
        return "read and found harmless"

    bare.tools["review"] = review
    govern(bare.populate())
    return bare
