"""Prefect blocks. Prefect imports this package at start, so it must stay light."""

from prefect_gitea.blocks.credentials import GiteaCredentials
from prefect_gitea.blocks.llm import LLM
from prefect_gitea.blocks.repository import GiteaRepository

__all__ = ["LLM", "GiteaCredentials", "GiteaRepository"]
