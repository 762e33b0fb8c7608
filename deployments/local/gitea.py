"""A Gitea on loopback, with SQLite and one administrator."""

import os
import re
import secrets
import subprocess
from collections.abc import Iterator, Mapping, Sequence
from configparser import RawConfigParser
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from prefect_gitea.conda import install
from prefect_gitea.deployments.local.programs import free_port, running
from prefect_gitea.errors import AgentError
from prefect_gitea.gitea.client import Gitea

BOT_SCOPES = ("write:repository", "write:issue", "read:user")
Sections = Mapping[str, Mapping[str, str]]


@dataclass(frozen=True)
class LocalGitea:
    url: str
    user: str
    password: str = field(repr=False)
    token: str = field(repr=False)
    database: Path

    def add_user(self, name: str, scopes: Sequence[str] = BOT_SCOPES) -> str:
        """Create an ordinary user with the administrator's password. Returns their token."""
        with Gitea(self.url, self.token, username=name, password=self.password) as gitea:
            gitea.call(
                "admin_create_user",
                username=name,
                email=f"{name}@example.com",
                password=self.password,
                must_change_password=False,
            )
            made = gitea.call("user_create_token", username=name, name="local", scopes=list(scopes))
        return str(made["sha1"])


@contextmanager
def local_gitea(
    folder: Path, port: int | None = None, *, user: str = "root", config: Sections | None = None
) -> Iterator[LocalGitea]:
    """Start a new Gitea whose data lives in `folder`. `config` adds to its app.ini."""
    program = install("gitea=1.25") / "gitea"
    folder = folder.resolve()
    port = port or free_port()
    url, password = f"http://127.0.0.1:{port}", secrets.token_hex(8)
    _write_config(folder, _defaults(folder, url, port), config or {})
    command = [str(program), "--work-path", str(folder), "--config", str(folder / "app.ini")]
    env = {"PATH": f"{os.environ['PATH']}{os.pathsep}{program.parent}"}
    env["GIT_CONFIG_GLOBAL"] = str(folder / "gitconfig")  # Gitea rewrites the file named here.

    def run(*words: str) -> str:
        done = subprocess.run(
            [*command, *words], env=os.environ | env, capture_output=True, text=True
        )
        if done.returncode:
            raise AgentError(f"Cannot set up Gitea: {(done.stdout + done.stderr)[-1000:]}")
        return done.stdout

    run("migrate")
    run(
        *("admin", "user", "create", "--admin", "--must-change-password=false"),
        *("--username", user, "--password", password, "--email", f"{user}@example.com"),
    )
    printed = run(
        "admin", "user", "generate-access-token", "--username", user, "--scopes", "all", "--raw"
    )
    token = re.findall(r"\b[0-9a-f]{40}\b", printed)[-1]  # Gitea's log goes there too.
    with running(
        [*command, "web"], env=env, log=folder / "server.log", ready_url=f"{url}/api/healthz"
    ):
        yield LocalGitea(url, user, password, token, folder / "gitea.db")


def _defaults(folder: Path, url: str, port: int) -> Sections:
    return {
        "DEFAULT": {"RUN_MODE": "prod", "I_AM_BEING_UNSAFE_RUNNING_AS_ROOT": "true"},
        "server": {
            "HTTP_ADDR": "127.0.0.1",
            "HTTP_PORT": str(port),
            "ROOT_URL": f"{url}/",
            "DISABLE_SSH": "true",
            # Gitea would otherwise rewrite the authorized_keys of whoever runs it.
            "SSH_ROOT_PATH": str(folder / "ssh"),
            "OFFLINE_MODE": "true",
        },
        "database": {
            "DB_TYPE": "sqlite3",
            "PATH": str(folder / "gitea.db"),
            "SQLITE_JOURNAL_MODE": "WAL",
            "SQLITE_TIMEOUT": "20000",
        },
        "security": {"INSTALL_LOCK": "true", "PASSWORD_HASH_ALGO": "pbkdf2$1000$50"},
        "service": {"DISABLE_REGISTRATION": "true"},
        "picture": {"DISABLE_GRAVATAR": "true", "ENABLE_FEDERATED_AVATAR": "false"},
        "cron.update_checker": {"ENABLED": "false"},
        "webhook": {"ALLOWED_HOST_LIST": "loopback"},
        "actions": {"ENABLED": "true"},
        "indexer": {"ISSUE_INDEXER_TYPE": "db"},
        "log": {"LEVEL": "Warn"},
    }


def _write_config(folder: Path, *layers: Sections) -> None:
    ini = RawConfigParser(default_section="none")
    ini.optionxform = str  # type: ignore[assignment,method-assign]
    for layer in layers:
        ini.read_dict(layer)
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / "app.ini").open("w") as file:
        ini.write(file)
