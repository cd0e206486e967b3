"""LangGraph graphs as agents, and LangChain's tools and chat models inside them."""

from importlib.metadata import version

from pinfold.model.errors import Invalid

__all__ = ["remote_tools"]

try:
    from pinfold.adapters.langgraph.adapter import LangGraphAdapter
    from pinfold.adapters.langgraph.hooks import install
    from pinfold.adapters.langgraph.remote import remote_tools

    install()
except (ImportError, AttributeError) as error:
    # Neither library has a public way to stand before a node, a tool or a model. Without one, nothing may run.
    if isinstance(error, ModuleNotFoundError) and "." not in str(error.name):
        raise
    installed = " with ".join(f"{name} {version(name)}" for name in ("langgraph", "langchain-core"))
    raise Invalid(
        f"Pinfold cannot govern {installed}: {error}",
        "Upgrade Pinfold, or install langgraph 1.3 and langchain-core 1.9.",
    ) from error

ADAPTER = LangGraphAdapter
