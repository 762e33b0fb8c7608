"""One job, for one entry of its matrix, as installs and checks.

Each linter and each test command is a check of its own, so that one which already fails hides no
other. Any other command may prepare for the later ones, and so runs again before each of them.
"""

import posixpath
import re
import shlex
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from prefect_gitea.workspace.recipe import CheckSpec, Service
from prefect_gitea.workspace.tree import Tree
from prefect_gitea.workspace.workflows import actions, commands
from prefect_gitea.workspace.workflows.commands import Kind, kind_of
from prefect_gitea.workspace.workflows.document import Table, WorkflowError
from prefect_gitea.workspace.workflows.document import load as load_document
from prefect_gitea.workspace.workflows.events import WORKSPACE
from prefect_gitea.workspace.workflows.expressions import Partial, Scope, Unknown
from prefect_gitea.workspace.workflows.script import (
    Command,
    Statement,
    in_shell,
    joined,
    statements,
    way,
    whole,
)
from prefect_gitea.workspace.workflows.services import (
    LeftToCiError,
    composed,
    job_context,
    read_services,
)
from prefect_gitea.workspace.workflows.steps import (
    RUNNERS_FILE,
    VARIABLE,
    Variables,
    default_variables,
    keeps_state,
    literal_words,
    only_prints,
    only_reports,
    own_variables,
    statement_kind,
)

MAX_NESTING = 5
MAX_STEPS = 500
_WRITES = re.compile(r"""echo\s+(.+?)\s*>>\s*"?\$\{?(?:GITHUB|GITEA|FORGEJO)_(ENV|PATH)\}?"?""")
_USUAL_TOKENS = re.compile(r"secrets\.(?:GITHUB|GITEA|CODECOV|COVERALLS_REPO)_TOKEN", re.IGNORECASE)
_NOT_PASSED = re.compile(
    r"UV_(?:FROZEN|LOCKED|SYSTEM_PYTHON|PYTHON|CACHE_DIR)"  # The set-up decides these.
    r"|FORCE_COLOR|PY_COLORS|CLICOLOR_FORCE|CARGO_TERM_COLOR|RUFF_OUTPUT_FORMAT"  # Output is read.
)
_READS_COVERAGE = re.compile(
    r"coverage (?!run|erase|-)|/coverage$|diff-cover|(?:nyc|c8) (?:report|check)|go tool"
)
_INSTALL_STEP = re.compile(r"install (?:\S+ )*(?:dependencies|deps|requirements)$", re.IGNORECASE)
_LATER_STEPS = "; the later steps are left too"


class _PublishesError(LeftToCiError):
    pass


@dataclass
class Job:
    name: str
    checks: list[CheckSpec] = field(default_factory=list)
    installs: list[Command] = field(default_factory=list)
    versions: dict[str, str] = field(default_factory=dict)
    programs: set[str] = field(default_factory=set)
    """The first word of each command."""
    libraries: list[str] = field(default_factory=list)
    outputs: Mapping[str, Any] = field(default_factory=dict)

    @classmethod
    def left(cls, name: str, reason: str, command: str = "", paths: tuple[str, ...] = ()) -> "Job":
        check = CheckSpec(name=name, command=command, paths=paths, left_to_ci=reason)
        return cls(name, [check], outputs=Partial(f"needs.{name}.outputs", {}))

    @property
    def runnable(self) -> list[CheckSpec]:
        return [check for check in self.checks if not check.left_to_ci]


@dataclass(frozen=True)
class _Step:
    """Where a step's statements run."""

    name: str
    folder: str
    env: Variables
    paths: tuple[str, ...]
    pipefail: bool = False
    optional: bool = False
    """Its failure does not fail the job."""


@dataclass
class _Check:
    label: str
    main: Command
    commands: list[Command]
    """`main`, with what runs before and after it."""
    paths: tuple[str, ...]
    services: tuple[Service, ...]


def read_job(
    name: str, job: Table, workflow: Table, scope: Scope, paths: tuple[str, ...], tree: Tree
) -> Job:
    try:
        return _Reader(name, job, workflow, paths, tree).read(scope)
    except LeftToCiError as reason:
        return Job.left(name, str(reason))


