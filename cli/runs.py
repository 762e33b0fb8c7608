"""`gitea-agent runs`: what ran and what it cost, or one run's story."""

import argparse
import json
import re
import sys
import textwrap
from collections import defaultdict
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict
from datetime import UTC, datetime, timedelta
from itertools import islice
from typing import Any
from uuid import UUID

from prefect import get_client
from prefect.client.orchestration import SyncPrefectClient
from prefect.exceptions import ObjectNotFound

from prefect_gitea.blocks.credentials import GiteaCredentials
from prefect_gitea.cli.terminal import plain
from prefect_gitea.errors import AgentError, UsageError
from prefect_gitea.gitea.client import Gitea
from prefect_gitea.gitea.responses import suppress_status
from prefect_gitea.markdown import line
from prefect_gitea.settings import Settings
from prefect_gitea.tasks.history import Listed, listed, read_story

LISTED = 50
UNITS = {"m": "minutes", "h": "hours", "d": "days", "w": "weeks"}


def main(args: argparse.Namespace, settings: Settings) -> int:
    with get_client(sync_client=True) as client:
        if args.id:
            text = _story(client, _flow_run(args.id), settings.verbose, args.json)
        else:
            text = _list(client, settings, moment(args.since) if args.since else None, args.json)
    print(plain(text))
    return 0


def moment(since: str) -> datetime:
    """Return the time that a span such as `7d` reaches back to, or that a date names."""
    try:
        if span := re.fullmatch(r"(\d+) ?([mhdw])", since.strip().lower()):
            return datetime.now(UTC) - timedelta(**{UNITS[span[2]]: int(span[1])})
        return datetime.fromisoformat(since.strip()).astimezone(UTC)
    except (ValueError, OverflowError):
        raise UsageError(
            f"--since takes a span such as 30m, 12h, 7d or 4w, or a date, and not {line(since)}."
        ) from None


def totals(rows: Sequence[Listed], merged: Mapping[str, bool]) -> list[str]:
    """Return a table with a line for each repository.

    A resumed run counts once, as its last flow run.
    """
    runs = {row.run: row for row in sorted(rows, key=lambda row: (row.tokens, row.time))}
    groups: dict[str, list[Listed]] = defaultdict(list)
    for row in sorted(runs.values(), key=lambda row: (row.repo or "").lower()):
        groups[(row.repo or "(a folder)").lower()].append(row)
    if len(groups) > 1:
        groups["all"] = list(runs.values())
    table = [("repository", "runs", "failed", "tokens", "cost", "pull requests merged")]
    for name, group in groups.items():
        pulls = [merged[url] for url in _own_pulls(group) if url in merged]
        costs = [row.cost for row in group if row.cost is not None]
        unpriced = any(row.tokens and row.cost is None for row in group)
        table.append(
            (
                name,
                f"{len(group):,}",
                f"{sum(row.state in ('Failed', 'Crashed', 'GaveUp') for row in group):,}",
                f"{sum(row.tokens for row in group):,}",
                f"{'over ' * unpriced}{_dollars(sum(costs))}" if costs else "-",
                f"{sum(pulls)} of {len(pulls)} ({sum(pulls) / len(pulls):.0%})" if pulls else "-",
            )
        )
    first, *widths = (max(map(len, column)) for column in zip(*table, strict=True))
    return ["  ".join([row[0].ljust(first), *map(str.rjust, row[1:], widths)]) for row in table]


def _list(
    client: SyncPrefectClient, settings: Settings, since: datetime | None, as_json: bool
) -> str:
    repo = (settings.repo or "").strip().lower()
    found = (row for row in listed(client, since) if repo in ("", (row.repo or "").lower()))
    rows = list(islice(found, None if since else LISTED))
    merged = _merged(_own_pulls(rows), settings)
    if as_json:
        facts = [_facts(row) | {"merged": merged.get(row.pull_request_url or "")} for row in rows]
        return json.dumps(facts, indent=2)
    if not rows:
        return "No such runs." if repo or since else "No runs yet."
    cut = [f"These are the last {LISTED}. --since lists all of a period."]
    footer = cut * (not since and len(rows) == LISTED)
    return "\n".join([*map(_row, rows), "", *totals(rows, merged), *footer])


def _story(client: SyncPrefectClient, id: UUID, prompts: bool, as_json: bool) -> str:
    try:
        run = client.read_flow_run(id)
    except ObjectNotFound:
        raise UsageError(f"There is no flow run {id} on this Prefect server.") from None
    row = Listed.of(run, client.read_flow(run.flow_id).name)
    story = read_story(client, id, prompts)
    if as_json:
        entries = [asdict(each) | {"time": each.time.isoformat()} for each in story]
        return json.dumps(_facts(row) | {"story": entries}, indent=2)
    lines = [_row(row), *[f"It continues the run of {row.run}."] * (row.run != row.id), ""]
    for each in story:
        first, _, rest = each.text.partition("\n")
        lines.append(f"{each.time.astimezone():%H:%M:%S}  {each.task and f'[{each.task}] '}{first}")
        lines += [textwrap.indent(rest, " " * 10)] * bool(rest)
    return "\n".join(lines)


def _flow_run(given: str) -> UUID:
    """Return a flow run's id, alone or in the address of its page."""
    if not (found := re.search(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", given.lower())):
        raise UsageError(f"{line(given)} is no flow run's id. `gitea-agent runs` lists them.")
    return UUID(found[0])


def _row(row: Listed) -> str:
    start = f"{row.id}  {row.time.astimezone():%Y-%m-%d %H:%M}  {row.state:<9}"
    cost = "" if row.cost is None else f" {_dollars(row.cost):>7}"
    text = f"{start} {row.tokens:>9,} tokens{cost}  {row.name}  {row.pull_request_url or ''}"
    return text.rstrip() + (f"\n    {line(row.reason, 300)}" if row.reason else "")


def _facts(row: Listed) -> dict[str, Any]:
    facts = asdict(row)
    return facts | {"started": f"{facts.pop('time').astimezone():%Y-%m-%d %H:%M}"}


def _dollars(cost: float) -> str:
    return f"${cost:,.2f}" if cost >= 0.1 else f"${cost:.4f}"


def _own_pulls(rows: Sequence[Listed]) -> set[str]:
    """Return the pull requests that were made for a goal. Other flows also work on people's."""
    return {row.pull_request_url for row in rows if row.pull_request_url and row.flow == "solve"}


def _merged(urls: set[str], settings: Settings) -> dict[str, bool]:
    """Tell whether each pull request is merged, for those that our Gitea shows."""
    if not urls:
        return {}
    try:
        gitea = GiteaCredentials.resolve(settings).get_client()
        with gitea, ThreadPoolExecutor(4) as pool:
            found = dict(zip(urls, pool.map(lambda url: _is_merged(gitea, url), urls), strict=True))
    except AgentError as error:
        print(f"Cannot tell which pull requests are merged: {error}", file=sys.stderr)
        return {}
    return {url: merged for url, merged in found.items() if merged is not None}


def _is_merged(gitea: Gitea, url: str) -> bool | None:
    found = re.search(r"/([^/]+/[^/]+)/pulls/(\d+)$", url)
    if found and url == gitea.web_url(found[1], "pulls", int(found[2])):
        with suppress_status(403, 404):
            pull = gitea.repo(found[1]).call("repo_get_pull_request", index=int(found[2]))
            return bool(pull["merged"])
    return None
