"""What a repository needs in order to be built and checked, wherever that was read from."""

from pydantic import BaseModel, ConfigDict


class Service(BaseModel):
    """A server beside the commands, as they expect to find it."""

    model_config = ConfigDict(frozen=True)

    spec: str
    """Its name and perhaps its version, such as `postgresql=16`."""
    host: str = "localhost"
    """One more name for it. It also answers on loopback."""
    port: int | None = None
    user: str | None = None
    password: str | None = None
    database: str | None = None


class CheckSpec(BaseModel):
    """One row of the report."""

    model_config = ConfigDict(frozen=True)

    name: str
    command: str
    """What a person would type in `folder`."""
    folder: str = "."
    env: dict[str, str] = {}
    services: tuple[Service, ...] = ()
    paths: tuple[str, ...] = ()
    """Globs of the files that can affect it, of which a later `!glob` takes some out."""
    left_to_ci: str | None = None
    """Why it cannot run here."""


class Recipe(BaseModel):
    model_config = ConfigDict(frozen=True)

    tools: tuple[str, ...] = ()
    """Toolchains, by their names on conda-forge, such as `python=3.13`."""
    services: tuple[Service, ...] = ()
    """Those that the model's commands get."""
    env: dict[str, str] = {}
    """The variables that the set-up and the model's commands get."""
    setup: str | None = None
    checks: tuple[CheckSpec, ...] = ()
