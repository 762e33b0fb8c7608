"""Gitea, Prefect and a model on loopback, for the demo and the tests."""
