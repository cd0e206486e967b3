"""The OpenAI Agents SDK. `App` picks this adapter by itself."""

from pinfold.adapters import internals

with internals.checked(internals.OPENAI_AGENTS):
    from pinfold.adapters.openai_agents.adapter import OpenAIAgentsAdapter
    from pinfold.adapters.openai_agents.remote import remote_tools

__all__ = ["remote_tools"]

ADAPTER = OpenAIAgentsAdapter
