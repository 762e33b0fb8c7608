"""Learning which actions a server has, from its version and its own API description."""

import json
import logging
import tempfile
import time
from contextlib import suppress
from pathlib import Path

from prefect_gitea.digest import digest
from prefect_gitea.errors import GiteaError
from prefect_gitea.gitea import responses
from prefect_gitea.gitea.catalogue import Catalogue, catalogue, shipped_version
from prefect_gitea.gitea.connection import LARGEST_RESPONSE, Connection
from prefect_gitea.gitea.derive.merging import merged
from prefect_gitea.gitea.request import build
from prefect_gitea.settings import Settings

log = logging.getLogger(__name__)

FRESH_SECONDS = 600
"""After this long the version is asked again, so that a lasting process notices an upgrade."""


class Discovery:
    """Shared by a client's views and threads. Two that ask at once get the same answer."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._version = shipped_version()
        self._asked: float | None = None
        self.known = catalogue()
        """The shipped catalogue, until the server has given its own."""

    @property
    def due(self) -> bool:
        return self._asked is None or time.monotonic() - self._asked > FRESH_SECONDS

    def learn(self) -> Catalogue:
        """Return the server's catalogue.

        Raises only if the server is away, as any call then would.
        """
        if self.due:
            version = self._ask_version()
            if version == shipped_version():
                self.known, self._version = catalogue(), version
            elif version and version != self._version and (found := self._read(version)):
                self.known, self._version = found, version
            self._asked = time.monotonic()
        return self.known

    def _ask_version(self) -> str | None:
        action, connection = catalogue()["get_version"], self._connection
        response = connection.send(
            build(action, {}), reads=True, repeatable=True, login=None, on_redirect=lambda _: None
        )
        if response.status >= 400:
            if (error := responses.refusal(action, {}, response, connection.url)).passing:
                raise error
            return None
        with suppress(ValueError, LookupError, TypeError):
            return str(json.loads(response.content)["version"])[:100]
        return None

    def _read(self, version: str) -> Catalogue | None:
        """Load the catalogue from this version's cached description, or else fetch that."""
        url = self._connection.url
        kept = Settings.current().home / "descriptions" / f"{digest(url, version)}.json"
        server = f"The server at {url}, of version {version},"
        with suppress(OSError):
            if found := _catalogue_of(kept.read_bytes(), server):
                return found
        try:
            description = self._connection.download("swagger.v1.json", LARGEST_RESPONSE)
        except GiteaError as error:
            log.debug("%s gives no API description: %s", server, error)
            return None
        if found := _catalogue_of(description, server):
            with suppress(OSError):
                _keep(kept, description)
        return found


def _catalogue_of(description: bytes, server: str) -> Catalogue | None:
    with suppress(ValueError, LookupError, TypeError, AttributeError, RecursionError):
        if "repo_get" in (found := merged(json.loads(description), server)):
            return found
    return None


def _keep(file: Path, content: bytes) -> None:
    file.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.NamedTemporaryFile(dir=file.parent, delete=False) as part:
        part.write(content)
    Path(part.name).replace(file)
