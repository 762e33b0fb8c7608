"""The jobs that a pull request would start, as one recipe."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from graphlib import CycleError, TopologicalSorter
from pathlib import PurePosixPath
from typing import Any

from prefect_gitea.workspace.dependencies import is_manifest, package_manager, python_tool
from prefect_gitea.workspace.recipe import CheckSpec, Recipe
from prefect_gitea.workspace.tree import Tree
from prefect_gitea.workspace.workflows.commands import BUILT_AGAINST
from prefect_gitea.workspace.workflows.document import Table, WorkflowError, load
from prefect_gitea.workspace.workflows.events import Event, events, matrix_entries
from prefect_gitea.workspace.workflows.expressions import Partial, Unknown
from prefect_gitea.workspace.workflows.job import MAX_NESTING, Job, read_job
from prefect_gitea.workspace.workflows.script import Command, joined

FOLDERS = (".forgejo/workflows", ".gitea/workflows", ".github/workflows")
"""A server reads only the first that exists. Gitea does not know Forgejo's."""
_TOOLCHAINS = ("python", "nodejs", "go", "rust", "openjdk", "ruby")
_OTHER_SYSTEM = re.compile(r"windows|macos|darwin|freebsd", re.IGNORECASE)
_VERSION = re.compile(r"(>=|[v^~=]?) ?(\d+(?:\.\d+){0,2})(?:\.[x*])*")
_VENV = 'python3 -m venv .venv && export PATH="$PWD/.venv/bin:$PATH" && pip install -qU pip'
"""A runner's pip is newer than the one that comes with Python."""
_NPM_ADDS = re.compile(r"npm (?:install|i|add)(?: -\S+)* ((?:[^-\s]\S*)(?: \S+)*)")
_FETCHES = {"go.mod": "go mod download", "Cargo.toml": "cargo fetch"}

Entries = list[Job]
"""One job, for each entry of its matrix that could run here."""


def read_workflows(
    tree: Tree,
    notify: Callable[[str], None],
    branch: str = "main",
    repo: str | None = None,
    is_gitea: Callable[[], bool] = bool,
) -> Recipe | None:
    """Read what a pull request against `branch` would start. None if nothing, or if unreadable.

    `is_gitea` tells whether the server is known to be Gitea, and not Forgejo.
    """
    jobs: list[Entries] = []
    try:
        for path in workflow_files(tree, is_gitea):
            workflow = load(tree.read(path), path)
            started: dict[str, Entries] = {}
            for event in events(workflow, branch, repo):
                found = _jobs(workflow, PurePosixPath(path).stem, event, tree, 0)
                for entries in (entries for each in found.values() for entries in each):
                    if (first := started.setdefault(entries[0].name, entries)) is not entries:
                        _add_event(first, entries, event.name)
            jobs += started.values()
    except WorkflowError as error:
        notify(f"Cannot read {error}. The checks are detected from the project's files instead.")
        return None
    return _recipe(_choose(jobs), tree)


def workflow_files(tree: Tree, is_gitea: Callable[[], bool]) -> list[str]:
    for folder in FOLDERS:
        inside = [path for path in tree.paths if path.startswith(f"{folder}/")]
        if inside and not (folder == FOLDERS[0] and is_gitea()):
            return sorted(path for path in inside if path.endswith((".yml", ".yaml")))
    return []


def _add_event(job: Entries, again: Entries, event: str) -> None:
    """Add a job's reading for one more event: its paths start the checks too, the rest is named."""

    def work(check: CheckSpec) -> tuple[object, ...]:
        return check.name, check.command, check.folder, *check.env.items()

    own = {work(check) for entry in job for check in entry.checks}
    theirs = {work(check): check for entry in again for check in entry.checks}
    left = {
        check.name: CheckSpec(
            name=f"{check.name}, on {event}",
            command=check.command,
            paths=check.paths,
            left_to_ci=check.left_to_ci or f"it runs this way only on `{event}`",
        )
        for key, check in theirs.items()
        if key not in own
    }
    for entry in job:
        widened = (_widened(check, theirs.get(work(check), check).paths) for check in entry.checks)
        entry.checks = [*widened, *left.values()]


