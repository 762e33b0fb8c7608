"""What is kept with a flow run on the Prefect server: write-once values, and labels."""

from collections.abc import Mapping
from dataclasses import dataclass
from uuid import UUID

import httpx
from prefect.client.orchestration import SyncPrefectClient

from prefect_gitea.errors import AgentError
from prefect_gitea.tasks.outage import retry_prefect

EVERY = 1_000_000


@dataclass(frozen=True)
class RunStorage:
    """A flow run's stored values. They are inputs, since a failed result write is only logged."""

    client: SyncPrefectClient
    flow_run_id: UUID

    def put(self, key: str, value: str) -> bool:
        """Store a value once.

        False if the key holds something else. The client may send one request twice.
        """

        def store() -> bool:
            try:
                self.client.create_flow_run_input(self.flow_run_id, key, value)
            except httpx.HTTPStatusError as error:
                if error.response.status_code != 409:
                    raise
                return self.client.read_flow_run_input(self.flow_run_id, key) == value
            return True

        try:
            return retry_prefect(store)
        except httpx.HTTPError as error:
            # A key that is refused and not there: the flow run is gone.
            if isinstance(error, httpx.HTTPStatusError) and error.response.status_code == 404:
                raise AgentError("The flow run that kept this run's journal was deleted.") from None
            raise AgentError(f"Cannot record the run on the Prefect server: {error}") from None

    def starting(self, prefix: str) -> dict[str, str]:
        run = self.flow_run_id
        found = retry_prefect(lambda: self.client.filter_flow_run_input(run, prefix, EVERY, set()))
        return dict(sorted((each.key, each.value) for each in found))

    def label(self, labels: Mapping[str, str | float]) -> None:
        retry_prefect(lambda: self.client.update_flow_run_labels(self.flow_run_id, dict(labels)))
