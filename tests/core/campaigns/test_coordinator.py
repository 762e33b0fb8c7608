"""A campaign's decisions against a real Gitea. The test stands in for its runs."""

from dataclasses import replace

import pytest

from prefect_gitea import Usage
from prefect_gitea.campaigns.ledger import Bill, Example, Start
from prefect_gitea.campaigns.part import Outcome
from prefect_gitea.campaigns.request import Campaign
from tests.support.context import begun
from tests.support.forge import commit, merge, open_pull
from tests.support.runs import command, plan

pytestmark = pytest.mark.usefixtures("gitea_env")


def spent(tokens):
    return Bill(usage=Usage(input_tokens=tokens))


@pytest.mark.slow
def test_each_tick_follows_a_merged_pull_request_with_one_new_one(gitea, make_repo):
    repo = gitea.repo(name := make_repo())
    weekly = Campaign("Update", name, name="weekly", recurring=True)
    merge(repo, open_pull(repo, {"a": "1"}, weekly.branch()).number)
    assert not list(begun(replace(weekly, recurring=False)).start_next())

    [(_, part)] = begun(weekly).start_next()
    assert part.branch == f"{weekly.branch()}-2"

    open_pull(repo, {"b": "2"}, part.branch)
    assert not list((coordinator := begun(weekly)).start_next()) and coordinator.has_open_work()


@pytest.mark.slow
def test_a_pull_request_is_found_whose_run_died_before_it_reported(gitea, make_repo):
    repo = gitea.repo(name := make_repo())
    commit(repo, {"old": "1"}, new_branch="release/1.x")
    coordinator = begun(Campaign("Do it", name, base="release/1.x"))
    [(each, part)] = coordinator.start_next()
    commit(repo, {"a": "1"}, branch="release/1.x", new_branch=part.branch)
    repo.call("repo_create_pull_request", base="release/1.x", head=part.branch, title="Do it")

    example = Example(repo=each.id, summary="", diff="+1")
    coordinator.interrupted(each, Outcome(bill=spent(7), example=example))

    assert (coordinator.with_status("open"), coordinator.scheduler.spent()) == ([each], 7)
    assert coordinator.ledger.examples == {each.id: example}


def test_a_failure_is_resumed_twice_and_begun_anew_once_its_base_has_moved(gitea, make_repo):
    coordinator, works = begun(Campaign("Do it", name := make_repo())), []
    while parts := list(coordinator.start_next()):
        [(each, part)] = parts
        works.append(part.work)
        coordinator.ended(each, Outcome(status="failed", note="No.", bill=spent(5)), "")
        if len(works) == 2:
            commit(gitea.repo(name), {"fix": "1"}, branch="main")
        coordinator.resume()
    assert [works.index(work) for work in works] == [0, 0, 2]
    assert (coordinator.scheduler.spent(), coordinator.has_open_work()) == (10, False)


def test_a_run_that_used_its_share_gets_what_another_left(make_repo):
    given = plan(command("a", "true"))
    coordinator = begun(
        Campaign(repos=[make_repo(), make_repo()], plan=given), max_tokens_total=100
    )
    (frugal, first), (hungry, second) = coordinator.start_next()
    assert (first.token_limit, second.token_limit) == (50, 50)

    coordinator.ended(hungry, Outcome(status="cut off", bill=spent(55)), "")
    assert not list(coordinator.start_next())
    coordinator.ended(frugal, Outcome(status="done", bill=spent(10)), "")

    [(_, again)] = coordinator.start_next()
    assert (again.work, again.token_limit) == (second.work, 90)


def test_only_a_later_served_start_takes_a_waiting_campaign_over(make_repo):
    coordinator = begun(Campaign("Do it", make_repo()))
    coordinator.ledger.append(Start(flow_run="by hand", served=False))
    assert not coordinator.is_superseded()
    coordinator.ledger.append(Start(flow_run="second", served=True))
    assert coordinator.is_superseded()


def test_a_dry_run_leaves_out_what_the_plan_does_on_gitea(make_repo):
    say = {"id": "say", "kind": "gitea", "action": "issue_create_issue", "depends_on": ["a"]}
    given = plan(command("a", "true"), say, command("b", "true", depends_on=["say"]))
    [(_, part)] = begun(Campaign(repos=make_repo(), plan=given, dry_run=True)).start_next()
    assert part.plan.parents() == {"a": (), "b": ("a",)}
