"""Trying a repository's recipe on its base branch, and having the model mend it."""
