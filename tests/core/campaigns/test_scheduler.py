import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from prefect_gitea import Plan, Usage
from prefect_gitea.campaigns.ledger import Bill, Example, Ledger
from prefect_gitea.campaigns.request import Campaign
from prefect_gitea.campaigns.scheduler import Scheduler, read_order
from prefect_gitea.campaigns.selection import Repository, Selection, Visibility
from prefect_gitea.errors import AgentError, UsageError

PUBLIC, INTERNAL, PRIVATE = Visibility
COMMANDS = Plan.model_validate({"nodes": [{"id": "a", "kind": "command", "command": "make"}]})


def scheduler_of(names, limit=None, **asked):
    names = names if isinstance(names, dict) else dict.fromkeys(names.split(), PRIVATE)
    repos = [Repository(n, name, "main", names[name]) for n, name in enumerate(names)]
    campaign = Campaign("Do it", "*/*", **asked)
    order = read_order(campaign.after, Selection(repos, {"a/archived": "archived"}))
    return Scheduler(campaign, order, Ledger([], lambda *_: None), limit)


def next_up(scheduler):
    return {assignment.repository.name: assignment.task for assignment in scheduler.next()}


def succeed(scheduler, repo, commands=None):
    scheduler.ledger.update(repo, status="open", pull_request=1)
    scheduler.ledger.append(Example(repo=repo, summary="", diff="", commands=commands))


def test_the_first_goes_alone_and_the_others_try_its_commands():
    scheduler = scheduler_of("a/1 a/2 a/3")
    assert next_up(scheduler) == {"a/1": "solve"}
    scheduler.ledger.update(0, status="running")
    assert next_up(scheduler) == {}
    succeed(scheduler, 0, COMMANDS)
    scheduler.ledger.update(2, investigates=True)
    assert next_up(scheduler) == {"a/2": "try", "a/3": "solve"}


def test_nobody_goes_alone_with_a_given_plan_or_after_three_failures():
    assert len(next_up(scheduler_of("a/1 a/2 a/3", plan=COMMANDS))) == 3
    scheduler = scheduler_of("a/1 a/2 a/3 a/4 a/5")
    for repo in range(3):
        assert list(next_up(scheduler)) == [f"a/{repo + 1}"]
        scheduler.ledger.update(repo, status="failed")
    assert list(next_up(scheduler)) == ["a/4", "a/5"]


def test_a_public_repository_leads_and_a_private_example_stays_with_its_owner():
    names = {"a/1": PRIVATE, "a/2": PRIVATE, "a/inner": INTERNAL, "b/1": PRIVATE, "a/open": PUBLIC}
    scheduler = scheduler_of(names, at_once=9)
    assert list(next_up(scheduler)) == ["a/open"]
    succeed(scheduler, 0, COMMANDS)
    shown = [each.name for each in list(scheduler.order)[1:] if scheduler.example_for(each)]
    assert shown == ["a/2"]


def test_a_library_goes_before_its_users():
    scheduler = scheduler_of("a/web a/lib", plan=COMMANDS, after={"a/*": "a/lib,a/archived"})
    assert list(next_up(scheduler)) == ["a/lib"]
    for status in ("open", "closed", "failed"):
        scheduler.ledger.update(1, status=status)
        assert next_up(scheduler) == {}
    scheduler.ledger.update(1, status="merged")
    assert list(next_up(scheduler)) == ["a/web"]


@pytest.mark.parametrize(
    ("after", "said"),
    [({"a/1": "a/2", "a/2": "a/1"}, "circle: a/1 -> a/2"), ({"a/1": "a/9"}, "names 'a/9'")],
)
def test_an_impossible_order_is_refused(after, said):
    with pytest.raises(UsageError, match=said):
        scheduler_of("a/1 a/2", after=after)


def test_a_conflict_is_mended_even_at_the_limit_of_open_pull_requests():
    scheduler = scheduler_of("a/1 a/2", max_open=1)
    scheduler.ledger.update(1, pull_request=7)
    assert next_up(scheduler) == {"a/2": "update"}


@settings(max_examples=40)
@given(st.data(), st.integers(1, 4), st.integers(1, 4), st.integers(1, 50))
def test_no_order_of_events_breaks_a_limit_or_strands_a_repository(data, max_open, at_once, limit):
    visibility = {f"{'ab'[n % 2]}/{n}": data.draw(st.sampled_from(Visibility)) for n in range(7)}
    scheduler = scheduler_of(visibility, limit, max_open=max_open, at_once=at_once)
    ledger, repos = scheduler.ledger, list(scheduler.order)
    while True:
        for assignment in scheduler.next():
            ledger.update(assignment.repository.id, status="running", allowance=assignment.tokens)
            assert not assignment.example or repos[assignment.example.repo].may_be_shown_in(
                assignment.repository
            )
        running = [row for row in ledger.rows.values() if row.status == "running"]
        active = running + [row for row in ledger.rows.values() if row.is_open]
        assert len(running) <= at_once and len(active) <= max_open
        assert scheduler.spent() + sum(row.allowance for row in running) <= limit
        if not active:
            break
        if (row := data.draw(st.sampled_from(active))).is_open:
            ledger.update(row.repo, status="merged")
            continue
        bill = Bill(usage=Usage(input_tokens=data.draw(st.integers(0, row.allowance))))
        ledger.update(row.repo, status="failed", allowance=0, bills={"": bill})
        if data.draw(st.booleans()):
            succeed(scheduler, row.repo, data.draw(st.sampled_from([None, COMMANDS])))
    assert {ledger.row(each.id).status for each in repos} <= {"merged", "failed"}


def test_the_ledger_is_read_back_and_a_newer_one_is_refused():
    stored = []
    ledger = Ledger([], lambda _, entry: stored.append(entry))
    for status in ("running", "running", "open"):
        ledger.update(7, status=status)
    assert (len(stored), Ledger(stored, print).row(7).status) == (2, "open")
    with pytest.raises(AgentError, match="newer release"):
        Ledger([stored[0].replace('"version":1', '"version":2')], print)
