"""A trial: models attempt a repository's merged pull requests again, and hidden tests judge."""
