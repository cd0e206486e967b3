"""Three OpenAI agents research, check and publish a brief. The editor then breaks a rule and is evicted."""
