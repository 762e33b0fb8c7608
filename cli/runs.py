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
from prefect_gitea.tasks.history import Listed, linked, listed, opened_pull, read_story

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
    runs = _whole_runs(rows)
    groups: dict[str, list[Listed]] = defaultdict(list)
    for row in sorted(runs, key=lambda row: (row.repo or "").lower()):
        groups[(row.repo or "(a folder)").lower()].append(row)
    if len(groups) > 1:
        groups["all"] = runs
    table = [("repository", "runs", "failed", "tokens", "cost", "pull requests merged")]
    for name, group in groups.items():
        pulls = [merged[url] for url in _own_pulls(group) if url in merged]
        table.append(
            (
                name,
                f"{len(group):,}",
                f"{sum(row.state in ('Failed', 'Crashed', 'GaveUp') for row in group):,}",
                *_spent(group),
                f"{sum(pulls)} of {len(pulls)} ({sum(pulls) / len(pulls):.0%})" if pulls else "-",
            )
        )
    return _aligned(table)


def merged_costs(history: Sequence[Listed], merged: Mapping[str, bool]) -> list[str]:
    """Return a table of what each merged pull request cost, with all runs that led to it.

    An earlier pull request for its goal that was not merged is a failed attempt too.
    """
    opening = sorted(filter(opened_pull, history), key=lambda row: row.time, reverse=True)
    counts_for: dict[object, Listed] = {}
    next_merged: dict[object, Listed] = {}
    for row in opening:
        if is_merged := merged.get(row.pull_request_url or ""):
            next_merged[row.goal] = counts_for.setdefault(row.pull, row)
        elif is_merged is False and row.goal in next_merged:
            counts_for[row.pull] = next_merged[row.goal]
    groups: dict[Listed, list[Listed]] = defaultdict(list)
    for row in _whole_runs(history):
        if row.pull in counts_for:
            groups[counts_for[row.pull]].append(row)
    table = [("merged", "issue", "runs", "tokens", "cost")]
    for pull, group in sorted(groups.items(), key=lambda item: item[0].pull):
        name, issue = f"{pull.repo}#{pull.pull_request}", f"#{pull.issue}" if pull.issue else "-"
        table.append((name, issue, f"{len(group):,}", *_spent(group)))
    return ["", *_aligned(table)] if groups else []


def _whole_runs(rows: Sequence[Listed]) -> list[Listed]:
    """Keep the last flow run of each resumed run, which has the cost of them all."""
    ordered = sorted(rows, key=lambda row: (row.tokens, row.time))
    return list({row.run: row for row in ordered}.values())


def _spent(runs: Sequence[Listed]) -> tuple[str, str]:
    costs = [row.cost for row in runs if row.cost is not None]
    unpriced = any(row.tokens and row.cost is None for row in runs)
    cost = f"{'over ' * unpriced}{_dollars(sum(costs))}" if costs else "-"
    return f"{sum(row.tokens for row in runs):,}", cost


def _aligned(table: Sequence[Sequence[str]]) -> list[str]:
    first, *widths = (max(map(len, column)) for column in zip(*table, strict=True))
    return ["  ".join([row[0].ljust(first), *map(str.rjust, row[1:], widths)]) for row in table]


def _list(
    client: SyncPrefectClient, settings: Settings, since: datetime | None, as_json: bool
) -> str:
    repo = (settings.repo or "").strip().lower()
    # All of it, since work on a pull request may have begun before the period.
    history = linked([row for row in listed(client) if repo in ("", (row.repo or "").lower())])
    rows = [row for row in history if row.time >= since] if since else history[:LISTED]
    urls = {row.pull: row.pull_request_url or "" for row in history if opened_pull(row)}
    goals, pulls = {row.goal for row in rows}, {row.pull for row in rows}
    related = [row for row in history if row.goal in goals or row.pull in pulls]
    merged = _merged(_own_pulls(related), settings)
    if as_json:
        facts = [_facts(row) | {"merged": merged.get(urls.get(row.pull, ""))} for row in rows]
        return json.dumps(facts, indent=2)
    if not rows:
        return "No such runs." if repo or since else "No runs yet."
    cut = [f"These are the last {LISTED}. --since lists all of a period."]
    footer = cut * (not since and len(rows) == LISTED)
    tables = [*totals(rows, merged), *merged_costs(history, merged)]
    return "\n".join([*map(_row, rows), "", *tables, *footer])


def _story(client: SyncPrefectClient, id: UUID, prompts: bool, as_json: bool) -> str:
    try:
        run = client.read_flow_run(id)
    except ObjectNotFound:
        raise UsageError(f"There is no flow run {id} on this Prefect server.") from None
    row = Listed.of(run, client.read_flow(run.flow_id).name)
    if as_json:
        row = linked([row, *listed(client)])[0]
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
    return {row.pull_request_url or "" for row in rows if opened_pull(row)}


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
