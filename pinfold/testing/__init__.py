"""Test your agents on real workflows, with a scripted model and time that skips.

Put `pytest_plugins = ["pinfold.testing"]` in your conftest.py to get the `swarm` fixture.
"""

from pinfold.app.stand_in import Turn
from pinfold.testing.scripted import Line, ScriptedModel, calls, calls_raw, hands_off
from pinfold.testing.swarm import TestSwarm

__all__ = ["Line", "ScriptedModel", "TestSwarm", "Turn", "calls", "calls_raw", "hands_off"]

# In a module of their own, so that a scripted model can be used where pytest is not installed.
pytest_plugins = ["pinfold.testing.fixtures"]
