"""The stack's files on the real programs. No container runs."""

import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

import httpx
import pytest

from prefect_gitea.conda import DOWNLOADS, install
from prefect_gitea.deployments.compose import configure
from prefect_gitea.deployments.compose.connect import enrol
from prefect_gitea.deployments.local.programs import free_port, running
from prefect_gitea.gitea.client import Gitea
from tests.support.runs import checkout, git

STACK = Path(__file__).parents[2] / "deployments" / "compose"
PASSWORD = "p@ss/w'o\"rd$HOME#1\\"
FIRST = ["--admin-name", "ada", "--admin-email", "ada@example.com", "--model", "small"]


def compose_config(env_file):
    prefix = install("docker-compose").parent
    program = next(path for path in prefix.rglob("docker-compose") if path.is_file())
    command = [program, "--env-file", env_file, "config", "--format", "json"]
    return subprocess.run(command, cwd=STACK, env={}, capture_output=True, text=True)


def services(env_file):
    done = compose_config(env_file)
    assert (done.returncode, done.stderr) == (0, "")
    return json.loads(done.stdout.replace("$$", "$"))["services"]


def test_flags_replace_values_and_keep_the_generated_passwords(tmp_path):
    file = tmp_path / ".env"
    file.write_bytes(
        b"\xef\xbb\xbfSERVER_NAME=old\r\n\r\n# mine\r\nDB_PASSWORD=\r\nBOT_NAME=robot\r\n"
    )
    subprocess.run(
        [sys.executable, "-S", STACK / "configure.py", "--file", file, *FIRST], check=True
    )
    before = services(file)
    changes = ["--server-name", "git.example.com", "--admin-password", PASSWORD]
    configure.main(["--file", str(file), *changes, "--backup-schedule", "*/5 * * * *"])
    after = services(file)

    gitea = after["gitea"]["environment"]
    assert (gitea["ADMIN_PASSWORD"], gitea["BOT_NAME"]) == (PASSWORD, "robot")
    assert gitea["GITEA__server__ROOT_URL"] == "http://git.example.com:80/"
    assert after["backup"]["environment"]["BACKUP_SCHEDULE"] == "*/5 * * * *"
    assert after["postgres"] == before["postgres"]
    assert len(gitea["GITEA__database__PASSWD"]) == 32
    assert "# mine" in file.read_text()
    assert file.stat().st_mode & 0o077 == 0


@pytest.mark.parametrize(
    ("flags", "named"),
    [
        (FIRST[:2], "--admin-email, --model"),
        ([*FIRST, "--backup-schedule", "daily"], "five cron fields"),
        ([*FIRST, "--root-url", "https://example.com/git/"], "no path"),
        ([*FIRST, "--server-name", "a; b"], "host name"),
        ([*FIRST, "--gitea-version", "latest"], "a release of Gitea"),
        ([*FIRST, "--admin-password", "short"], "8 characters"),
    ],
)
def test_a_wrong_flag_is_named_and_nothing_is_written(tmp_path, capsys, flags, named):
    with pytest.raises(SystemExit, match="2"):
        configure.main(["--file", str(tmp_path / ".env"), *flags])
    assert named in capsys.readouterr().err.splitlines()[-1]
    assert not list(tmp_path.iterdir())


def test_the_stack_has_no_default_passwords(tmp_path):
    (tmp_path / ".env").touch()
    done = compose_config(tmp_path / ".env")
    assert done.returncode and "run configure.py" in done.stderr


@pytest.fixture(scope="module")
def config(tmp_path_factory):
    file = tmp_path_factory.mktemp("env") / ".env"
    passwords = ["--admin-password", PASSWORD, "--db-password", PASSWORD]
    configure.main(["--file", str(file), *FIRST, *passwords, "--model-key", "the-model-key"])
    return services(file)


