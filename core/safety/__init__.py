"""What the agent may do, and what may leave the machine."""
