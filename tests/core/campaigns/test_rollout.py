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


def test_each_tick_follows_a_merged_pull_request_with_one_new_one(gitea, make_repo):
    repo = gitea.repo(name := make_repo())
    weekly = Campaign("Update", name, name="weekly", recurring=True)
    merge(repo, open_pull(repo, {"a": "1"}, weekly.branch()).number)
    assert not list(begun(replace(weekly, recurring=False)).take_turns())

    [(_, part)] = begun(weekly).take_turns()
    assert part.branch == f"{weekly.branch()}-2"

    open_pull(repo, {"b": "2"}, part.branch)
    assert not list((rollout := begun(weekly)).take_turns()) and rollout.has_prospects()


def test_a_pull_request_is_found_whose_run_died_before_it_reported(gitea, make_repo):
    repo = gitea.repo(name := make_repo())
    commit(repo, {"old": "1"}, new_branch="release/1.x")
    rollout = begun(Campaign("Do it", name, base="release/1.x"))
    [(each, part)] = rollout.take_turns()
    commit(repo, {"a": "1"}, branch="release/1.x", new_branch=part.branch)
    repo.call("repo_create_pull_request", base="release/1.x", head=part.branch, title="Do it")

    example = Example(repo=each.id, summary="", diff="+1")
    rollout.interrupted(each, Outcome(bill=spent(7), example=example))

    assert (rollout.having("open"), rollout.turns.spent()) == ([each], 7)
    assert rollout.ledger.examples == {each.id: example}


def test_a_failure_is_resumed_twice_and_begun_anew_once_its_base_has_moved(gitea, make_repo):
    rollout, works = begun(Campaign("Do it", name := make_repo())), []
    while turns := list(rollout.take_turns()):
        [(each, part)] = turns
        works.append(part.work)
        rollout.ended(each, Outcome(status="failed", note="No.", bill=spent(5)), "")
        if len(works) == 2:
            commit(gitea.repo(name), {"fix": "1"}, branch="main")
        rollout.go_on()
    assert [works.index(work) for work in works] == [0, 0, 2]
    assert (rollout.turns.spent(), rollout.has_prospects()) == (10, False)


def test_a_run_that_used_its_share_gets_what_another_left(make_repo):
    given = plan(command("a", "true"))
    rollout = begun(Campaign(repos=[make_repo(), make_repo()], plan=given), max_tokens_total=100)
    (frugal, first), (hungry, second) = rollout.take_turns()
    assert (first.token_limit, second.token_limit) == (50, 50)

    rollout.ended(hungry, Outcome(status="cut off", bill=spent(55)), "")
    assert not list(rollout.take_turns())
    rollout.ended(frugal, Outcome(status="done", bill=spent(10)), "")

    [(_, again)] = rollout.take_turns()
    assert (again.work, again.token_limit) == (second.work, 90)


def test_only_a_later_served_start_takes_a_waiting_campaign_over(make_repo):
    rollout = begun(Campaign("Do it", make_repo()))
    rollout.ledger.append(Start(flow_run="by hand", served=False))
    assert not rollout.is_superseded()
    rollout.ledger.append(Start(flow_run="second", served=True))
    assert rollout.is_superseded()


def test_a_dry_run_leaves_out_what_the_plan_does_on_gitea(make_repo):
    say = {"id": "say", "kind": "gitea", "action": "issue_create_issue", "depends_on": ["a"]}
    given = plan(command("a", "true"), say, command("b", "true", depends_on=["say"]))
    [(_, part)] = begun(Campaign(repos=make_repo(), plan=given, dry_run=True)).take_turns()
    assert part.plan.parents() == {"a": (), "b": ("a",)}
