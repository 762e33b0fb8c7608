"""A campaign's table, and the issue that shows it."""

from collections import Counter
from collections.abc import Callable, Sequence
from datetime import UTC, datetime
from typing import Any, get_args

from prefect_gitea.campaigns.coordinator import Coordinator
from prefect_gitea.campaigns.ledger import Row
from prefect_gitea.campaigns.request import Campaign
from prefect_gitea.campaigns.selection import Repository, Visibility
from prefect_gitea.errors import GiteaError, UsageError
from prefect_gitea.events import Finished
from prefect_gitea.gitea.client import Gitea
from prefect_gitea.llm.messages import Usage
from prefect_gitea.markdown import MARK, code, inert, line, prose
from prefect_gitea.result import RepoResult, RepoStatus, Result, RunError, total_cost

HIDDEN = "a private repository"
NAMED = 3
BUILDS = {"success": "build passes", "pending": "build pending", "failure": "build fails"}

FOLLOWED = "The campaign's flow run updates this, until it ends or is cancelled."
NOT_FOLLOWED = "To refresh this, start the campaign again with the same command."


def repo_results(
    coordinator: Coordinator, may_name: Callable[[Repository], bool] = lambda _: True
) -> list[RepoResult]:
    """List each repository's result. One that may not be named comes last, with only its state."""
    scheduler, services = coordinator.scheduler, coordinator.services
    gitea, scrub = services.gitea, services.screen.scrub
    is_full, named, hidden = scheduler.free_slots() <= 0, [], []

    def why_waiting(repository: Repository, row: Row) -> str:
        if row.pull_request:
            return "may conflict with its base"
        if awaited := scheduler.awaited(repository):
            names = [each.name if may_name(each) else HIDDEN for each in awaited[:NAMED]]
            more = f" and {len(awaited) - NAMED} more" if awaited[NAMED:] else ""
            return f"after {', '.join(dict.fromkeys(names))}{more}"
        return f"the limit of {coordinator.campaign.max_open} open is reached" if is_full else ""

    for each in coordinator.order:
        row = coordinator.ledger.row(each.id)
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
    """Render the goal and the table in Markdown."""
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


def conclude(coordinator: Coordinator) -> Result:
    """End the flow with the campaign's result, which is raised if a repository failed.

    The tokens are those of its runs. They stay off the flow's own meter, or they would count twice.
    """
    services, repos = coordinator.services, repo_results(coordinator)
    services.draft.repos, services.draft.text = repos, f"{tally(repos)}."
    errors = [f"{each.repo}: {each.note}" for each in repos if each.status == "failed"]
    bills = [bill for row in coordinator.ledger.rows.values() for bill in row.bills.values()]
    usage = sum((bill.usage for bill in bills), Usage())
    cost = total_cost(bill.cost for bill in bills)
    result = services.result(errors, usage).model_copy(update={"cost": cost})
    if errors:
        raise RunError(result)
    services.emit(Finished(result))
    return result


class Dashboard:
    def __init__(self, gitea: Gitea, campaign: Campaign, name: str) -> None:
        self._gitea, self._repo = gitea, gitea.repo(name)
        try:
            found = self._repo.call("repo_get")
        except GiteaError as error:
            if error.status not in (403, 404):
                raise
            raise UsageError(f"--dashboard: there is no {name} that the token can see.") from None
        if found["archived"] or not found["has_issues"] or found.get("external_tracker"):
            raise UsageError(f"--dashboard: {name} takes no issues.")
        self._home = Repository.of(found)
        self._title = f"Campaign: {campaign.title}"
        self._marker = f"<!-- {MARK}:campaign:1 {campaign.key} -->"
        self._issue: Any = None

    @property
    def url(self) -> str | None:
        return self._issue and self._gitea.web_url(self._home.name, "issues", self._issue["number"])

    def may_name(self, repository: Repository) -> bool:
        return self._home.visibility == Visibility.PRIVATE or repository.may_be_shown_in(self._home)

    def show(self, page: str, followed: bool) -> None:
        """Put the page into the issue, which is found by its marker before it is made.

        Gitea keeps every edit, so a campaign that keeps looking makes none for the time alone.
        """
        content = f"{FOLLOWED if followed else NOT_FOLLOWED}\n\n{page}"
        body = f"{self._marker}\nAs of {datetime.now(UTC):%Y-%m-%d %H:%M} UTC. {content}"
        issue, self._issue = self._issue or self._find(), None  # After a failure, look again.
        if not issue:
            issue = self._repo.call("issue_create_issue", title=self._title, body=body)
        elif not issue["body"].endswith(content if followed else body):
            issue = self._repo.call("issue_edit_issue", index=issue["number"], body=body)
        self._issue = issue

    def _find(self) -> Any:
        bot = self._gitea.call("user_get_current")["login"]
        own = self._repo.each("issue_list_issues", state="all", type="issues", created_by=bot)
        return next((issue for issue in own if self._marker in (issue["body"] or "")), None)
