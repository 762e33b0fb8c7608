"""`gitea-agent campaign`: one goal in many repositories, with a live table."""

import argparse
from collections.abc import Sequence

from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.table import Table

from prefect_gitea.campaigns.dashboard import check_of, cost_of, tally
from prefect_gitea.cli.run import parameters, tokens
from prefect_gitea.cli.terminal import Terminal, plain
from prefect_gitea.errors import UsageError
from prefect_gitea.events import Event, Finished, ReposChanged
from prefect_gitea.flows.campaign import campaign
from prefect_gitea.frontend import Frontend
from prefect_gitea.markdown import line
from prefect_gitea.result import RepoResult, Result, RunError
from prefect_gitea.safety.screen import Screen
from prefect_gitea.settings import Settings

COLOURS = {"open": "green", "merged": "magenta", "failed": "red", "running": "cyan"}
URGENCY = {"running": 0, "failed": 1, "waiting": 3, "skipped": 4}


def main(args: argparse.Namespace, settings: Settings) -> Result:
    if settings.issue or settings.git_branch:
        raise UsageError("A campaign takes neither --issue nor --git-branch.")
    if settings.repo and not args.repos:  # With --org, a slip would reach all of its repositories.
        raise UsageError("A campaign takes --repos, and not --repo.")
    job, outer = parameters(args, settings), Frontend.current()
    own = ("repos", "topic", "max_open", "dashboard", "dry_run", "at_once")
    with LiveTable(settings) as terminal, terminal.active():
        try:
            result: Result = campaign(
                **{name: job[name] for name in ("goal", "plan", "verify", "base", "options")},
                **{name: getattr(args, name) for name in own},
                org=settings.org,
                only_if=args.only_if and Screen.of(settings).scrub(args.only_if),
                after=read_rules(args.after or ()),
            )
        except RunError as error:
            if error.exit_status != 1 or not error.result.repos:
                raise
            result = error.result
        finally:
            if terminal.result:
                outer.show(Finished(terminal.result))
    if not settings.ci:
        _print(result)
    return result


def read_rules(given: Sequence[str]) -> dict[str, str]:
    rules: dict[str, str] = {}
    for text in given:
        later, _, earlier = text.partition("=")
        if not (later.strip() and earlier.strip()):
            raise UsageError(f"Bad --after {line(text)!r}: write it as in 'acme/*=acme/lib'.")
        rules[later] = f"{rules[later]},{earlier}" if later in rules else earlier
    return rules


class LiveTable(Terminal):
    """Shows the table live on a terminal, and one line for each change when piped."""

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self._shown: dict[str, str] = {}
        self._table = Live(console=self.console, transient=True, auto_refresh=False)

    def __exit__(self, *_: object) -> None:
        self._table.stop()
        super().__exit__()

    def show(self, event: Event) -> None:
        if isinstance(event, ReposChanged):
            self._update(event.repos)
        else:
            super().show(event)

    def _update(self, repos: Sequence[RepoResult]) -> None:
        if self._animated:
            self._spin(None, "")
            self._table.start()
            self._table.update(self._fitted(repos), refresh=True)
            return
        for each in repos:
            if self._shown.get(each.repo, "waiting") != each.status:
                self._print(f"{each.repo}: {each.status} {each.pull_request_url or ''}".strip())
            self._shown[each.repo] = each.status

    def _fitted(self, repos: Sequence[RepoResult]) -> RenderableType:
        """Return the rows that fit on the screen.

        If not all do, the running and failed ones first.
        """
        room = max(self.console.height - 4, 1)
        urgent = sorted(repos, key=lambda each: URGENCY.get(each.status, 2))
        return Group(table(urgent[:room] if repos[room:] else repos, live=True), tally(repos))


def table(repos: Sequence[RepoResult], live: bool = False) -> Table:
    made = Table(box=None, header_style="dim", pad_edge=False)
    for name in ("repository", "state", "pull request", "check", "cost", "note"):
        whole = live or name == "pull request"
        made.add_column(name, no_wrap=whole, overflow="ellipsis" if whole else "fold")
    for each in repos:
        url = each.pull_request_url or ""
        made.add_row(
            plain(each.repo),
            plain(each.status, COLOURS.get(each.status, "dim")),
            plain(f"#{url.rpartition('/')[2]}" if live and url else url),
            *map(plain, (check_of(each), cost_of(each), line(each.note.split("\n")[0], 60))),
        )
    return made


def _print(result: Result) -> None:
    for each in result.repos:
        if each.diff:
            print(plain(f"==> {each.repo} <==\n{each.diff}\n"))
    console = Console(highlight=False)
    if not console.is_terminal:
        console.width = 1000
    console.print(table(result.repos))
    print(f"\n{result.text}\nTokens: {tokens(result)}, in {result.model_calls} model calls")
    if result.cost:
        print(f"Cost: ${result.cost:.4f}")
    if result.flow_run_url:
        print(f"Flow run: {result.flow_run_url}", flush=True)
