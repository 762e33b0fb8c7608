"""Whoever watches a run: a terminal, a comment on Gitea, an MCP client, or nobody."""

import threading
from contextlib import AbstractContextManager
from contextvars import ContextVar
from typing import TYPE_CHECKING

from prefect_gitea.scope import scoped

if TYPE_CHECKING:  # The blocks import this module, and every `import prefect` loads them.
    from prefect_gitea.events import Event


_VARIABLES = {
    "gitea_url": "GITEA_URL",
    "gitea_access_token": "GITEA_ACCESS_TOKEN",
    "base_url": "OPENAI_BASE_URL",
}


class Wording:
    """Names a setting, or a way to go on, as the reader of a message can use it.

    These are the command line's words. A front end whose readers have none brings its own.
    """

    command_line = True
    retry = "the same command"
    start_over = "start again with --fresh"

    def setting(self, name: str, value: str = "", *, spelled: str = "") -> str:
        """Name a field of `Settings`. `spelled` replaces its usual flag or variable."""
        flag = f"--{name.replace('_', '-')}"
        return f"{spelled or _VARIABLES.get(name, flag)} {value}".rstrip()

    def without_paths(self, text: str) -> str:
        """Take out the paths that the reader cannot open."""
        return text


class Frontend:
    """Shows a run's events and asks its questions, from any thread. This one does neither."""

    interactive = False
    served = False
    """The run answers a request on Gitea, and not whoever started its process."""

    def __init__(self, wording: Wording | None = None) -> None:
        self.wording = wording or Wording()
        self.stop = threading.Event()
        """Set it to stop the run."""

    def show(self, event: "Event") -> None:
        """Render the event, or ignore it."""

    def confirm(self, question: str) -> bool:
        """Ask for a yes or a no. It is called only when `interactive`."""
        return False

    def discuss(self, question: str) -> bool | str:
        """Ask as `confirm` does, but let the user answer in words."""
        return self.confirm(question)

    def ask(self, question: str) -> str:
        return ""

    def active(self) -> AbstractContextManager[None]:
        """Watch the flows that are called inside. Prefect would store a flow's parameter."""
        return scoped(_active, self)

    @staticmethod
    def current() -> "Frontend":
        return _active.get(None) or Frontend()


_active: ContextVar[Frontend] = ContextVar("frontend")


def wording() -> Wording:
    """Return the words of the current front end, for a message that tells its reader what to do."""
    return Frontend.current().wording
