from datetime import UTC, datetime, timedelta

from prefect import flow, get_client
from prefect.states import Failed, Running

from prefect_gitea.errors import GiteaError, WaitError
from prefect_gitea.settings import Settings
from prefect_gitea.tasks.served import waiting_state


def test_a_run_comes_back_until_its_outage_is_too_long_and_a_retry_counts_anew(prefect):
    def wait(error, hours=24):
        return waiting_state(run, error, Settings(patience=120, outage_hours=hours))

    away, tomorrow = GiteaError("502").as_passing(), datetime.now(UTC) + timedelta(hours=30)
    with get_client(sync_client=True) as client:
        run = client.create_flow_run(flow(lambda: None, name="waiting"))
        assert wait(GiteaError("401")) is None
        assert wait(WaitError("No tokens.", tomorrow)).state_details.scheduled_time == tomorrow
        assert wait(GiteaError("429").as_passing(pause=25 * 3600)) is None

        one_minute = 60.001 / 3600
        client.set_flow_run_state(run.id, wait(away, one_minute), force=True)
        client.set_flow_run_state(run.id, Running(), force=True)
        assert wait(away) and not wait(away, one_minute)
        client.set_flow_run_state(run.id, Failed(), force=True)
        assert wait(away, one_minute)
