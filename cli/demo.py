"""`gitea-agent demo`: the ordinary run, on servers that live as long as the command."""

import argparse
import os
import secrets
import tempfile
import threading
from contextlib import ExitStack, suppress
from pathlib import Path

from pydantic import SecretStr
from rich.console import Console

from prefect_gitea.deployments.local.demo import create_project
from prefect_gitea.deployments.local.gitea import local_gitea
from prefect_gitea.deployments.local.model import local_model
from prefect_gitea.deployments.local.prefect import local_prefect
from prefect_gitea.events import Notice, Step
from prefect_gitea.frontend import Frontend
from prefect_gitea.gitea.client import Gitea
from prefect_gitea.settings import Settings

BOT = "agent"


def main(args: argparse.Namespace, settings: Settings) -> int:
    terminal = Frontend.current()
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="gitea-agent-demo-")))
        settings = _with_model(settings, stack)
        terminal.show(Step("Starting Gitea"))
        forge = stack.enter_context(local_gitea(folder / "gitea", user="demo"))
        terminal.show(Step("Starting Prefect"))
        prefect = stack.enter_context(local_prefect(folder / "prefect"))
        # Prefect reads these when it is imported, which is why the flows are imported below.
        os.environ.update(prefect.environment, PREFECT_HOME=str(folder / "client"))
        token = forge.add_user(BOT)
        admin = stack.enter_context(Gitea(forge.url, forge.token))
        repo, issue = create_project(admin, BOT)
        logins = (
            f"Gitea    {admin.web_url(repo)}  user {forge.user}, password {forge.password}\n"
            f"Prefect  {prefect.url}  login {prefect.login}"
        )
        terminal.show(Notice(logins))

        from prefect_gitea.cli import run
        from prefect_gitea.tasks.temporary_server import flush_prefect

        stack.callback(flush_prefect)
        ours = {"home": folder / "agent", "permission_mode": "ci", "ci": False}
        access = {"gitea_url": forge.url, "gitea_access_token": SecretStr(token)}
        settings = settings.model_copy(update=ours | access)
        with settings.active():
            job = {"repo": repo, "issue": issue, "options": settings.options}
            result = run.one_goal(job, settings)
        print(f"\n{logins}", flush=True)
        if not result.pull_request_url:
            terminal.show(Notice("\n".join(["The model did not solve the issue.", *result.errors])))
        if terminal.interactive:
            _keep_serving(settings, admin, repo, terminal)
        return 0 if result.pull_request_url else 1


def _keep_serving(settings: Settings, admin: Gitea, repo: str, terminal: Frontend) -> None:
    from prefect_gitea.deployments.service import serving
    from prefect_gitea.deployments.webhook import install
    from prefect_gitea.triggers.install import Place

    secret = secrets.token_hex(16)
    local = {"webhook_secret": SecretStr(secret)}
    with suppress(KeyboardInterrupt), serving(settings.model_copy(update=local)) as url:
        install(admin, Place(repo, None), settings.label, f"{url}/webhook", secret)
        terminal.show(
            Notice(
                "\nThe agent is serving. Open an issue at "
                f"{admin.web_url(repo, 'issues/new')} with "
                f"the label `{settings.label}`, and it opens a pull request. Ctrl-C ends the demo."
            )
        )
        threading.Event().wait()


def _with_model(settings: Settings, stack: ExitStack) -> Settings:
    if settings.base_url or settings.executor or settings.api_keys:
        return settings
    model = stack.enter_context(local_model(Console(stderr=True)))
    local = {
        "base_url": model.base_url,
        "model": model.name,
        "context_tokens": model.context_tokens,
        "model_profile": "small",
    }
    # It answers one request at a time, so a node may wait long for its turn.
    tuning = {"temperature": 0.2, "reply_tokens": 1024, "model_timeout": 1800}
    return settings.model_copy(update=local | tuning)
