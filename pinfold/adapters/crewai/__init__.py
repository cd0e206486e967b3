"""CrewAI: each run works on governed copies of the crew. `App` picks this adapter by itself."""

from importlib.metadata import version

from pinfold.model.errors import Invalid

__all__ = ["remote_tools"]

try:
    from pinfold.adapters.crewai.adapter import CrewAIAdapter
    from pinfold.adapters.crewai.remote import remote_tools
except (ImportError, AttributeError) as error:
    if isinstance(error, ModuleNotFoundError) and "." not in str(error.name):
        raise
    raise Invalid(
        f"Pinfold cannot govern crewai {version('crewai')}: {error}", "Upgrade Pinfold, or install crewai 1.15.44."
    ) from error

ADAPTER = CrewAIAdapter
