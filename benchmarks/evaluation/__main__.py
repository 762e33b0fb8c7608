"""The command line: `python -m benchmarks.evaluation`."""

import argparse
import os
import re
import shutil
import signal
import sys
from collections.abc import Sequence
from fnmatch import fnmatch
from pathlib import Path

import httpx

from benchmarks.evaluation import results
from benchmarks.evaluation.agents import AGENTS, PATIENCE_SECONDS
from benchmarks.evaluation.deepswe import DEVELOPMENT, HELD_OUT, deep_swe_tasks
from benchmarks.evaluation.humaneval import humaneval_tasks
from benchmarks.evaluation.meter import CAPABLE_DEFAULTS, Conditions
from benchmarks.evaluation.run import Evaluation
from benchmarks.evaluation.swebench import SELECTION, ProjectTask, project_tasks
from benchmarks.evaluation.task import Task, repository_tasks
from prefect_gitea.conda import DOWNLOADS
from prefect_gitea.errors import AgentError, UsageError

LIMITS = {
    "context_tokens": int,
    "calls": int,
    "reply_tokens": int,
    "total_tokens": int,
    "temperature": float,
}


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
    only.add_argument("--only", nargs="+", metavar="GLOB", help="task ids")
    choice = argparse.ArgumentParser(add_help=False, parents=[only])
    data = choice.add_mutually_exclusive_group()
    data.add_argument("--swe-bench", type=Path, help="SWE-bench instances, .jsonl")
    data.add_argument("--deep-swe", type=Path, help="DeepSWE's folder of tasks")
    data.add_argument("--humaneval", type=Path, help="HumanEval problems, .jsonl or .jsonl.gz")
    choice.add_argument("--problems", type=int, default=20, help="how many of them (20)")
    choice.add_argument("--mirrors", type=Path, help="holds OWNER/NAME, in place of GitHub")
    choice.add_argument(
        "--cache", type=Path, default=DOWNLOADS / "evaluation", help="for packages (%(default)s)"
    )
    parser = argparse.ArgumentParser(prog="python -m benchmarks.evaluation")
    commands = parser.add_subparsers(required=True)

    run = commands.add_parser("run", parents=[choice], help="run or continue one agent")
    run.set_defaults(command=_run)
    run.add_argument("agent", choices=AGENTS)
    run.add_argument("executable")
    run.add_argument("--out", type=Path, required=True, help="folder for results and transcripts")
    run.add_argument("--base-url", required=True, help="its key, if any, is OPENAI_API_KEY")
    run.add_argument("--label", type=_label, default="", help="names this run among others")
    run.add_argument("--model", required=True)
    run.add_argument(
        "--model-profile", choices=("small", "capable"), help="(capable on real projects)"
    )
    for name, kind in LIMITS.items():
        small, capable = Conditions.model_fields[name].default, CAPABLE_DEFAULTS[name]
        run.add_argument(
            f"--{name.replace('_', '-')}", type=kind, help=f"(small: {small}, capable: {capable})"
        )

    report = commands.add_parser("report", parents=[only], help="print the table")
    report.set_defaults(command=_report)
    report.add_argument("folders", type=Path, nargs="+")
    report.add_argument("--agents", nargs="+", choices=AGENTS, default=AGENTS)
    report.add_argument("--labels", nargs="+", default=["*"], metavar="GLOB")
    report.add_argument("--each", action="store_true", help="one row for each result")

    check = commands.add_parser("check", parents=[choice], help="check the tasks themselves")
    check.set_defaults(command=_check)
    return parser


def _label(text: str) -> str:
    if not re.fullmatch(r"(\w[\w.-]*)?", text):
        raise argparse.ArgumentTypeError("use letters, digits, dots and hyphens")
    return text


def _tasks(options: argparse.Namespace) -> Sequence[Task | ProjectTask]:
    chosen = SELECTION if options.swe_bench else (*DEVELOPMENT, *HELD_OUT)
    globs = options.only or (chosen if _projects(options) else ["*"])
    tasks: Sequence[Task | ProjectTask]
    if data := _projects(options):
        read = project_tasks if options.swe_bench else deep_swe_tasks
        cache = options.cache.absolute()
        tasks = read(data, lambda name: _matches(name, globs), options.mirrors, cache)
    else:
        tasks = [t for t in _problems(options) + repository_tasks() if _matches(t.id, globs)]
    if unused := [glob for glob in globs if not any(fnmatch(task.id, glob) for task in tasks)]:
        raise UsageError(f"No task matches {' '.join(unused)}.")
    return tasks


def _projects(options: argparse.Namespace) -> Path | None:
    data: Path | None = options.swe_bench or options.deep_swe
    return data


def _problems(options: argparse.Namespace) -> list[Task]:
    try:
        return humaneval_tasks(options.humaneval, options.problems) if options.humaneval else []
    except (OSError, ValueError, KeyError, SyntaxError) as error:
        raise UsageError(f"Cannot read problems from {options.humaneval}: {error!r}") from None


def _matches(name: str, globs: Sequence[str]) -> bool:
    return any(fnmatch(name, glob) for glob in globs)


def _conditions(options: argparse.Namespace) -> Conditions:
    profile = options.model_profile or ("capable" if _projects(options) else "small")
    defaults = CAPABLE_DEFAULTS if profile == "capable" else {}
    given = {name: value for name, value in vars(options).items() if value is not None}
    return Conditions.model_validate({**defaults, **given, "model_profile": profile})


def _run(options: argparse.Namespace) -> None:
    if not (executable := shutil.which(options.executable)):
        raise UsageError(f"{options.executable} is not a program.")
    key = os.environ.get("OPENAI_API_KEY")
    headers = {"Authorization": f"Bearer {key}"} if key else {}
    with httpx.Client(
        base_url=options.base_url, headers=headers, timeout=PATIENCE_SECONDS
    ) as client:
        program, folder = Path(executable).absolute(), options.out.absolute()
        evaluation = Evaluation(
            options.agent, program, client, _conditions(options), folder, options.label
        )
        for result in evaluation.run(_tasks(options)):
            print(
                f"{result.agent} {result.task}: {'solved' if result.solved else 'not solved'}, "
                f"{'claimed' if result.claimed else 'not claimed'}, {result.calls} calls, "
                f"{result.input_tokens + result.output_tokens} tokens, "
                f"{result.billed_tokens} billed, {result.seconds:.0f} s",
                flush=True,
            )


def _report(options: argparse.Namespace) -> None:
    found = [result for folder in options.folders for result in results.read(folder)]
    if not found:
        raise UsageError("There are no results yet.")
    picked = [
        result
        for result in found
        if result.agent in options.agents
        and _matches(result.task, options.only or ["*"])
        and _matches(result.label, options.labels)
    ]
    if not picked:
        raise UsageError("No result matches --agents, --labels and --only.")
    print(results.run_table(picked) if options.each else results.table(picked))


def _check(options: argparse.Namespace) -> None:
    tasks, faults = _tasks(options), []
    for task in tasks:
        faults += [f"{task.id}: {fault}" for fault in task.faults()]
        if isinstance(task, ProjectTask):
            left_out, listed = sorted(task.left_out()), set(task.instance.pass_to_pass)
            summary = f"{task.id}: {len(left_out)} of {len(listed)} PASS_TO_PASS tests left out"
            print(summary, *left_out, sep="\n  ", flush=True)
    if faults:
        raise AgentError("\n".join(faults))
    print(f"All {len(tasks)} tasks fail at first and pass with their reference.")


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    sys.exit(main(sys.argv[1:]))
