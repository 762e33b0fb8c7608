"""A campaign's table, with a row for each repository, and its result."""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import get_args

from prefect_gitea.campaigning.ledger import Row
from prefect_gitea.campaigning.picking import Repository
from prefect_gitea.campaigning.rollout import Rollout
from prefect_gitea.llm.messages import Usage
from prefect_gitea.markdown import code, inert, line, prose
from prefect_gitea.result import RepoResult, RepoStatus, Result, RunError, total_cost

HIDDEN = "a private repository"
NAMED = 3
BUILDS = {"success": "build passes", "pending": "build pending", "failure": "build fails"}


def standing(
    rollout: Rollout, may_name: Callable[[Repository], bool] = lambda _: True
) -> list[RepoResult]:
    """Where each repository stands. One that may not be named comes last, with only its state."""
    turns, gitea, scrub = rollout.turns, rollout.services.gitea, rollout.services.screen.scrub
    is_full, named, hidden = turns.room() <= 0, [], []

    def why_waiting(repository: Repository, row: Row) -> str:
        if row.pull_request:
            return "may conflict with its base"
        if awaited := turns.awaited(repository):
            names = [each.name if may_name(each) else HIDDEN for each in awaited[:NAMED]]
            more = f" and {len(awaited) - NAMED} more" if awaited[NAMED:] else ""
            return f"after {', '.join(dict.fromkeys(names))}{more}"
        return f"the limit of {rollout.campaign.max_open} open is reached" if is_full else ""

    for each in rollout.order:
        row = rollout.ledger.row(each.id)
        if not may_name(each):
            hidden.append(RepoResult(repo=HIDDEN, status=row.status))
            continue
        number = row.pull_request
        named.append(
            RepoResult(
                repo=each.name,
                status=row.status,
                pull_request_url=gitea.web_url(each.name, "pulls", number) if number else None,
                note=why_waiting(each, row)
                if row.status == "waiting"
                else row.note and scrub(row.note),
                verified=row.verified,
                build=row.build or None,
                tokens=row.tokens,
                cost=total_cost(bill.cost for bill in row.bills.values()),
                diff=row.diff or None,
            )
        )
    return named + sorted(hidden, key=lambda each: each.status)


def tally(repos: Sequence[RepoResult]) -> str:
    counts = Counter(each.status for each in repos)
    return ", ".join(f"{counts[name]} {name}" for name in get_args(RepoStatus) if counts[name])


def check_of(repo: RepoResult) -> str:
    verdict = {True: "verified", False: "not verified", None: ""}[repo.verified]
    build = repo.build and BUILDS.get(repo.build, f"build: {repo.build}")
    return ", ".join(filter(None, [verdict, build]))


def cost_of(*repos: RepoResult) -> str:
    tokens = sum(each.tokens for each in repos)
    paid = total_cost(each.cost for each in repos if each.tokens)
    price = "" if paid is None else f", ${paid:.2f}"
    has_worked = tokens or any(each.verified is not None for each in repos)
    return f"{tokens:,} tokens{price}" if has_worked else ""


def page(goal: str, repos: Sequence[RepoResult]) -> str:
    """The goal and the table, in Markdown."""
    rows = ["| Repository | State | Pull request | Check | Cost | Note |", "|---" * 6 + "|"]
    for each in repos:
        url = each.pull_request_url
        cells = (
            f"*{HIDDEN}*" if each.repo == HIDDEN else code(each.repo),
            "**failed**" if each.status == "failed" else each.status,
            f"[#{url.rpartition('/')[2]}]({url})" if url else "",
            check_of(each),
            cost_of(each),
            # Gitea ends a cell at a bar, even in code.
            prose(line(each.note.split("\n")[0], 140).replace("|", "¦")),
        )
        rows.append(f"| {' | '.join(cells)} |")
    total = " · ".join(filter(None, [f"**{tally(repos)}**", cost_of(*repos)]))
    return "\n\n".join([inert(goal), total, "\n".join(rows)])


def conclude(rollout: Rollout) -> Result:
    """End the flow with the campaign's result, which is raised if a repository failed.

    The tokens are those of its runs. They stay off the flow's own meter, or they would count twice.
    """
    services, repos = rollout.services, standing(rollout)
    services.draft.repos, services.draft.text = repos, f"{tally(repos)}."
    errors = [f"{each.repo}: {each.note}" for each in repos if each.status == "failed"]
    bills = [bill for row in rollout.ledger.rows.values() for bill in row.bills.values()]
    usage = sum((bill.usage for bill in bills), Usage())
    spent = dict(usage) | {"models": list(usage.models)}
    spent["model_calls"] = spent.pop("calls")
    spent["cost"] = total_cost(bill.cost for bill in bills)
    result = services.result(errors).model_copy(update=spent)
    if errors:
        raise RunError(result)
    services.frontend.finished(result)
    return result
