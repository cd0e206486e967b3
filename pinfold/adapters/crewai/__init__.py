"""CrewAI: each run works on governed copies of the crew. `App` picks this adapter by itself."""

from pinfold.adapters import internals

with internals.checked(internals.CREWAI):
    from pinfold.adapters.crewai.adapter import CrewAIAdapter
    from pinfold.adapters.crewai.remote import remote_tools

__all__ = ["remote_tools"]

ADAPTER = CrewAIAdapter
