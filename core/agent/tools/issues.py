"""The tool that searches a repository's issues. Its docstring is what the model reads."""

import re
from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property

from prefect_gitea.agent.tools.toolbox import ToolResult, built_in
from prefect_gitea.errors import ArgumentError
from prefect_gitea.gitea.access import WriteAccess
from prefect_gitea.gitea.client import Gitea
from prefect_gitea.gitea.posts import Issue
from prefect_gitea.gitea.responses import suppress_status
from prefect_gitea.gitea.thread import Thread
from prefect_gitea.markdown import line
from prefect_gitea.safety.hidden import visible
from prefect_gitea.safety.policy import Tier

MOST_WORDS = 6
MOST_FOUND = 8
CANDIDATES = 30
EXCERPT = 250
LONGEST_TEXT = 4000


@dataclass(frozen=True)
class IssueSearch:
    gitea: Gitea
    repo: str
    own: int | None = None
    """The run's own thread, which the model has read already."""

    @built_in(Tier.SAFE)
    def search_issues(self, query: str) -> ToolResult:
        """Find this repository's issues and pull requests by keywords, or read one by #number."""
        repo = self.gitea.confined_to(self.repo)
        if number := re.fullmatch(r"\s*#(\d{1,9})\s*", query):
            with suppress_status(404):
                return self._listing([Thread(repo, int(number[1])).issue], LONGEST_TEXT)
            raise ArgumentError(f"There is no #{number[1]}.")
        if not (words := [*dict.fromkeys(re.findall(r"\w[\w.-]{0,99}", query.lower()))]):
            raise ArgumentError("Give some keywords.")
        # Gitea finds only what has every word. So each is sought alone, and a rare one counts most.
        issues: dict[int, Issue] = {}
        scores = defaultdict[int, float](float)
        for word in words[:MOST_WORDS]:
            page = repo.call("issue_list_issues", q=word, state="all", page=1, limit=CANDIDATES)
            for issue in map(Issue.model_validate, filter(None, page)):
                issues[issue.number] = issue
                scores[issue.number] += 1 + 1 / len(page)
        best = sorted(scores.keys() - {self.own}, key=lambda n: (-scores[n], -n))[:MOST_FOUND]
        return self._listing([issues[number] for number in best], EXCERPT)

    @cached_property
    def _access(self) -> WriteAccess:
        return WriteAccess(self.gitea.repo(self.repo))

    def _listing(self, issues: list[Issue], characters: int) -> ToolResult:
        text = "\n".join(self._shown(issue, characters) for issue in issues) or "Nothing found."
        from_outside = not all(self._access.permits(issue.author) for issue in issues)
        return ToolResult(text, from_outside=from_outside)

    def _shown(self, issue: Issue, characters: int) -> str:
        kind = "pull request" if issue.is_pull else "issue"
        state = "merged" if issue.is_merged else issue.state
        end = ")" if self._access.permits(issue.author) else ", from outside)"
        title, text = line(visible(issue.title), 200), line(visible(issue.body), characters)
        return f"#{issue.number} ({state} {kind}{end} {title}\n  {text}".rstrip()
