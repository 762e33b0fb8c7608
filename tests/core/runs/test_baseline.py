"""What a run in a clone makes of the repository as it was before the change."""

import pytest

from prefect_gitea.runs.checks import run_baseline
from prefect_gitea.runs.job import Job
from prefect_gitea.runs.plans import make_plan
from prefect_gitea.verify.entries import Baseline
from tests.support.context import opened, run_nodes
from tests.support.runs import command, plan

pytestmark = pytest.mark.commands


@pytest.mark.slow
def test_the_check_runs_once_for_a_base_commit(gitea, gitea_env, make_repo, tmp_path):
    repo, tally = make_repo(), tmp_path / "tally"

    def checks_so_far(goal, **flags):
        job = Job(goal, repo=repo, verify=f"echo ran >> {tally}")
        with opened(job, sandbox="off", **flags) as run:
            run_baseline(run)
            assert run.journal.last(Baseline).outcome.ok
        return tally.read_text().count("ran")

    assert [checks_so_far("One"), checks_so_far("Two")] == [1, 1]
    assert checks_so_far("Three", fresh=True) == 2
    gitea.repo(repo).files.change(files=[{"operation": "create", "path": "b", "content": "b"}])
    assert checks_so_far("Four") == 3


@pytest.mark.slow
def test_a_detected_set_up_that_was_already_broken_does_not_fail_a_change(gitea_env, make_repo):
    given = plan(command("touch", "echo >> package.json"))
    with opened(Job(repo=make_repo({"package.json": "{"}), plan=given), attempts=1) as run:
        assert run.workspace.setup_failure
        make_plan(run)
        assert run_nodes(run) is None
