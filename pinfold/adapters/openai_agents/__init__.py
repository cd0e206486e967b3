"""The OpenAI Agents SDK, on Temporal's official plugin. `App` picks this adapter by itself."""

from pinfold.adapters.openai_agents.adapter import OpenAIAgentsAdapter

__all__: list[str] = []

ADAPTER = OpenAIAgentsAdapter
