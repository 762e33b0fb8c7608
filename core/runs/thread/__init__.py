"""A run and its issue or pull request: what was said before it began, and what is said since."""
