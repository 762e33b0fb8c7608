"""Gitea, Prefect and the agent on one Docker host."""
