"""Prefect blocks. Prefect imports this package at start, so it must stay light."""
