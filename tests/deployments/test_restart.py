"""`serve` outlives its own Prefect server."""

import os
import re

import httpx
import psutil
import pytest

from prefect_gitea.deployments.local.prefect import lasting_login
from prefect_gitea.triggers.install import Place, install_label
from tests.support.forge import eventually, open_issue, serve_command

pytestmark = pytest.mark.slow


def test_a_dead_server_shows_in_health_and_comes_back_with_its_login(
    gitea, bot, make_repo, model, home, tmp_path
):
    bot.join(name := make_repo())
    install_label(gitea, Place(name), "agent")
    model.respond = lambda _: {"answer": "It runs."}
    env = os.environ | {"GITEA_URL": gitea.url, "GITEA_ACCESS_TOKEN": bot.token}
    env["PREFECT_HOME"] = str(tmp_path / "prefect")
    flags = ("--repo", name, "--prefect-port", "0", "--sandbox", "off", "--sweep-seconds", "3")

    with serve_command(log := tmp_path / "serve.log", env, *flags) as (process, url):

        def health():
            return httpx.get(f"{url}/health", timeout=30)

        eventually(lambda: health().is_success)
        (server,) = (c for c in psutil.Process(process.pid).children() if "server" in c.cmdline())
        server.kill()
        down = health()
        assert down.status_code == 503 and "Prefect" in down.json()["problems"][0]
        eventually(lambda: health().is_success)
        open_issue(gitea.repo(name), labels=["agent"]).wait_for("Answered")

    assert re.findall(r"login (\S+)", log.read_text()) == [lasting_login(home / "prefect-login")]
    assert (home / "prefect-login").stat().st_mode & 0o077 == 0