class _Reader:
    def __init__(
        self, name: str, job: Table, workflow: Table, paths: tuple[str, ...], tree: Tree
    ) -> None:
        self._result = Job(name)
        self._job, self._workflow, self._paths, self._tree = job, workflow, paths, tree
        self._defaults = Table()
        for owner in (workflow, job):
            self._defaults.update(owner.table("defaults").table("run"))
        self._env: Variables = {}
        self._exports: list[tuple[str, str]] = []
        """What steps wrote to GITHUB_ENV and GITHUB_PATH: the folder, and shell that sets it."""
        self._services: list[Service] = []
        self._preparation: list[Command] = []
        self._unchecked: _Check | None = None
        """The preparation, as a check, while no check has come after it."""
        self._checks: list[_Check] = []
        self._left: list[CheckSpec] = []
        self._blocker: int | None = None
        """The place in `_left` of the step without which the later ones cannot run."""
        self._steps_read = 0

    def read(self, scope: Scope) -> Job:
        job, result = self._job, self._result
        if job.get("environment"):
            raise LeftToCiError(commands.REASONS[Kind.PUBLISH])
        if scope.value(job.get("container")):
            raise LeftToCiError(commands.REASONS[Kind.CONTAINER])
        self._env = own_variables(self._workflow, scope)
        scope = scope.having(env=self._env)
        self._services = read_services(scope.value(job.table("services")))
        scope = scope.having(job=job_context(self._services))
        self._env |= (own := own_variables(job, scope))
        for value in own.values():
            if isinstance(value, Unknown) and value.secret and not _USUAL_TOKENS.match(value.what):
                raise LeftToCiError(f"it needs `{value.what}`")
        scope = self._steps(job.tables("steps"), scope, _Step("", ".", {}, self._paths), 0)
        result.outputs = scope.value(job.table("outputs"))
        if last := self._unchecked:
            tests = re.search(
                r"test|lint|check", " ".join(c.text for c in last.commands), re.IGNORECASE
            )
            self._checks += [last] if tests or self._blocker is None else []
        result.checks = [*map(self._spec, self._checks), *self._left]
        return result

    def _steps(self, steps: list[Table], scope: Scope, outer: _Step, depth: int) -> Scope:
        """Read a job's or a composite action's steps. Returns the scope after them."""
        done: dict[str, Any] = {}
        for step in steps:
            self._steps_read += 1
            if self._steps_read > MAX_STEPS or depth > MAX_NESTING:
                raise WorkflowError(
                    step, "the job has too many steps, or its actions use themselves"
                )
            if bool(step.text("run")) == bool(step.text("uses")):
                raise WorkflowError(step, "a step needs either `run` or `uses`")
            now = scope.having(steps=done, env=self._env | outer.env)
            own = own_variables(step, now)
            now = now.having(env=self._env | outer.env | own)
            name = step.text("id")
            outputs: Mapping[str, Any] = Partial(f"steps.{name}.outputs", {})
            if (runs := now.holds(step.text("if"))) is not False:
                label = now.text(step.text("name"))
                # A job may fail at its end for a step that it let pass.
                consulted = bool(name) and f"steps.{name}.outcome" in repr(steps)
                lenient = now.holds(step.text("continue-on-error") or "false") is True
                place = _Step(
                    name=label if isinstance(label, str) else "",
                    folder=".",
                    env=outer.env | own,
                    paths=now.paths(step.text("if")) or outer.paths,
                    optional=outer.optional or (lenient and not consulted),
                )
                try:
                    outputs = self._step(step, now, place, runs, depth) or outputs
                except _PublishesError:
                    raise
                except LeftToCiError as reason:
                    if not place.optional:
                        self._leave(place, step.text("run") or step.text("uses"), str(reason))
                        if self._blocker is None and not only_reports(step):
                            self._blocker = len(self._left) - 1
            outcome = "success" if runs else "skipped"
            done[name] = {"outcome": outcome, "conclusion": outcome, "outputs": runs and outputs}
        return scope.having(steps=done, env=self._env)

    def _step(
        self, step: Table, scope: Scope, place: _Step, runs: bool | Unknown, depth: int
    ) -> Mapping[str, Any] | None:
        """Read one step. Returns its outputs, if they are known."""
        script = scope.text(step.text("run"))
        name, ref = actions.action_name(step.text("uses"))
        inputs = {key.lower(): scope.text(value) for key, value in step.table("with").items()}
        kind = statement_kind(whole(script if isinstance(script, str) else step.text("run")))
        known = name in actions.ACTIONS or name.startswith("./")
        pushes = inputs.get("push", "false") != "false" or actions.PUBLISHES.search(name)
        if runs is True and (kind is Kind.PUBLISH or (pushes and not known)):
            raise _PublishesError(commands.REASONS[Kind.PUBLISH])
        if name.startswith("./") and runs is True:
            return self._composite(step, inputs, scope, place, depth)
        if not name and only_prints(step.text("run")):
            return None
        if self._blocker is not None:
            self._leave_with(self._blocker, place)
            return None
        if isinstance(runs, Unknown):
            raise LeftToCiError(f"it depends on `{runs.what}`")
        if name:
            if not known:
                raise LeftToCiError(f"it uses the action {name}")
            if name == "actions/checkout" and inputs.get("repository", "") not in (
                "",
                scope.text("${{ github.repository }}"),
            ):
                raise LeftToCiError("it checks out another repository")
            stand_in = actions.ACTIONS[name](actions.Use(ref, inputs, self._tree))
            self._result.versions |= {
                tool: version or self._result.versions.get(tool, "")
                for tool, version in stand_in.versions.items()
            }
            self._script(stand_in.script, replace(place, env=self._env | place.env))
            return Partial(f"the outputs of {name}", {"cache-hit": "", **stand_in.outputs})
        defaults = Table() if depth else self._defaults
        shell, folder = (
            _known(scope.text(step.text(key) or defaults.text(key)))
            for key in ("shell", "working-directory")
        )
        script = _known(script)
        for value in place.env.values():
            if isinstance(value, Unknown) and value.secret:
                _known(value)
        env = default_variables(script, scope) | self._env | place.env
        for variable, value in env.items():
            if variable not in self._exported and re.search(rf"\b{variable}\b", script):
                _known(value)
        if shell == "python":
            script = f"python -c {shlex.quote(script)}"
        elif shell.partition(" ")[0] not in ("", "bash", "sh"):
            raise LeftToCiError(f"it needs the shell {shell}")
        pipefail = shell == "bash" or "pipefail" in shell
        self._script(
            script, replace(place, env=env, folder=_folder(".", folder), pipefail=pipefail)
        )
        return None

    def _composite(
        self, step: Table, inputs: Variables, scope: Scope, place: _Step, depth: int
    ) -> Mapping[str, Any]:
        folder = posixpath.normpath(step.text("uses").strip())
        files = (posixpath.normpath(f"{folder}/action.{ending}") for ending in ("yml", "yaml"))
        path = next((file for file in files if file in self._tree.paths), "")
        action = load_document(self._tree.read(path), path)
        if action.table("runs").text("using") != "composite":
            raise LeftToCiError(f"it uses the action {step.text('uses')}")
        declared, outputs = action.table("inputs"), action.table("outputs")
        defaults = {key.lower(): scope.text(declared.table(key).get("default")) for key in declared}
        github = {**scope.contexts["github"], "action_path": f"{WORKSPACE}/{folder}"}
        inner = scope.having(inputs=defaults | inputs, github=Partial("github", github))
        after = self._steps(action.table("runs").tables("steps"), inner, place, depth + 1)
        return {key: after.value(outputs.table(key).get("value")) for key in outputs}

    def _script(self, script: str, step: _Step) -> None:
        parts = statements(script)
        alone = sum(statement_kind(part) in (Kind.TEST, Kind.LINT) for part in parts) <= 1
        for index, part in enumerate(parts):
            words = literal_words(part.text)
            if words[:1] == ["cd"] and len(words) == 2:
                step = replace(step, folder=_folder(step.folder, words[1]))
            elif words[:1] == ["export"] and all("=" in word for word in words[1:]):
                step = replace(step, env=step.env | dict(w.split("=", 1) for w in words[1:]))
            elif re.fullmatch(r"set(?: -[euxv]*o pipefail| -[euxv]+)+", part.text):
                step = replace(step, pipefail=step.pipefail or "pipefail" in part.text)
            elif written := _WRITES.fullmatch(part.text):
                self._remember(written[1], written[2], step.folder)
            elif keeps_state(part) or (part.text.endswith("&") and "$!" in script):
                rest = whole("\n".join(each.text for each in parts[index:]))
                self._statement(replace(rest, simple=False), step, alone)
                return
            else:
                self._statement(part, step, alone)

    def _remember(self, written: str, file: str, folder: str) -> None:
        """Carry what a step has echoed into GITHUB_ENV or GITHUB_PATH to the later ones."""
        name, _, value = " ".join(literal_words(written)).partition("=")
        if file == "PATH":
            self._exports.append((folder, f'export PATH="$(echo {written}):$PATH"'))
        elif VARIABLE.fullmatch(name):
            self._env[name] = value
            self._exports = [each for each in self._exports if _set_by(each[1]) != name]
        elif name := _set_by(export := f'export "$(echo {written})"'):
            self._env[name] = Unknown(f"env.{name}")
            self._exports.append((folder, export))
        else:
            raise LeftToCiError("it sets a variable of several lines")

    @property
    def _exported(self) -> set[str]:
        return {_set_by(export) for _, export in self._exports}

    def _statement(self, part: Statement, step: _Step, alone: bool) -> None:
        kind, result = statement_kind(part), self._result
        if kind is Kind.CONTAINER and part.simple:
            started = composed(part.calls[0].line, step.folder, self._tree)
            if started is not None:
                self._services += [each for each in started if each not in self._services]
                return
        if kind is Kind.FORGE:
            if not step.optional:
                self._leave(step, part.text, commands.REASONS[kind])
            return
        if kind in commands.REASONS:
            raise LeftToCiError(commands.REASONS[kind])
        if {"ENV", "PATH"} & set(RUNNERS_FILE.findall(part.text)):
            raise LeftToCiError("it sets variables in a way that only a runner can follow")
        for call in part.calls:
            result.programs.add(call.line.partition(" ")[0])
            if kind_of(call) is Kind.SYSTEM:
                result.libraries += filter(None, map(commands.LIBRARIES.get, call.words))
            elif found := re.match(r"uv python (?:install|pin) (\d\S*)", call.line):
                result.versions["python"] = found[1]
        if kind in (Kind.NOTHING, Kind.SYSTEM):
            return
        if kind is Kind.FILES and (
            self._preparation or self._checks or self._overwrites(part, step)
        ):
            kind = Kind.OTHER
        if kind is Kind.OTHER and _INSTALL_STEP.match(step.name) and not self._services:
            kind, step = Kind.INSTALL, replace(step, optional=True)  # Only its name says so.
        if kind in (Kind.INSTALL, Kind.FILES):
            calls = [each for call in part.calls for each in commands.by_target(call)]
            kinds = set(map(kind_of, calls))
            if Kind.PUBLISH in kinds:
                raise _PublishesError(commands.REASONS[Kind.PUBLISH])
            if kinds & {Kind.TEST, Kind.LINT}:
                raise LeftToCiError("it installs and checks in one script")
            if not step.optional and any(map(commands.builds, calls)):
                self._leave(step, part.text, "it installs and builds in one script")
            command = self._command(part.rewritten(commands.for_setup), part.simple, step)
            text = f"({command.text} || true)" if step.optional else command.text
            result.installs.append(replace(command, text=text))
        elif not step.optional:
            self._check(part, kind, step, step.name if alone else "")

    def _check(self, part: Statement, kind: Kind, step: _Step, name: str) -> None:
        makefile = self._tree.read(_folder(step.folder, "Makefile"))
        below = [each for call in part.calls for each in commands.recipe_calls(call, makefile)]
        installs = [e for call in (*part.calls, *below) for e in commands.implied_installs(call)]
        self._result.programs.update(call.words[0] for call in below)
        text = part.rewritten(commands.for_check)
        label = name or _shortened(part.calls[0].launched if part.calls else part.text)
        texts, simple = {label: text}, part.simple
        if simple and (hooks := re.match(r"(.*\b(?:pre-commit|prek)) run\b", text)):
            more, texts = actions.hook_commands(hooks[1], list(part.calls[0].words), self._tree)
            installs += more
            if re.search(r"\s(?:--hook-stage|--config|-c)\b", text[hooks.end() :]):
                self._leave(step, part.text, "it chooses other hooks than the usual ones")
        self._result.installs += [self._command(each, True, step) for each in installs]
        if kind is not Kind.OTHER or any(call.words[0] == "tee" for call in part.calls):
            step = replace(step, pipefail=True)  # Unlike GitHub's runner, act long did so unasked.
        for label, text in texts.items():
            command = self._command(text, simple, step)
            needs_servers = kind is not Kind.LINT or self._preparation
            servers = tuple(self._services) if needs_servers else ()
            check = _Check(label, command, [*self._preparation, command], step.paths, servers)
            tests = [each for each in self._checks if _runs_tests(each)]
            if tests and not self._unchecked and _READS_COVERAGE.search(text):
                tests[-1].commands.append(command)
            elif kind is not Kind.OTHER:
                if self._unchecked and check.paths not in (self._paths, self._unchecked.paths):
                    self._checks.append(self._unchecked)  # It also runs where this one does not.
                self._checks.append(check)
                self._unchecked = None
            else:
                self._preparation.append(command)
                if self._unchecked and self._unchecked.paths != check.paths:
                    check.paths = self._paths
                self._unchecked = check

    def _command(self, text: str, simple: bool, step: _Step) -> Command:
        env = {
            name: value
            for name, value in step.env.items()
            if isinstance(value, str) and not _NOT_PASSED.fullmatch(name)
        }
        exports = tuple(
            export
            if folder == step.folder
            else export.replace("$(", f"$(cd {shlex.quote(way(step.folder, folder))} && ", 1)
            for folder, export in self._exports
        )
        text = text if simple else in_shell(text, step.pipefail)
        return Command(text, step.folder, env, exports)

    def _overwrites(self, part: Statement, step: _Step) -> bool:
        """Whether it reads or writes more than a set-up may, whose result is kept."""
        target = _folder(step.folder, ".") + "/" + part.calls[0].words[-1]
        template = re.search(r"example|sample|template|dist|\.(?:ci|test)\b", part.text)
        copies_code = part.calls[0].words[0] == "cp" and not template
        return not part.simple or copies_code or posixpath.normpath(target) in self._tree.paths

    def _leave(self, step: _Step, command: str, reason: str) -> None:
        name = f"{self._result.name}: {step.name or _shortened(command)}"
        row = CheckSpec(name=name, command=command.strip(), paths=step.paths, left_to_ci=reason)
        self._left.append(row)

    def _leave_with(self, blocker: int, step: _Step) -> None:
        """Make the row of the step that blocks the job stand for a later one too."""
        row = self._left[blocker]
        reason = (row.left_to_ci or "").removesuffix(_LATER_STEPS) + _LATER_STEPS
        paths = row.paths if row.paths == step.paths else self._paths
        self._left[blocker] = row.model_copy(update={"left_to_ci": reason, "paths": paths})

    def _spec(self, check: _Check) -> CheckSpec:
        folder = check.main.folder
        env = {name: value for name, value in check.main.env.items() if WORKSPACE not in value}
        return CheckSpec(
            name=f"{self._result.name}: {check.label}",
            command=joined(check.commands, folder, env),
            folder=folder,
            env=env,
            services=check.services,
            paths=check.paths,
            offline=True,
        )


def _runs_tests(check: _Check) -> bool:
    return any(statement_kind(whole(command.text)) is Kind.TEST for command in check.commands)


def _known(value: str | Unknown) -> str:
    if isinstance(value, Unknown):
        raise LeftToCiError(f"it needs `{value.what}`")
    return value


def _set_by(export: str) -> str:
    found = re.match(r"""export "\$\(echo ["']?([A-Za-z_]\w*)=""", export)
    return found[1] if found else ""


def _folder(start: str, path: str) -> str:
    start, path = (
        (".", f".{path[len(WORKSPACE) :]}") if path.startswith(WORKSPACE) else (start, path)
    )
    folder = posixpath.normpath(posixpath.join(start, path))
    if folder.startswith("/") or folder.split("/")[0] == "..":
        raise LeftToCiError("it works outside the repository")
    return folder


def _shortened(command: str) -> str:
    line = command.strip().partition("\n")[0]
    return line if len(line) <= 40 else f"{line[:39]}…"
