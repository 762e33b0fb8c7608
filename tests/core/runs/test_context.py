import pytest
from hypothesis import given
from hypothesis import strategies as st

from prefect_gitea.errors import UsageError
from prefect_gitea.llm.budget import clip_bytes, clip_tokens
from prefect_gitea.markdown import line
from prefect_gitea.runs.checks import all_checks
from prefect_gitea.runs.identity import identify, in_session
from prefect_gitea.runs.job import Job
from prefect_gitea.runs.plans import Planned, make_plan, replan
from prefect_gitea.safety.screen import Screen
from prefect_gitea.settings import Settings
from tests.support.context import opened, run_nodes, services_for
from tests.support.runs import checkout, command, plan

pytestmark = pytest.mark.commands


def test_a_run_is_the_same_for_the_same_goal_and_place_or_the_same_session(tmp_path):
    def identity(goal="Fix it", folder="a", base=None, **flags):
        job = Job(goal, directory=tmp_path / folder, base=base)
        return identify(services_for(**flags), job)[0]

    assert identity() == identity(" Fix it\n", concurrency=9)
    assert len({identity(), identity("Other"), identity(folder="b"), identity(base="old")}) == 4
    assert identity(session="s") == identity("Other", "b", session="s") != identity()


def test_a_session_goes_on_where_it_began_and_takes_no_other_goal(tmp_path):
    def asked(job):
        return identify(services_for(), job)[1]

    begun = asked(Job("Fix it", directory=tmp_path))
    assert in_session(Job(), asked(Job()), begun).folder == tmp_path
    with pytest.raises(UsageError, match="busy"):
        in_session(Job("Other"), asked(Job("Other")), begun)


def test_a_new_plan_inherits_finished_nodes_and_owes_the_users_validations(tmp_path, model):
    given = plan(command("good", "true"), command("bad", "true", validation="false"), verify="ls")
    model.script({"verify": "true", "nodes": [command("other", "true")]})
    with opened(Job(directory=checkout(tmp_path, {}), plan=given), attempts=1) as run:
        make_plan(run)
        assert replan(run, run_nodes(run)) == Planned()
        assert run.journal.planned.inherited == {"good": 0}
        assert [spec.command for spec in all_checks(run) if spec.required] == ["false", "ls"]


SECRET = "0123456789abcdefghijklmnopqrstuvwxyz"


@given(st.integers(0, 60), st.integers(20, 120), st.sampled_from([line, clip_bytes, clip_tokens]))
def test_a_credential_that_a_cut_goes_through_is_still_removed(before, size, shorten):
    screen = Screen.of(Settings(gitea_access_token=SECRET))
    text = screen.scrub(shorten(f"{'-' * before}{SECRET}{'-' * 90}{SECRET}{'-' * before}", size))
    assert not any(SECRET[start : start + 8] in text for start in range(len(SECRET) - 7))
