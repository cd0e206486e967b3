"""What the suite must know of each framework. The other half of each driver is its app, in shop/."""

import importlib.util
import os
from collections.abc import Callable
from dataclasses import dataclass

import pytest

from tests.provider import Call, calling


@dataclass(frozen=True)
class Framework:
    name: str
    package: str
    """Installed with its extra."""
    delegating: Callable[[str], Call]
    """What a model says to pass the work to a colleague."""
    guide: str | None = None
    has_models: bool = True
    """False if Pinfold sees the model as only another tool."""
    delegates_inside_a_tool: bool = False

    def require(self):
        if importlib.util.find_spec(self.package) is None:
            stop = pytest.fail if os.environ.get("CI") else pytest.skip
            stop(f"{self.package} is not installed")


TASK = "Look into it."
PLAIN = Framework("plain", "pinfold", lambda to: calling(f"ask_{to}", task=TASK), has_models=False)
OPENAI_AGENTS = Framework(
    "openai_agents", "agents", lambda to: calling(f"transfer_to_{to}"), guide="docs/openai-agents.md"
)
LANGGRAPH = Framework(
    "langgraph",
    "langgraph",
    lambda to: calling(f"ask_{to}", task=TASK),
    guide="docs/langgraph.md",
    delegates_inside_a_tool=True,
)
CREWAI = Framework(
    "crewai",
    "crewai",
    lambda to: calling("delegate_work_to_coworker", coworker=to, task=TASK, context="None."),
    guide="docs/crewai.md",
)
FRAMEWORKS = [PLAIN, OPENAI_AGENTS, LANGGRAPH, CREWAI]
