"""What a repository needs in order to be built and checked, wherever that was read from."""

import re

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
    root_password: str | None = None
    """MySQL's, where `user` is another."""


class CheckSpec(BaseModel):
    """One row of the report."""

    model_config = ConfigDict(frozen=True)

    name: str
    command: str
    """What a person would type in `folder`."""
    folder: str = "."
    env: dict[str, str] = {}
    services: tuple[Service, ...] = ()
    offline: bool = False
    """It does not reach even the registries."""
    paths: tuple[str, ...] = ()
    """Globs of the files that can affect it, of which a later `!glob` takes some out."""
    left_to_ci: str | None = None
    """Why it cannot run here."""
    required: bool = False
    """A person named it, so it must pass. Any other is compared with the base."""


class Recipe(BaseModel):
    model_config = ConfigDict(frozen=True)

    tools: tuple[str, ...] = ()
    """Toolchains, by their names on conda-forge, such as `python=3.13`."""
    services: tuple[Service, ...] = ()
    """Those that the model's commands get."""
    env: dict[str, str] = {}
    """The variables that the set-up and the model's commands get."""
    setup: str | None = None
    setup_given: bool = False
    """A person wrote `setup`, so its failure stops the run."""
    checks: tuple[CheckSpec, ...] = ()


def package_name(spec: str) -> str:
    """Return the name in a tool's or a service's `spec`, without the version."""
    return re.split(r"[ <>=!~]", spec, maxsplit=1)[0]
