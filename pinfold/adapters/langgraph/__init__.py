"""LangGraph graphs as agents, and LangChain's tools and chat models inside them."""

from pinfold.adapters import internals

with internals.checked(internals.LANGGRAPH):
    from pinfold.adapters.langgraph.adapter import LangGraphAdapter
    from pinfold.adapters.langgraph.hooks import install
    from pinfold.adapters.langgraph.remote import remote_tools

    install()

__all__ = ["remote_tools"]

ADAPTER = LangGraphAdapter
