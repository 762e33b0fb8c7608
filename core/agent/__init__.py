"""What the agent asks a model, and what it does with the answers."""
