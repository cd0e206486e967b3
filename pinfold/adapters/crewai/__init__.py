"""CrewAI: each run works on governed copies of the crew. `App` picks this adapter by itself."""

from pinfold.adapters.crewai.adapter import CrewAIAdapter

__all__: list[str] = []

ADAPTER = CrewAIAdapter