def test_gitea_is_a_mended_release_and_may_call_the_receiver_on_any_network(config, tmp_path):
    version = re.fullmatch(r"gitea/gitea:([\d.]+)-rootless", config["gitea"]["image"])[1]
    assert tuple(map(int, version.split("."))) >= (1, 27, 1)
    chosen = ["--gitea-version", "28.3.0", "--network", "10.9.8"]
    configure.main(["--file", str(tmp_path / ".env"), *FIRST, *chosen])
    changed = services(tmp_path / ".env")
    assert changed["gitea"]["image"] == "gitea/gitea:28.3.0-rootless"
    allowed = changed["gitea"]["environment"]["GITEA__security__ALLOWED_HOST_LIST"]
    assert allowed == changed["receiver"]["networks"]["default"]["ipv4_address"] == "10.9.8.250"


def test_the_worker_can_sandbox_and_is_kept_from_the_database_and_the_tokens(config):
    worker, server = config["worker"], config["prefect"]
    assert len(worker["security_opt"]) == 3
    assert not worker["networks"].keys() & config["postgres"]["networks"].keys()
    assert [mount["target"] for mount in worker["volumes"]] == ["/etc/gitea-agent.toml"]
    assert "the-model-key" not in json.dumps(worker)
    login = server["environment"]["PREFECT_SERVER_API_AUTH_STRING"]
    assert worker["environment"]["PREFECT_API_AUTH_STRING"] == login
    assert {name for name in config if "ports" in config[name]} == {"nginx", "gitea", "prefect"}
    assert server["ports"][0]["host_ip"] == "127.0.0.1"
    mounts = [mount for service in config.values() for mount in service.get("volumes", [])]
    assert all(
        Path(m["source"]).exists() for m in mounts if m["type"] == "bind" and m.get("read_only")
    )


def test_a_worker_that_cannot_sandbox_is_unhealthy(config, tmp_path):
    def health(**variables):
        command = [sys.executable, *config["worker"]["healthcheck"]["test"][2:]]
        return subprocess.run(command, env=os.environ | variables, capture_output=True, text=True)

    assert health().returncode == 0
    (tmp_path / "bwrap").write_text("#!/bin/sh\necho setting up uid map: denied >&2; exit 1\n")
    (tmp_path / "bwrap").chmod(0o755)
    refused = health(PATH=str(tmp_path))
    assert refused.returncode == 1 and "uid map: denied" in refused.stderr
    assert health(PATH=str(tmp_path), GITEA_AGENT_SANDBOX="off").returncode == 0


@pytest.fixture(scope="module")
def postgres(config):
    """The variables of a client. PostgreSQL refuses root, and nobody else can read root's cache."""
    given, port = config["postgres"]["environment"], free_port()
    user = {"user": "nobody"} if os.geteuid() == 0 else {}
    client = config["backup"]["environment"] | {"PGHOST": "127.0.0.1", "PGPORT": str(port)}
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        if user:
            shutil.chown(folder, "nobody")
        programs = install("postgresql=17", under=folder if user else DOWNLOADS)
        client["PATH"] = f"{programs}{os.pathsep}{os.environ['PATH']}"
        (folder / "password").write_text(given["POSTGRES_PASSWORD"])
        options = ["-U", given["POSTGRES_USER"], "--pwfile=password", "-A", "scram-sha-256"]
        initdb = [programs / "initdb", "-D", "data", "-E", "UTF8", "--no-locale", "--no-sync"]
        subprocess.run([*initdb, *options], cwd=folder, check=True, **user)
        start = [programs / "postgres", "-D", "data", "-F", "-k", "", "-p", str(port)]
        with subprocess.Popen(start, cwd=folder, **user) as server:
            try:
                while subprocess.run(["pg_isready", "-q"], env=client).returncode:
                    assert server.poll() is None
                    time.sleep(0.1)
                script = STACK / "scripts" / "databases.sql"
                subprocess.run(["psql", "-f", script, "postgres"], env=client, check=True)
                yield client
            finally:
                server.send_signal(2)


