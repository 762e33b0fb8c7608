"""`gitea-agent run`: one goal, or on a terminal one after another."""

import argparse
from collections.abc import Sequence
from typing import Any

from prefect_gitea.cli.terminal import plain
from prefect_gitea.errors import UsageError
from prefect_gitea.events import Notice
from prefect_gitea.flows.solve import solve
from prefect_gitea.frontend import Frontend
from prefect_gitea.llm.messages import Usage
from prefect_gitea.markdown import line
from prefect_gitea.result import Result, RunError, total_cost
from prefect_gitea.safety.screen import Screen
from prefect_gitea.settings import Settings

_COUNTS = [name for name in Result.model_fields if name.endswith(("_tokens", "model_calls"))]


def main(args: argparse.Namespace, settings: Settings) -> Result | int:
    terminal = Frontend.current()
    job = parameters(args, settings)
    if not (job["goal"] or settings.issue or settings.plan or settings.session):
        job["goal"] = terminal.ask("Goal:")
    taken: list[tuple[str, Result]] = []
    try:
        while True:
            result = one_goal(job, settings, len(taken) + 1)
            if settings.ci or settings.exit or not terminal.interactive:
                return result
            taken.append((_name(job), result))
            for message in result.errors:
                terminal.show(Notice(f"Error: {message}"))
            if not (goal := terminal.ask("Next goal (Enter to leave):")):
                return 0 if result.success else 1
            job |= {"goal": Screen.of(settings).scrub(goal), "issue": None, "plan": None}
    finally:  # Ctrl-C is one of the ways to leave.
        if len(taken) > 1:
            print(plain(overview(taken)), flush=True)


def _name(job: dict[str, Any]) -> str:
    return str(job["goal"] or job["plan"] or (f"#{job['issue']}" if job["issue"] else "Resumed"))


def overview(taken: Sequence[tuple[str, Result]]) -> str:
    """Summarise several goals: a line for each, and the totals."""
    results = [result for _, result in taken]
    total = results[-1].model_copy(
        update={name: sum(getattr(result, name) for result in results) for name in _COUNTS}
        | {"nodes": [node for result in results for node in result.nodes]}
        | {"models": list(sum((Usage(models=tuple(r.models)) for r in results), Usage()).models)}
        | {"cost": total_cost(result.cost for result in results if result.model_calls)}
        | {
            "text": "",
            "diff_stat": "",
            "branch": None,
            "pull_request_url": None,
            "flow_run_url": None,
        }
    )
    lines = [
        f"{'✓' if result.success else '✗'} {line(goal, 50):<50}  "
        f"{result.pull_request_url or result.branch or ''}".rstrip()
        for goal, result in taken
    ]
    succeeded = sum(result.success for result in results)
    head = f"\n{succeeded} of {len(results)} goals succeeded"
    return "\n".join([head, *lines, "", summary(total, len(results))])


def one_goal(job: dict[str, Any], settings: Settings, interaction: int = 1) -> Result:
    try:
        result: Result = solve(**job)
    except RunError as error:
        if error.exit_status != 1:
            raise
        result = error.result
    if not settings.ci:
        print(plain(summary(result, interaction)), flush=True)
    return result


def parameters(args: argparse.Namespace, settings: Settings) -> dict[str, Any]:
    """Build the flow's parameters. They are stored, so a credential in the goal is removed."""
    if args.goal and settings.prompt and args.goal != settings.prompt:
        raise UsageError("The goal is given twice, as an argument and as --prompt. Give one.")
    goal = args.goal or settings.prompt
    return {
        **settings.model_dump(include={"repo", "directory", "base", "issue", "plan", "verify"}),
        "goal": goal and Screen.of(settings).scrub(goal),
        "options": settings.options,
    }


def tokens(result: Result) -> str:
    """Describe a run's token counts. `cached` are those that the reply cache saved."""

    def within(*parts: tuple[int, str]) -> str:
        said = ", ".join(f"{number:,} {what}" for number, what in parts if number)
        return said and f" ({said})"

    read = (result.cache_read_tokens, "from the prompt cache")
    written = (result.cache_write_tokens, "into the prompt cache")
    return (
        f"{result.input_tokens:,} input{within(read, written)}, "
        f"{result.output_tokens:,} output{within((result.reasoning_tokens, 'thinking'))}, "
        f"{result.cached_tokens:,} cached"
    )


def _cost(result: Result) -> str:
    """Return the cost, and with several models that of each whose price is known."""
    parts = [f"${result.cost:.4f}"] if result.cost else []
    if len(result.models) > 1:
        parts += [f"{each.model} ${each.cost:.4f}" for each in result.models if each.cost]
    return ", ".join(parts)


def summary(result: Result, interactions: int = 1) -> str:
    statuses: list[str] = [node.status for node in result.nodes]
    completed, failed, skipped = map(statuses.count, ("completed", "failed", "skipped"))
    cached = sum(node.cached for node in result.nodes)
    rows = {
        "Interactions": f"{interactions} ({result.model_calls} model calls)",
        "Nodes": statuses
        and f"{completed} completed ({cached} cached), {failed} failed, {skipped} skipped",
        "Success rate": statuses and f"{completed / len(statuses):.0%}",
        "Executor": result.executor,
        "Model": result.model,
        "Tokens": tokens(result),
        "Cost": _cost(result),
        "Branch": result.branch,
        "Pull request": result.pull_request_url,
        "Flow run": result.flow_run_url,
    }
    table = "\n".join(f"{name:<13} {value}" for name, value in rows.items() if value)
    return "\n\n".join(part for part in (result.text, table, result.diff_stat) if part)