def _widened(check: CheckSpec, paths: tuple[str, ...]) -> CheckSpec:
    """Let `paths` start it too. Their exceptions are dropped, as they would undo its own paths."""
    if not check.paths or paths == check.paths:
        return check
    more = (glob for glob in paths if not glob.startswith("!"))
    return check.model_copy(update={"paths": (*check.paths, *more) if paths else ()})


def _jobs(
    workflow: Table, prefix: str, event: Event, tree: Tree, depth: int
) -> dict[str, list[Entries]]:
    """Read the jobs that run, by their ids. One that calls a workflow stands for several."""
    jobs = workflow.table("jobs")
    if not jobs:
        raise WorkflowError(workflow, "it has no `jobs`")
    needs = {name: jobs.table(name).texts("needs") for name in jobs}
    for need in (need for each in needs.values() for need in each if need not in jobs):
        raise WorkflowError(need, f"there is no job `{need}`")
    try:
        order = list(TopologicalSorter(needs).static_order())
    except CycleError:
        raise WorkflowError(jobs, "the jobs need each other") from None
    found: dict[str, list[Entries]] = {}
    results: dict[str, Any] = {}
    for key in order:
        job, name = jobs.table(key), prefix if len(jobs) == 1 else f"{prefix}/{key}"
        scope = event.scope.having(needs={need: results[need] for need in needs[key]})
        condition = job.text("if")
        results[key] = {"result": "skipped", "outputs": {}}
        regardless = re.search(r"(?:always|cancelled|failure)\(", condition)
        runs = scope.holds(condition)
        if runs is False or not (regardless or all(need in found for need in needs[key])):
            continue
        if event.name == "pull_request_target":
            reason = "it runs on `pull_request_target`, with the base's secrets"
            found[key] = [[Job.left(name, reason, paths=event.paths)]]
        elif isinstance(runs, Unknown):
            found[key] = [[Job.left(name, f"it depends on `{runs.what}`")]]
        else:
            own = Event(event.name, scope, scope.paths(condition) or event.paths)
            found[key] = _job(name, job, workflow, own, tree, depth)
        unknown = Partial(f"needs.{key}.outputs", {})
        outputs = found[key][0][0].outputs if found[key] and "uses" not in job else unknown
        results[key] = {"result": "success", "outputs": outputs}
    return {key: found[key] for key in jobs if key in found}


def _job(
    name: str, job: Table, workflow: Table, event: Event, tree: Tree, depth: int
) -> list[Entries]:
    matrix = matrix_entries(job, event.scope)
    if isinstance(matrix, Unknown):
        return [[Job.left(name, f"its matrix depends on `{matrix.what}`")]]
    scopes = [event.scope.having(matrix=entry) for entry in matrix]
    scopes = [s for s in scopes if s.holds(job.text("continue-on-error") or "false") is not True]
    if not scopes:
        return []
    system = [job.get("runs-on"), job.get("with")]
    linux = [scope for scope in scopes if not _OTHER_SYSTEM.search(str(scope.value(system)))]
    if not linux:
        return [[Job.left(name, "it does not run on Linux")]]
    others: list[Entries] = []
    if len(linux) < len(scopes):
        label = f"{name}: its entries for other systems"
        others = [[Job.left(label, "it does not run on Linux", paths=event.paths)]]
    if "uses" in job:
        called = _called(name, job, replace(event, scope=linux[0]), tree, depth)
        differ = any(s.value(job.get("with")) != linux[0].value(job.get("with")) for s in linux)
        if differ and any(entry.runnable for entries in called for entry in entries):
            others.append([_rest_of_matrix(name, event.paths)])
        return called + others
    if not job.tables("steps"):
        raise WorkflowError(job if job.where else workflow, f"the job {name} has no `steps`")
    entries = [read_job(name, job, workflow, scope, event.paths, tree) for scope in linux]
    if "needs" in job and not re.search(r"checkout|clone", repr(job["steps"])):
        for entry in entries:  # It sums up other jobs, and never sees the code.
            entry.checks = [check for check in entry.checks if check.left_to_ci]
    return [entries, *others]


