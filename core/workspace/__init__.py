"""Where a run works: the private copy or clone, its environment, the sandbox, and finding code."""
