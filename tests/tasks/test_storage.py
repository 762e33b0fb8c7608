from prefect import flow
from prefect.client.orchestration import SyncPrefectClient

from prefect_gitea.tasks.storage import RunStorage
from tests.support.gitea_proxy import gitea_proxy


def test_a_label_that_a_busy_server_refuses_is_sent_again_without_the_clients_wait(prefect):
    with (
        gitea_proxy(prefect.url) as proxy,
        SyncPrefectClient(f"{proxy.url}/api", auth_string=prefect.login) as client,
    ):
        run = client.create_flow_run(flow(lambda: None, name="labelled")).id
        proxy.faults += [(503, {"Retry-After": "3600"})] * 3
        RunStorage(client, run).label({"tokens": 7})
        assert (client.read_flow_run(run).labels["tokens"], proxy.faults) == (7, [])
