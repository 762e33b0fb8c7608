"""`gitea-agent doctor`: check each thing that a run needs, and say how to mend it."""

import argparse
import re
import shutil
import threading
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from prefect_gitea.blocks.credentials import GiteaCredentials
from prefect_gitea.blocks.llm import LLM
from prefect_gitea.cli.session import require_prefect
from prefect_gitea.cli.signatures import check_signatures
from prefect_gitea.cli.terminal import plain
from prefect_gitea.errors import AgentError, GiteaError, UsageError
from prefect_gitea.events import Event, Notice
from prefect_gitea.llm.adapter import EndpointModel
from prefect_gitea.llm.budget import profile_of
from prefect_gitea.llm.messages import Message, Request
from prefect_gitea.runs.onboarding.rehearsal import BaseBranch
from prefect_gitea.runs.onboarding.suggestion import suggested_config
from prefect_gitea.safety.screen import Screen
from prefect_gitea.settings import Settings
from prefect_gitea.workspace.clone import remote_of
from prefect_gitea.workspace.config import PATH
from prefect_gitea.workspace.sandbox.bubblewrap import bubblewrap

SHOWN_CHARACTERS = 2000

OLDEST_GIT = (2, 32)
OLDEST_SAFE_GITEA = (1, 27, 1)
# Gitea checks a token's scope before it looks for the repository, so these calls change nothing.
NOWHERE = {"owner": "-", "repo": "-"}
SCOPES: dict[str, tuple[str, dict[str, object]]] = {
    "read:user": ("user_get_current", {}),
    "write:repository": ("repo_create_branch", NOWHERE | {"new_branch_name": "x"}),
    "write:issue": ("issue_create_comment", NOWHERE | {"index": 1, "body": "x"}),
}
CLOCK = {
    "type": "function",
    "function": {
        "name": "clock",
        "description": "Tell the time in a city.",
        "parameters": {"type": "object", "properties": {"city": {"type": "string"}}},
    },
}


def try_repository(settings: Settings) -> str:
    """Return what worked, or raise an `AgentError` whose first line names the cause."""
    assert settings.repo
    remote = remote_of(GiteaCredentials.resolve(settings).get_client(), settings.repo)
    base, notes = settings.base or remote.default_branch, list[str]()

    def keep_notice(event: Event) -> None:
        if isinstance(event, Notice):
            notes.append(event.text)

    # Nothing comes from the cache, since the question is whether the commands work now.
    fresh = settings.model_copy(update={"fresh": True})
    found = BaseBranch(remote, base, fresh, threading.Event(), keep_notice).rehearse()
    details = [*notes, *(f"  {line}" for line in found.lines() if found.rows[1:])]
    if found.problems:
        causes = [f"{problem.what}." for problem in found.problems]
        outputs = (p.output[-SHOWN_CHARACTERS:].strip() for p in found.problems if settings.verbose)
        advice = f"`gitea-agent onboard --repo {remote.name}` has the model write a {PATH} for it."
        more = [] if settings.verbose else ["-v shows what the commands printed."]
        raise UsageError("\n".join([*causes, *details, *outputs, " ".join([advice, *more])]))
    if not found.config.from_workflows:
        details += [f"As {PATH}:", "", suggested_config(found.config.recipe).rstrip()]
    passes = "the checks pass" if found.rows[1:] else "the check passes"
    return "\n".join([f"{passes} on {base}.", *details])


@dataclass(frozen=True)
class Diagnosis:
    """What a check found. With a warning, runs still work."""

    text: str
    warning: str | None = None


