"""One goal in many repositories: which ones, whose turn it is, and what became of each."""