def _called(name: str, job: Table, event: Event, tree: Tree, depth: int) -> list[Entries]:
    path = job.text("uses").removeprefix("./")
    if path not in tree.paths:
        return [[Job.left(name, "it calls another repository's workflow", path)]]
    if depth >= MAX_NESTING // 2:
        return [[Job.left(name, "it calls workflows that are nested too deeply", path)]]
    workflow = load(tree.read(path), path)
    on = workflow["on"] if isinstance(workflow.get("on"), Table) else Table()
    declared = on.table("workflow_call").table("inputs")
    defaults = {key: declared.table(key).get("default") for key in declared}
    scope = event.scope.having(inputs=event.scope.value(defaults | job.table("with")), matrix={})
    called = _jobs(workflow, name, replace(event, scope=scope), tree, depth + 1)
    return [entries for each in called.values() for entries in each]


def _choose(jobs: list[Entries]) -> list[Job]:
    """Take of each matrix the entry that runs most, on the toolchains that most jobs have."""
    best = []
    for entries in jobs:
        most = max(map(_coverage, entries))
        best.append([entry for entry in entries if _coverage(entry) == most])
    votes = Counter(
        spec
        for entries in best
        for spec in dict.fromkeys(s for entry in entries if entry.runnable for s in _tools(entry))
    )
    chosen = []
    for entries, fitting in zip(jobs, best, strict=True):
        job = max(fitting, key=lambda entry: sum(votes[spec] for spec in _tools(entry)))
        if job.runnable and any(_work(entry) - _work(job) for entry in entries):
            job.checks += _rest_of_matrix(job.name, job.checks[0].paths).checks
        chosen.append(job)
    return chosen


def _rest_of_matrix(name: str, paths: tuple[str, ...]) -> Job:
    reason = "one entry of a matrix runs here"
    return Job.left(f"{name}: the rest of its matrix", reason, paths=paths)


def _coverage(job: Job) -> tuple[int, int]:
    return len(job.runnable), -len(job.checks)


def _work(job: Job) -> set[tuple[object, ...]]:
    return {(check.command, check.folder, *check.env.items()) for check in job.checks}


def _tools(job: Job) -> list[str]:
    """List the toolchains whose versions the job names, as conda-forge does."""
    specs = []
    for name in _TOOLCHAINS:
        if found := _VERSION.fullmatch(job.versions.get(name, "")):
            version = found[2].partition(".")[0] if found[1] == "^" else found[2]
            specs.append(f"{name}{'>=' if found[1] == '>=' else '='}{version}")
    return specs


def _recipe(jobs: list[Job], tree: Tree) -> Recipe | None:
    checks = list(_distinct(check for job in jobs for check in job.checks))
    if not checks:
        return None
    running = [job for job in jobs if job.runnable]
    # The jobs share one environment. Where they differ, those that test decide.
    running.sort(key=lambda job: not any(map(_tests, job.runnable)))
    tools: dict[str, str] = {}
    for spec in (spec for job in running for spec in _tools(job)):
        tools.setdefault(re.split("[>=]", spec)[0], spec)
    programs = {program for job in running for program in job.programs}
    installs = {(c.text, c.folder): c for job in reversed(running) for c in job.installs}
    ordered = dict.fromkeys((c.text, c.folder) for job in running for c in job.installs)
    steps = [*_managers(programs, running, tree), *_unsaved([installs[key] for key in ordered])]
    libraries = [name for job in running for name in job.libraries]
    main = max(
        (check for check in checks if not check.left_to_ci),
        key=lambda check: (bool(check.services), _tests(check)),
        default=CheckSpec(name="", command=""),
    )
    env = {name: value for name, value in main.env.items() if name != "NODE_ENV"}
    for_managers = _manager_variables(programs, tools.get("python", ""))
    return Recipe(
        tools=tuple(dict.fromkeys([*tools.values(), *libraries, *_built_against(steps, tree)])),
        services=main.services,
        env=env | for_managers,
        setup=joined(steps, ".", env) if installs else None,
        checks=tuple(c.model_copy(update={"env": c.env | for_managers}) for c in checks),
    )


