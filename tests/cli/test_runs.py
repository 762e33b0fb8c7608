"""The arguments and the sums of `runs`."""

from dataclasses import replace
from datetime import UTC, datetime, timedelta

import pytest

from prefect_gitea.cli.runs import merged_costs, moment, totals
from prefect_gitea.errors import UsageError
from prefect_gitea.tasks.history import Listed, linked

NOW = datetime.now(UTC)
RUN = Listed("1", "1", "solve", NOW, "Completed", "", "acme/api", 1000, 1.5, None, "pulls/1")


def test_since_takes_a_span_or_a_date():
    assert abs(NOW - moment("2w") - timedelta(days=14)) < timedelta(hours=6)
    assert moment("2026-01-31T12:00Z") == datetime(2026, 1, 31, 12, tzinfo=UTC)
    for wrong in ("7", "soon", "-1d", f"{10**20}d"):
        with pytest.raises(UsageError, match="--since"):
            moment(wrong)


def test_totals_count_a_resumed_run_once_and_only_pull_requests_of_our_own():
    rows = [
        replace(RUN, state="Failed", tokens=400, cost=0.5, pull_request_url=None),
        replace(RUN, id="2"),
        replace(RUN, run="3", repo="Acme/API", pull_request_url="pulls/2"),
        replace(RUN, run="4", flow="review", pull_request_url="pulls/3"),
        replace(RUN, run="5", repo=None, state="Failed", cost=None, pull_request_url=None),
    ]
    table = totals(rows, {"pulls/1": True, "pulls/2": False, "pulls/3": True})
    assert [" ".join(line.split()) for line in table[1:]] == [
        "(a folder) 1 1 1,000 - -",
        "acme/api 3 0 3,000 $4.50 1 of 2 (50%)",
        "all 4 1 4,000 over $4.50 1 of 2 (50%)",
    ]


def test_a_merged_pull_request_costs_all_the_runs_that_led_to_it():
    facts = [
        ("a", "solve", 1, None, 1.0),  # failed
        ("b", "solve", 1, 2, 2.0),  # closed unmerged
        ("c", "solve", 1, None, 3.0),  # failed, and resumed next
        ("c", "solve", 1, 3, 4.0),
        ("d", "follow-up", None, 3, 8.0),
        ("e", "review", None, 3, 16.0),
        ("f", "solve", 1, None, 32.0),  # after the merge
        ("g", "review", None, 9, 64.0),  # a person's
        ("h", "solve", None, 4, 0.5),
        ("i", "fix-build", None, 4, None),
    ]
    rows = [
        replace(
            RUN,
            run=run,
            flow=flow,
            time=NOW + timedelta(hours=hour),
            cost=cost,
            issue=issue,
            pull_request=pull,
            pull_request_url=pull and f"pulls/{pull}",
        )
        for hour, (run, flow, issue, pull, cost) in enumerate(facts)
    ]
    rows = linked([*rows, replace(rows[0], run="j", repo="acme/web")])
    assert [row.issue for row in rows] == [1, 1, 1, 1, 1, 1, 1, None, None, None, 1]
    assert [row.pull_request for row in rows] == [2, 2, 3, 3, 3, 3, None, 9, 4, 4, None]
    table = merged_costs(rows, {"pulls/2": False, "pulls/3": True, "pulls/4": True})
    assert [" ".join(line.split()) for line in table[2:]] == [
        "acme/api#3 #1 5 5,000 $31.00",
        "acme/api#4 - 2 2,000 over $0.50",
    ]
    assert merged_costs(rows, {}) == []
