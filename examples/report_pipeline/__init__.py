"""Three OpenAI agents turn a topic into a saved article, between an input guardrail and two output guardrails."""