@pytest.fixture(scope="module")
def stack(config, postgres, tmp_path_factory):
    folder, port = tmp_path_factory.mktemp("stack"), free_port()
    data, etc, backups = folder / "data", folder / "config", folder / "backups"
    for each in (data, etc, backups):
        each.mkdir()
    env = config["gitea"]["environment"] | {
        "PATH": f"{os.environ['PATH']}{os.pathsep}{install('gitea=1.25')}",
        "TOKENS": str(etc / "tokens"),
        "GITEA_APP_INI": str(etc / "app.ini"),
        "GIT_CONFIG_GLOBAL": str(data / "gitconfig"),
        "GITEA_WORK_DIR": str(data),
        "GITEA__database__HOST": f"127.0.0.1:{postgres['PGPORT']}",
        "GITEA__server__HTTP_ADDR": "127.0.0.1",
        "GITEA__server__HTTP_PORT": str(port),
        "GITEA__server__APP_DATA_PATH": str(data),
        "GITEA__server__DISABLE_SSH": "true",
        "GITEA__server__SSH_ROOT_PATH": str(data / "ssh"),
        "GITEA__webhook__ALLOWED_HOST_LIST": "loopback",
        "GITEA__cron.update_checker__ENABLED": "false",
    }
    # Gitea's image copies these variables into app.ini.
    settings = [(*name.split("__")[1:], v) for name, v in env.items() if name.startswith("GITEA__")]
    ini = "".join(f"[{section}]\n{key} = `{value}`\n" for section, key, value in settings)
    (etc / "app.ini").write_text(f"I_AM_BEING_UNSAFE_RUNNING_AS_ROOT = true\n{ini}")
    url = f"http://127.0.0.1:{port}"

    @contextmanager
    def started(**changes):
        command, log = ["sh", STACK / "scripts" / "start-gitea.sh"], folder / "gitea.log"
        with (
            running(command, env=env | changes, log=log, ready_url=f"{url}/api/healthz"),
            Gitea(url, token("admin")) as admin,
        ):
            yield admin

    def token(name):
        return (etc / "tokens" / name).read_text().strip()

    def script(name, *arguments, **changes):
        env = postgres | {"STATE": str(folder), "BACKUPS": str(backups)} | changes
        command = ["sh", STACK / "scripts" / name, *arguments]
        return subprocess.run(command, env=env, capture_output=True, text=True)

    return SimpleNamespace(url=url, folder=folder, started=started, token=token, script=script)


@pytest.mark.slow
def test_first_start_backup_and_restore_bring_back_users_tokens_and_code(stack, postgres):
    def sql(statement):
        return subprocess.check_output(["psql", "-At", "prefect", "-c", statement], env=postgres)

    with stack.started() as admin, Gitea(stack.url, stack.token("bot")) as bot:
        me = httpx.get(f"{stack.url}/api/v1/user", auth=("ada", PASSWORD), trust_env=False).json()
        assert (me["is_admin"], me["email"]) == (True, "ada@example.com")
        assert not bot.call("user_get_current")["is_admin"]
        for _ in range(2):
            enrol(admin, "agent", "team")
        admin.call("create_org_repo", org="team", name="api", private=True, auto_init=True)
        bot.repo("team/api").call("repo_create_file", filepath="kept.txt", content="kept")
        bot.repo("team/api").call("issue_create_issue", title="Before")
        sql("CREATE TABLE runs AS SELECT 'before' AS name")
        name = stack.script("backup.sh").stdout.strip()

        assert "in use" in stack.script("restore.sh", name).stderr
        admin.call("repo_delete", owner="team", repo="api")
        admin.call("create_org_repo", org="team", name="later", auto_init=True)
        sql("UPDATE runs SET name = 'after'")
    tokens = stack.token("admin"), stack.token("bot")
    assert not any(secret in (stack.folder / "gitea.log").read_text() for secret in tokens)

    restored = stack.script("restore.sh", name, BACKUP_KEEP="1")
    assert restored.returncode == 0, restored.stderr
    assert len(list((stack.folder / "backups").iterdir())) == 2
    assert sql("SELECT name FROM runs") == b"before\n"
    assert not list(stack.folder.rglob("later.git"))
    assert (stack.token("admin"), stack.token("bot")) == tokens

    # Starting takes long, so this start also makes a lost token again, and no bot if given a token.
    shutil.rmtree(stack.folder / "config" / "tokens")
    with (
        stack.started(BOT_NAME="unwanted", BOT_TOKEN=tokens[1]) as admin,
        Gitea(stack.url, tokens[1]) as bot,
    ):
        assert admin.whole("user_search", q="unwanted") == []
        assert [repo["name"] for repo in admin.each("org_list_repos", org="team")] == ["api"]
        repo = bot.repo("team/api")
        assert repo.call("repo_get_raw_file", filepath="kept.txt") == "kept"
        assert repo.call("issue_get_issue", index=1)["title"] == "Before"


