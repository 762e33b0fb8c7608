import pytest
from prefect import flow
from prefect.client.orchestration import SyncPrefectClient

from prefect_gitea.errors import PrefectAwayError
from prefect_gitea.tasks.outage import flow_retries
from prefect_gitea.tasks.storage import RunStorage
from tests.support.gitea_proxy import DROP, gitea_proxy


def test_a_label_that_a_busy_server_refuses_is_sent_again_without_the_clients_wait(prefect):
    with (
        gitea_proxy(prefect.url) as proxy,
        SyncPrefectClient(f"{proxy.url}/api", auth_string=prefect.login) as client,
    ):
        run = client.create_flow_run(flow(lambda: None, name="labelled")).id
        proxy.faults += [(503, {"Retry-After": "3600"})] * 3
        RunStorage(client, run).label({"tokens": 7})
        assert (client.read_flow_run(run).labels["tokens"], proxy.faults) == (7, [])


def test_a_write_survives_lost_answers_and_a_server_given_up_on_gets_one_try(prefect):
    with (
        gitea_proxy(prefect.url) as proxy,
        SyncPrefectClient(f"{proxy.url}/api", auth_string=prefect.login) as client,
        flow_retries(0),
    ):
        storage = RunStorage(client, client.create_flow_run(flow(lambda: None, name="kept")).id)
        proxy.faults += [DROP, (502, {}), (404, {})]
        assert storage.put("a", "1") and not storage.put("a", "2")

        proxy.faults += [DROP] * 4
        for left in (1, 0):
            with pytest.raises(PrefectAwayError, match="Cannot reach the Prefect server"):
                storage.starting("a")
            assert len(proxy.faults) == left
        assert storage.starting("a") == {"a": "1"}
