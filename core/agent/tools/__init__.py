"""Things that a model can call."""
