"""Prefect tasks and the run's state on the Prefect server."""
