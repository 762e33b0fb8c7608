"""The command line: `python -m benchmarks.evaluation`."""

import argparse
import os
import shutil
import signal
import sys
from collections.abc import Sequence
from fnmatch import fnmatch
from pathlib import Path

import httpx

from benchmarks.evaluation import results
from benchmarks.evaluation.agents import AGENTS, PATIENCE_SECONDS
from benchmarks.evaluation.humaneval import humaneval_tasks
from benchmarks.evaluation.meter import Conditions
from benchmarks.evaluation.run import Evaluation
from benchmarks.evaluation.task import Task, repository_tasks
from prefect_gitea.errors import AgentError, UsageError


def main(argv: Sequence[str]) -> int:
    options = _parser().parse_args(argv)
    try:
        options.command(options)
    except AgentError as error:
        print(error, file=sys.stderr)
        return error.exit_status
    except KeyboardInterrupt:
        print("Stopped. The same command continues.", file=sys.stderr)
        return 130
    return 0


def _parser() -> argparse.ArgumentParser:
    only = argparse.ArgumentParser(add_help=False)
    only.add_argument("--only", nargs="+", default=["*"], metavar="GLOB", help="task ids")
    choice = argparse.ArgumentParser(add_help=False, parents=[only])
    choice.add_argument("--humaneval", type=Path, help="HumanEval problems, .jsonl or .jsonl.gz")
    choice.add_argument("--problems", type=int, default=20, help="how many of them (20)")
    parser = argparse.ArgumentParser(prog="python -m benchmarks.evaluation")
    commands = parser.add_subparsers(required=True)

    run = commands.add_parser("run", parents=[choice], help="run or continue one agent")
    run.set_defaults(command=_run)
    run.add_argument("agent", choices=AGENTS)
    run.add_argument("executable")
    run.add_argument("--out", type=Path, required=True, help="folder for results and transcripts")
    run.add_argument("--base-url", required=True, help="its key, if any, is OPENAI_API_KEY")
    for name, field in Conditions.model_fields.items():
        run.add_argument(
            f"--{name.replace('_', '-')}",
            type=str if field.is_required() else type(field.default),
            default=field.default,
            required=field.is_required(),
            help=None if field.is_required() else "(%(default)s)",
        )

    report = commands.add_parser("report", parents=[only], help="print the table")
    report.set_defaults(command=_report)
    report.add_argument("folders", type=Path, nargs="+")
    report.add_argument("--agents", nargs="+", choices=AGENTS, default=AGENTS)

    check = commands.add_parser("check", parents=[choice], help="check the tasks themselves")
    check.set_defaults(command=_check)
    return parser


def _tasks(options: argparse.Namespace) -> list[Task]:
    try:
        problems = humaneval_tasks(options.humaneval, options.problems) if options.humaneval else []
    except (OSError, ValueError, KeyError, SyntaxError) as error:
        raise UsageError(f"Cannot read problems from {options.humaneval}: {error!r}") from None
    tasks = [task for task in problems + repository_tasks() if _is_picked(task.id, options)]
    if not tasks:
        raise UsageError(f"No task matches {' '.join(options.only)}.")
    return tasks


def _is_picked(task: str, options: argparse.Namespace) -> bool:
    return any(fnmatch(task, glob) for glob in options.only)


def _run(options: argparse.Namespace) -> None:
    if not (executable := shutil.which(options.executable)):
        raise UsageError(f"{options.executable} is not a program.")
    key = os.environ.get("OPENAI_API_KEY")
    headers = {"Authorization": f"Bearer {key}"} if key else {}
    with httpx.Client(
        base_url=options.base_url, headers=headers, timeout=PATIENCE_SECONDS
    ) as client:
        conditions = Conditions.model_validate(vars(options))
        evaluation = Evaluation(
            options.agent, Path(executable).absolute(), client, conditions, options.out.absolute()
        )
        for result in evaluation.run(_tasks(options)):
            print(
                f"{result.agent} {result.task}: {'solved' if result.solved else 'not solved'}, "
                f"{'claimed' if result.claimed else 'not claimed'}, {result.calls} calls, "
                f"{result.input_tokens + result.output_tokens} tokens, {result.seconds:.0f} s",
                flush=True,
            )


def _report(options: argparse.Namespace) -> None:
    found = [result for folder in options.folders for result in results.read(folder)]
    picked = [r for r in found if r.agent in options.agents and _is_picked(r.task, options)]
    if found and not picked:
        raise UsageError("No result matches --agents and --only.")
    print(results.table(picked))


def _check(options: argparse.Namespace) -> None:
    tasks = _tasks(options)
    if faults := [f"{task.id}: {fault}" for task in tasks for fault in task.faults()]:
        raise AgentError("\n".join(faults))
    print(f"All {len(tasks)} tasks fail at first and pass with their reference.")


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    sys.exit(main(sys.argv[1:]))