def main(args: argparse.Namespace, settings: Settings) -> int:
    checks: dict[str, Callable[[Settings], Diagnosis]] = {
        "git": _git,
        "Prefect": _prefect,
        "Gitea": _gitea,
        "model": _model,
        "sandbox": _sandbox,
    }
    for option, other in (("planner", settings.planner), ("escalate", settings.escalate)):
        if other:
            checks[option] = partial(_model, name=other)
    if settings.repo:
        checks["signatures"] = _signatures
        checks["repository"] = lambda settings: Diagnosis(try_repository(settings))
    status, screen = 0, Screen.of(settings)
    for name, check in checks.items():
        try:
            found = check(settings)
            mark = "!" if found.warning else "✓"
            finding = ". ".join(filter(None, [found.text, found.warning]))
        except AgentError as error:
            mark, finding, status = "✗", str(error), UsageError.exit_status
        print(plain(f"{mark} {name}: {screen.scrub(finding)}"), flush=True)
    return status


def _git(settings: Settings) -> Diagnosis:
    if not shutil.which("git"):
        raise UsageError("git is not on PATH. Install it.")
    from git import Git

    version = Git(Path.cwd()).version_info
    if version < OLDEST_GIT:
        raise UsageError(f"git is too old. Install {'.'.join(map(str, OLDEST_GIT))} or later.")
    return Diagnosis(".".join(map(str, version)))


def _prefect(settings: Settings) -> Diagnosis:
    temporary = "no server is set, so runs use the temporary one, which has no UI"
    return Diagnosis(require_prefect() or temporary)


def _gitea(settings: Settings) -> Diagnosis:
    gitea = GiteaCredentials.resolve(settings).get_client()
    version, missing = gitea.call("get_version")["version"], []
    for scope, (action, arguments) in SCOPES.items():
        try:
            gitea.call(action, **arguments)
        except GiteaError as error:
            if error.status == 403:
                missing.append(scope)
            elif error.status != 404:
                raise
    if missing:
        where = gitea.web_url("user/settings/applications")
        raise UsageError(f"The token lacks {', '.join(missing)}. Make a new one at {where}.")
    user = gitea.call("user_get_current")["login"]
    if settings.repo and not gitea.repo(settings.repo).call("repo_get")["permissions"]["push"]:
        raise UsageError(f"{user} cannot push to {settings.repo}. Give that user write access.")
    found = f"{version} at {gitea.url}, as {user}, with {', '.join(SCOPES)}"
    return Diagnosis(found, gitea_warning(version))


def _signatures(settings: Settings) -> Diagnosis:
    assert settings.repo
    repo = GiteaCredentials.resolve(settings).get_client().repo(settings.repo)
    return Diagnosis(*check_signatures(repo, settings.base))


def gitea_warning(version: str) -> str | None:
    """Say why a Gitea of this version should be upgraded, if it should."""
    numbers = re.match(r"v?(\d+)\.(\d+)\.(\d+)", version)
    if not numbers or tuple(map(int, numbers.groups())) >= OLDEST_SAFE_GITEA:
        return None
    safe = ".".join(map(str, OLDEST_SAFE_GITEA))
    return f"A Gitea before {safe} allows remote code execution (CVE-2026-60004). Upgrade it."


def _model(settings: Settings, name: str | None = None) -> Diagnosis:
    """Make a tool call and send its result back, since many endpoints refuse only that."""
    block = LLM.named(settings, name)
    model = block.get_client()
    messages = [Message(role="user", content="Call the clock tool for Oslo, and tell the time.")]
    reply = model.complete(Request(messages, [CLOCK]))
    if calls := reply.tool_calls:
        results = [Message(role="tool", content="12:00", tool_call_id=call.id) for call in calls]
        model.complete(Request([*messages, reply.message, *results], [CLOCK]))
    api = f", {model.api} API" if isinstance(model, EndpointModel) else ""
    return Diagnosis(
        f"{model.name} ({block.executor_name}{api}) answers{' and calls tools' if calls else ''}; "
        f"{profile_of(model)}, with a context of {model.context_tokens:,} tokens",
        None if calls else "It made no tool call, so it may have to plan without reading the code.",
    )


def _sandbox(settings: Settings) -> Diagnosis:
    if settings.sandbox == "off":
        return Diagnosis("off", "Commands run unconfined, with your files and the network.")
    found = bubblewrap()
    return Diagnosis(f"bubblewrap works ({found.launcher[0]})")
