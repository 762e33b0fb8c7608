"""One real Gitea and one real Prefect server for each test process, started when first needed.

Processes do not share them, since tests count on consecutive ids and save blocks named `default`.
"""

import os

import pytest

from prefect_gitea.deployments.local.gitea import local_gitea
from prefect_gitea.deployments.local.prefect import LocalPrefect, local_prefect

IN_BATCHES = {
    "PREFECT_SERVER_SERVICES_TASK_RUN_RECORDER_BATCH_SIZE": "100",
    "PREFECT_SERVER_SERVICES_TASK_RUN_RECORDER_FLUSH_INTERVAL": "1",
    "PREFECT_SERVER_SERVICES_EVENT_PERSISTER_BATCH_SIZE": "200",
}


@pytest.fixture(scope="session")
def gitea_server(tmp_path_factory):
    with local_gitea(tmp_path_factory.mktemp("gitea")) as server:
        yield server


@pytest.fixture(scope="session")
def bot_token(gitea_server):
    return gitea_server.add_user("bot")


@pytest.fixture(scope="session")
def prefect_server(tmp_path_factory):
    """TEST_PREFECT="URL USER:PASSWORD" names a throwaway server to use, and saves its start."""
    if given := os.getenv("TEST_PREFECT"):
        yield LocalPrefect(*given.split())
    else:
        with local_prefect(tmp_path_factory.mktemp("prefect"), env=IN_BATCHES) as server:
            yield server
