"""What surrounds a command: where its log goes, and the Prefect API that it talks to."""

import logging
import os
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from prefect_gitea.cli.arguments import COMMANDS, Subcommand
from prefect_gitea.cli.terminal import Terminal
from prefect_gitea.errors import UsageError
from prefect_gitea.events import Notice, Step
from prefect_gitea.frontend import Frontend
from prefect_gitea.settings import Settings

# Git sets these for a hook. They would aim our git calls at the hook's repository.
HOOK_VARIABLES = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_PREFIX")
WATCHED_COMMANDS = ("run", "plan", "prompt", "campaign", "trial", "onboard", "demo")
"""These run the model's commands for the person who started them, and for nobody else."""


@contextmanager
def open_session(settings: Settings, terminal: Terminal, command: Subcommand) -> Iterator[None]:
    for name in HOOK_VARIABLES:
        os.environ.pop(name, None)
    log = log_of(settings)
    has_credentials = settings.gitea_url and settings.gitea_access_token
    with ExitStack() as stack:
        for context in (settings.active(), terminal.active(), terminal):
            stack.enter_context(context)
        if settings.ci and command.returns_result:
            stack.enter_context(_output_to(log))
        elif not settings.verbose:
            os.environ["PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL"] = "CRITICAL"
        if command.prefect == "always" or (command.prefect != "never" and not has_credentials):
            stack.enter_context(prefect_api(terminal, log, check=command is not COMMANDS["doctor"]))
        if settings.log_file and not settings.ci:
            logging.getLogger().addHandler(logging.FileHandler(_created(log)))
        yield


def ask_about_sandbox(settings: Settings, terminal: Frontend, command: str) -> Settings:
    """Turn the sandbox off if it cannot start, and the person at the terminal agrees."""
    may_ask = terminal.interactive and settings.sandbox in (None, "auto")
    if not (may_ask and command in WATCHED_COMMANDS):
        return settings
    from prefect_gitea.workspace.sandbox.bubblewrap import probe

    if fix := probe():
        terminal.show(Notice(f"The sandbox cannot start. {fix}"))
        if terminal.confirm("Run the model's commands without it, with your files and network?"):
            return settings.model_copy(update={"sandbox": "off"})
    return settings


def log_of(settings: Settings) -> Path:
    return settings.log_file or settings.home / "logs" / f"{time.strftime('%Y-%m-%d')}.log"


def require_prefect() -> str | None:
    """Return the address of the user's Prefect server, if they have one, once it has let us in."""
    import httpx
    from prefect import get_client
    from prefect.settings import get_current_settings

    if url := get_current_settings().api.url:
        try:
            with get_client(sync_client=True) as client:
                client.read_variables(limit=1)
        except (httpx.HTTPError, RuntimeError, ValueError) as error:
            raise UsageError(
                f"Cannot use Prefect at {url}: {str(error).splitlines()[0]} "
                "Check PREFECT_API_URL and PREFECT_API_AUTH_STRING."
            ) from None
    return url


@contextmanager
def prefect_api(terminal: Frontend, log: Path, check: bool) -> Iterator[None]:
    """Use the user's Prefect server, or start the temporary one behind a generated password."""
    from prefect.settings import get_current_settings

    from prefect_gitea.tasks.temporary_server import temporary_server

    if get_current_settings().api.url:
        if check:
            require_prefect()
        yield
    else:
        terminal.show(Step("Starting Prefect's temporary server"))
        with temporary_server(lambda: _output_to(log)):
            terminal.show(Step(""))
            yield


@contextmanager
def _output_to(log: Path) -> Iterator[None]:
    """Redirect the descriptors, so that libraries and child processes are silent too."""
    streams = (sys.stdout, sys.stderr)
    saved = [os.dup(stream.fileno()) for stream in streams]
    with _created(log).open("ab") as file:
        for stream in streams:
            stream.flush()
            os.dup2(file.fileno(), stream.fileno())
    try:
        yield
    finally:
        for stream, descriptor in zip(streams, saved, strict=True):
            stream.flush()
            os.dup2(descriptor, stream.fileno())
            os.close(descriptor)


def _created(log: Path) -> Path:
    try:
        log.parent.mkdir(parents=True, exist_ok=True)
        log.touch(mode=0o600)
    except OSError as error:
        raise UsageError(f"Cannot write the log {log}: {error.strerror}.") from None
    return log
