"""An adapter as a flow gets it."""

from prefect_gitea.llm.gateway import Gateway
from prefect_gitea.llm.meter import Meter
from prefect_gitea.safety.screen import Screen
from prefect_gitea.settings import Settings


def gateway(adapter, screen=None, meter=None, cache=None):
    return Gateway(adapter, screen or Screen.of(Settings.load()), [meter or Meter()], cache)