def _unsaved(installs: Sequence[Command]) -> list[Command]:
    """Keep what `npm install NAME` adds out of the manifest.

    That takes one call in each folder, at the end, since npm removes what is not saved.
    """
    kept, added = [], dict[str, list[str]]()
    for command in installs:
        found = _NPM_ADDS.fullmatch(command.text)
        if found and not re.search(r" (?:-g|--global|--location|--prefix)\b", command.text):
            added.setdefault(command.folder, []).append(found[1])
        else:
            kept.append(command)
    for folder, names in added.items():
        kept.append(Command(f"npm install --no-save {' '.join(names)}", folder))
    return kept


def _tests(check: CheckSpec) -> bool:
    return "test" in check.command


def _distinct(checks: Iterable[CheckSpec]) -> Iterator[CheckSpec]:
    """Drop a check that another job has too, and number those of one name."""
    seen: list[CheckSpec] = []
    names: Counter[str] = Counter()
    for check in checks:
        same = check if check.left_to_ci else check.model_copy(update={"name": ""})
        if same not in seen:
            seen.append(same)
            names[check.name] += 1
            number = f" ({names[check.name]})" * (names[check.name] > 1)
            yield check.model_copy(update={"name": check.name + number})


def _managers(programs: set[str], jobs: Sequence[Job], tree: Tree) -> Iterator[Command]:
    """Yield the installs of the package managers that an action or the runner would bring."""

    def version(name: str) -> str:
        given = (_VERSION.fullmatch(job.versions.get(name, "")) for job in jobs)
        return next((found[2] for found in given if found), "")

    for name, users in (("uv", {"uv", "uvx", "pipx"}), ("poetry", {"poetry"})):
        if programs & users:
            wanted = re.sub(r"^\d+(?:\.\d+)?$", r"\g<0>.*", version(name))
            yield Command(python_tool(name, wanted))
    own, own_version = package_manager(tree.paths, tree.read)
    for name, usual in (("pnpm", "10"), ("yarn", "1"), ("bun", "1")):
        if name in programs or any(name in job.versions for job in jobs):
            number = version(name) or (own_version if name == own else usual)
            berry = name == "yarn" and number.partition(".")[0] != "1"
            package = "@yarnpkg/cli-dist" if berry else name
            scripts = f"--allow-scripts={package}"  # They put its program in place.
            yield Command(f"npm install --global --prefix ~/.local {scripts} {package}@{number}")
    texts = (command.text for job in jobs for command in job.installs)
    if any(re.search(r"\bpip[\d.]*(?: -\S+)* install\b|\bpip-sync\b", text) for text in texts):
        yield Command(_VENV)
    # Go and Cargo fetch for themselves, also behind `make`.
    yield from (Command(fetch) for manifest, fetch in _FETCHES.items() if manifest in tree.paths)


def _manager_variables(programs: set[str], python: str) -> dict[str, str]:
    env = {}
    if "uv" in programs:
        env["UV_NO_SYNC"] = "1"  # The set-up has installed all, and a check has no network.
        if series := re.match(r"python=(\d+\.\d+)", python):
            env["UV_PYTHON"] = series[1]
    if "pipenv" in programs:
        env["PIPENV_VENV_IN_PROJECT"] = "1"
    if "poetry" in programs:
        env["POETRY_VIRTUALENVS_IN_PROJECT"] = "true"
    return env


def _built_against(installs: Sequence[Command], tree: Tree) -> list[str]:
    said = " ".join(command.text for command in installs)
    if not re.search(r"\b(?:pip|uv|poetry)", said):
        return []
    said += " ".join(tree.read(p) for p in tree.paths if is_manifest(p) and p.count("/") < 2)
    return [lib for name, lib in BUILT_AGAINST.items() if re.search(rf"\b{name}(?![\w-])", said)]
