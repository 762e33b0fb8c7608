from functools import partial

import pytest
from prefect.exceptions import TerminationSignal

from prefect_gitea import AgentError
from prefect_gitea.campaigns.request import Campaign
from prefect_gitea.tasks.campaign import collect_subflow
from prefect_gitea.tasks.parts import SubflowPool, in_threads
from tests.support.context import begun, services_for


@pytest.mark.parametrize(("passing", "starts"), [(True, 3), (False, 1)])
def test_a_run_that_did_not_start_gets_two_more_turns_if_the_fault_may_pass(
    prefect, gitea_env, make_repo, passing, starts
):
    coordinator, tried = begun(Campaign("Do it", make_repo())), []

    def refuse():
        tried.append(1)
        raise AgentError("The server said no.").as_passing(passing)

    with SubflowPool(coordinator.services, 1, partial(collect_subflow, coordinator)) as pool:
        for repository, _ in coordinator.start_next():
            pool.start(repository, refuse)
            assert pool.collect(60)

    row = coordinator.ledger.row(repository.id)
    assert (len(tried), row.status, row.note) == (starts, "failed", "The server said no.")


@pytest.mark.parametrize("signal", [KeyboardInterrupt(), TerminationSignal(15)])
def test_a_signal_stops_the_threads_that_are_still_at_work(signal):
    services = services_for()
    results = in_threads(services, services.stop.wait, [0, 10], 2)
    next(results)
    with pytest.raises(type(signal)):
        results.throw(signal)
    assert services.stop.is_set()