@pytest.mark.slow
def test_old_backups_go_only_after_a_good_one_and_a_damaged_one_is_refused(stack, tmp_path):
    old = ["2020-01-01T000000Z", "2020-01-02T000000Z", "notes"]
    for name in old:
        (tmp_path / name).mkdir()
    here = {"BACKUPS": str(tmp_path), "BACKUP_KEEP": "2"}

    assert stack.script("backup.sh", **here, PGPASSWORD="wrong").returncode
    assert sorted(path.name for path in tmp_path.iterdir()) == old
    name = stack.script("backup.sh", **here).stdout.strip()
    assert sorted(path.name for path in tmp_path.iterdir()) == [old[1], name, "notes"]
    assert (tmp_path / name).stat().st_mode & 0o077 == 0

    (tmp_path / name / "files.tar.gz").write_bytes(b"cut short")
    assert "is damaged" in stack.script("restore.sh", name, **here).stderr
    assert name in stack.script("restore.sh", "yesterday", **here).stderr
    assert (stack.folder / "config" / "app.ini").exists()


@pytest.mark.slow
def test_nginx_passes_a_large_push_and_an_escaped_branch_name(
    config, gitea_server, make_repo, tmp_path
):
    address = f"127.0.0.1:{free_port()}"
    upstream = gitea_server.url.removeprefix("http://")
    values = config["nginx"]["environment"] | {"LISTEN": address, "UPSTREAM": upstream}
    site = re.sub(
        r"\$\{(\w+)}", lambda m: values[m[1]], (STACK / "nginx.conf.template").read_text()
    )
    kinds = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    paths = "".join(f"{kind}_temp_path {tmp_path / kind};" for kind in kinds)
    user = "user root root;" if os.geteuid() == 0 else ""
    (tmp_path / "nginx.conf").write_text(
        f"{user} daemon off; master_process off; pid {tmp_path}/pid; events {{}}\n"
        f"http {{ access_log off; {paths}\n{site} }}"
    )
    command = [install("nginx") / "nginx", "-e", "stderr", "-c", tmp_path / "nginx.conf"]
    name, url = make_repo({}), f"http://{address}"
    with (
        running(command, log=tmp_path / "log", ready_url=f"{url}/api/healthz"),
        Gitea(url, gitea_server.token) as gitea,
    ):
        clone = checkout(tmp_path / "clone", {"large.bin": os.urandom(3_000_000)})
        login = f"http.extraHeader=Authorization: token {gitea_server.token}"
        git(clone, "-c", login, "push", gitea.clone_url(name), "main:fix/a#1")
        commit = gitea.repo(name).call("repo_get_single_commit", sha="fix/a#1")
    assert commit["sha"] == git(clone, "rev-parse", "HEAD")
