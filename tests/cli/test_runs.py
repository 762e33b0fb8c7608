"""The arguments and the sums of `runs`."""

from dataclasses import replace
from datetime import UTC, datetime, timedelta

import pytest

from prefect_gitea.cli.runs import moment, totals
from prefect_gitea.errors import UsageError
from prefect_gitea.tasks.history import Listed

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
