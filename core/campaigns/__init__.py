"""One goal in many repositories: which ones, which start next, and what became of each."""
