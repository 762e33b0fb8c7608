"""What `deploy` stores, and what it leaves alone."""

import pytest
from prefect import get_client

from prefect_gitea.cli import deploy as command
from prefect_gitea.deployments.definitions import deploy
from prefect_gitea.settings import Settings
from prefect_gitea.tasks.served import HANDED, served_settings
from tests.support.gitea import unique

CONFIG = """
redaction = "block"
deny-patterns = ["a{1,2}"]
mounts = ["~/sdk"]
detect-setup = false
temperature = 0.5
moderation-key = "a-secret-key"
review-opened = true

[[repository]]
match = "acme/*"
protected = ["*.{lock,sum}"]

[[mcp-server]]
name = "docs"
command = ["docs-mcp", "--stdio"]
pass-env = ["DOCS_TOKEN"]
"""


@pytest.fixture
def client(prefect):
    with get_client(sync_client=True) as client:
        yield client


def test_each_option_reaches_the_workers_or_is_named(client, tmp_path, monkeypatch, capsys):
    (config := tmp_path / "config.toml").write_text(CONFIG)
    given = Settings.load({"config_file": config, "pool": unique("pool")})
    command.main(None, given)

    handed = client.read_deployment_by_name(f"review/{given.pool}").job_variables["env"][HANDED]
    monkeypatch.setenv(HANDED, handed)
    passed = {"redaction", "deny_patterns", "mounts", "detect_setup", "repository", "mcp_server"}
    assert served_settings().model_dump(include=passed) == given.model_dump(include=passed)
    assert "a-secret-key" not in handed
    assert [line for line in capsys.readouterr().out.splitlines() if "Not deployed" in line] == [
        "Not deployed: --temperature. For the workers, give it to `setup`.",
        "Not deployed: --moderation-key. For the workers, set it on each worker.",
    ]


@pytest.mark.slow
@pytest.mark.parametrize("run_command", [None, "python -m prefect.engine"])
def test_what_the_user_set_on_a_deployment_stays(client, run_command):
    solve = deploy(Settings(attempts=5), pool := unique("pool"))["solve"]
    own = {
        "description": "Ours.",
        "tags": ["team"],
        "paused": True,
        "parameters": {"repo": "a/b"},
        "work_queue_name": "urgent",
        "work_pool_name": pool,
    }
    variables = client.read_deployment(solve).job_variables
    variables = {"env": variables["env"] | {"TZ": "UTC"}, "stream_output": False}
    stale = {"parameter_openapi_schema": {"type": "object", "properties": {}}}
    changes = own | stale | {"concurrency_limit": 2, "job_variables": variables}
    client.request("PATCH", f"/deployments/{solve}", json=changes)

    deploy(Settings(replans=1), pool, run_command)

    after = client.read_deployment(solve)
    assert after.model_dump(include=set(own)) == own
    assert after.global_concurrency_limit.limit == 2
    assert "repo" in after.parameter_openapi_schema["properties"]
    ours = {} if run_command else {HANDED: '{"replans": 1}'}
    assert after.job_variables["env"] == {"TZ": "UTC"} | ours
    assert after.job_variables["stream_output"] is False


@pytest.mark.slow
def test_a_deleted_pool_gets_its_deployments_back(client):
    deploy(Settings(), pool := unique("pool"))
    client.delete_work_pool(pool)
    assert client.read_deployment(deploy(Settings(), pool)["solve"]).work_pool_name == pool
