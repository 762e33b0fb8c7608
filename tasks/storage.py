"""Write-once values that are kept with a flow run on the Prefect server."""

from dataclasses import dataclass
from uuid import UUID

import httpx
from prefect.client.orchestration import SyncPrefectClient

from prefect_gitea.errors import AgentError

EVERY = 1_000_000


@dataclass(frozen=True)
class RunStorage:
    """Flow-run inputs, and not task results: a failed result write is only logged."""

    client: SyncPrefectClient
    flow_run_id: UUID

    def put(self, key: str, value: str) -> bool:
        """False if the key holds something else. The client may send one request twice."""
        try:
            self.client.create_flow_run_input(self.flow_run_id, key, value)
        except httpx.HTTPError as error:
            if isinstance(error, httpx.HTTPStatusError) and error.response.status_code == 409:
                return self.client.read_flow_run_input(self.flow_run_id, key) == value
            raise AgentError(f"Cannot record the run on the Prefect server: {error}") from None
        return True

    def starting(self, prefix: str) -> dict[str, str]:
        found = self.client.filter_flow_run_input(self.flow_run_id, prefix, EVERY, set())
        return dict(sorted((each.key, each.value) for each in found))
