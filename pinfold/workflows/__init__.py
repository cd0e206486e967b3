"""AgentRun and EnforcementChain. They are deterministic, and reach the world only through activities."""
