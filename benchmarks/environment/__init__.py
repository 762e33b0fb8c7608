"""How real applications fare with no configuration for the agent."""
