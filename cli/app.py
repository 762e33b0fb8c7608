"""The entry point: run one command, and turn however it ends into output and an exit status."""

import atexit
import gc
import io
import os
import signal
import sys
import traceback
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from importlib import import_module

from prefect_gitea.cli.arguments import COMMANDS, check_flags, parse
from prefect_gitea.cli.exit import limit_exit
from prefect_gitea.errors import AgentError, StoppedError
from prefect_gitea.result import Result, RunError
from prefect_gitea.settings import Route, Settings, routed


def main(argv: Sequence[str] | None = None) -> int:
    if argv is not None:
        return _run(argv)
    limit_exit(status := _run(sys.argv[1:]))
    return status


def _run(argv: Sequence[str]) -> int:
    # Importing Prefect makes many lasting objects, and searching them for cycles is slow.
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)
    if isinstance(sys.stdout, io.TextIOWrapper):  # JSON is UTF-8 in every locale.
        sys.stdout.reconfigure(encoding="utf-8", errors="replace")
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    # Known before the arguments are parsed, because a wrong one must be reported as JSON too.
    ci = "--ci" in argv or os.getenv("GITEA_AGENT_CI", "").lower() in ("1", "true", "yes", "on")
    settings, frontend = None, None
    try:
        name, args, flags = parse(argv)
        settings = Settings.load(flags)
        if name == "serve":
            settings = settings.giving_way(routed(Route.BLOCK))
        elif name == "setup":  # It is often run again, which must not undo an edit unasked.
            settings = settings.giving_way(routed(Route.BLOCK) - flags.keys())
        ci = settings.ci
        for warning in check_flags(name, flags, pooled=bool(settings.pool)):
            print(warning, file=sys.stderr)
        if settings.allow or settings.deny:
            from prefect_gitea.cli.tool_names import require_known

            require_known(settings)

        from prefect_gitea.cli.session import ask_about_sandbox, open_session
        from prefect_gitea.cli.terminal import Terminal

        with ExitStack() as stack:
            frontend = Terminal(settings)
            settings = ask_about_sandbox(settings, frontend, name)
            stack.enter_context(open_session(settings, frontend, COMMANDS[name]))
            outcome = import_module(f"prefect_gitea.cli.{name}").main(args, settings)
        if not isinstance(outcome, Result):
            return int(outcome)
        result, status = outcome, 0 if outcome.success else 1
    except SystemExit:
        raise
    except BrokenPipeError:  # the reader, such as `head`, has seen enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 0
    except BaseException as error:
        result, status = _failure(error, frontend.result if frontend else None)
        with suppress(AgentError):  # The value of a mistyped flag may be a credential.
            settings = settings or Settings.load()
        if settings:
            result = _scrubbed(result, settings, trace=settings.verbose and not ci)
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    if ci:
        print(result.model_dump_json(), flush=True)
        return min(status, 1)
    for message in result.errors:
        print(f"Error: {message}", file=sys.stderr)
    return status


def _failure(error: BaseException, so_far: Result | None) -> tuple[Result, int]:
    if isinstance(error, RunError):
        return error.result, error.exit_status
    if not isinstance(error, Exception):
        error = StoppedError("Interrupted.")
    message = str(error) if isinstance(error, AgentError) else f"Unexpected: {error!r}"
    result = (so_far or Result()).model_copy(update={"errors": [message]})
    return result, getattr(error, "exit_status", 1)


def _scrubbed(result: Result, settings: Settings, trace: bool) -> Result:
    from prefect_gitea.safety.screen import Screen

    screen = Screen.of(settings.model_copy(update={"deny_patterns": (), "redact_patterns": ()}))
    if trace:
        print(screen.scrub(traceback.format_exc()), file=sys.stderr)
    return result.model_copy(update={"errors": [screen.scrub(text) for text in result.errors]})
