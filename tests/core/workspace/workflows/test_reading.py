import os
import re
import subprocess
from textwrap import dedent, indent
from types import SimpleNamespace

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from prefect_gitea.settings import Settings
from prefect_gitea.verify.commands import is_affected
from prefect_gitea.workspace.choice import configure
from prefect_gitea.workspace.recipe import Service
from prefect_gitea.workspace.workflows.reading import read_workflows
from tests.support import steps as whole_job
from tests.support.model import call
from tests.support.runs import checkout

PATH = ".gitea/workflows/ci.yml"


def read(files, said=None, **options):
    files = {PATH: files} if isinstance(files, str) else files
    tree = SimpleNamespace(paths=set(files), read=lambda path: dedent(files.get(path, "")))
    return read_workflows(tree, pytest.fail if said is None else said.append, **options)


def workflow(steps, job="", on="pull_request"):
    body = f"runs-on: ubuntu-latest\n{dedent(job)}\nsteps:\n{dedent(steps)}"
    return f"on: {on}\njobs:\n  ci:\n{indent(body, '    ')}\n"


def script(text):
    return workflow(f"- run: |\n{indent(dedent(text), '    ')}")


def commands(recipe):
    return [check.command for check in recipe.checks if not check.left_to_ci] if recipe else []


def left(recipe):
    return [check.left_to_ci for check in recipe.checks if check.left_to_ci]


def run(check, root):
    folder, env = root / check.folder, os.environ | check.env
    folder.mkdir(exist_ok=True)
    return subprocess.run(["bash", "-c", check.command], cwd=folder, env=env, capture_output=True)


def test_installs_are_the_set_up_and_each_linter_and_test_is_a_check():
    steps = """
    - uses: https://github.com/actions/checkout@v4
    - uses: actions/setup-python@v5
      with: {python-version: 3.10}
    - run: sudo apt-get install -y libpq-dev vim && pip install -r r.txt
    - run: |
        ruff check .
        mypy
    - name: Test
      run: cd api && pytest -q
      env: {MODE: test}
    """
    recipe = read(workflow(steps))
    assert recipe.tools == ("python=3.10", "libpq")
    assert recipe.setup.startswith("python3 -m venv .venv") and "apt" not in recipe.setup
    assert recipe.setup.endswith(" && pip install -r r.txt")
    assert [(c.name, c.command, c.folder, c.env) for c in recipe.checks] == [
        ("ci: ruff check .", "ruff check .", ".", {}),
        ("ci: mypy", "mypy", ".", {}),
        ("ci: Test", "pytest -q", "api", {"MODE": "test"}),
    ]
    assert recipe.env == {"MODE": "test"}


@pytest.mark.parametrize(
    ("written", "installed"),
    [
        ("npm ci", "npm install"),
        ("uv sync --locked --group a", "uv sync --group a --inexact"),
        ("pip install '.[test]' x", "pip install -e '.[test]' x"),
        ("python -m pip install -e . -r ./r.txt", "python -m pip install -e . -r ./r.txt"),
        ("pip install \\\n  -e \\\n  .", "pip install -e ."),
        ("yarn --frozen-lockfile", "YARN_ENABLE_IMMUTABLE_INSTALLS=false yarn"),
        ("if [ -f r ]; then pip install --user .; fi", "then pip install -e .; fi'"),
        ("npm i; mkdir data", "npm i && mkdir -p data"),
        ("uv run --group a pytest", "uv sync --group a --inexact"),
        ("uvx --with a ruff check", "uv tool install --with a ruff"),
        ("sudo npm install -g a", "npm install -g a"),
        ("npm i -D a@1\nnpm ci\nnpm i b", "npm install && npm install --no-save a@1 b"),
        ("tox -e lint", "tox -e lint --develop --notest"),
    ],
)
def test_an_install_can_run_again_and_follows_the_code(written, installed):
    assert read(script(f"{written}\nmake test")).setup.endswith(installed)


@pytest.mark.parametrize(
    ("text", "checks"),
    [
        ("make db\nmake lint\npytest", ["make db && make lint", "make db && pytest"]),
        ("./test_database.sh\ncog --check a", ["./test_database.sh", "cog --check a"]),
        (
            "./start-test-server\nmake test-db\njest",
            ["./start-test-server && make test-db && jest"],
        ),
        ("npm test\nnpm run build", ["npm test", "npm run build"]),
        ("./test.sh\nmypy\ncoverage report", ["./test.sh && coverage report", "mypy"]),
        ("set -ex\necho hi\npython --version\n. .venv/bin/activate\npytest", ["pytest"]),
        ("python manage.py check --deploy", ["python manage.py check --deploy"]),
        ("corepack enable\ncorepack pnpm test", ["corepack pnpm test"]),
        ("npm run deps:check", ["npm run deps:check"]),
        ("make gen\ngit diff --exit-code\npytest", ["make gen && pytest"]),
    ],
)
def test_a_check_has_the_commands_that_prepare_for_it(text, checks):
    assert commands(read(script(text))) == checks


@pytest.mark.parametrize(
    ("text", "passes"),
    [
        ("false\n./absent || true", False),
        ("x=1\n[ $x = 2 ]\necho done", False),
        ("x=1\n[ $x = 1 ]", True),
        ("set -o pipefail\nfalse | cat", False),
        ("false | cat", True),
        ("./lint.sh | cat", False),
        ("./absent | tee log", False),
        ("./absent >> $GITHUB_STEP_SUMMARY", False),
        ("./lint.sh &\npid=$!\nwait $pid", False),
        ("test -d . &\npid=$!\nwait $pid", True),
        ("set +e\nfalse\n[ $? = 1 ]", True),
        ("for a in 1 2; do\n  test $a = 2\ndone", False),
        ("cat > f <<END\na && b\nEND\ngrep -q 'a && b' f  # a comment", True),
        ("sleep 0.1 &\ntest -d .", True),
        ("test -f absent && exit 1\ntest -d .", True),
    ],
)
def test_a_script_ends_as_it_would_on_a_runner(text, passes, tmp_path):
    assert all(run(c, tmp_path).returncode == 0 for c in read(script(text)).checks) is passes


@pytest.mark.parametrize("end", ["exit 0", "exec test -d ."])
def test_a_step_that_ends_its_shell_does_not_end_the_next(end, tmp_path):
    (check,) = read(workflow(f"- run: {end}\n- run: ./test.sh")).checks
    assert run(check, tmp_path).returncode == 127


@pytest.mark.parametrize(
    ("line", "sends"),
    [
        ("curl -X POST https://example.com/hook", True),
        ("curl -fsSd done example.com/topic", True),
        ("curl --upload-file a https://example.com/a", True),
        ("wget --post-data= https://example.com/hook", True),
        ("curl -fsSL -X GET -o data https://example.com/a", False),
        ("curl -fsS https://example.com/ping", True),
        ("curl -so /dev/null https://example.com/ping", True),
        ("curl https://example.com/ping > /dev/null 2>&1", True),
        ("curl https://example.com/ping 2> log || true", True),
        ("wget -qO- https://example.com/ping", True),
        ("wget -O /dev/null https://example.com/ping", True),
        ("wget --spider https://example.com/ping", True),
        ("curl -fsSLO https://example.com/a", False),
        ("curl -fsSLo a https://example.com/a", False),
        ("curl https://example.com/a > a", False),
        ("wget -q https://example.com/a", False),
    ],
)
def test_the_set_up_downloads_and_sends_nothing(line, sends):
    recipe = read(script(f"{line}\npytest"))
    assert (recipe.setup, len(left(recipe))) == ((None, 1) if sends else (line, 0))
    assert commands(recipe) == ["pytest"]


@pytest.mark.parametrize(
    "line",
    ["curl URL | tar xz", "wget -O - URL 2>&1 | sh", 'sh -c "$(curl URL)"', "sh <(curl URL)"],
)
def test_an_answer_that_another_command_reads_is_a_download(line):
    recipe = read(script(f"{line}\npytest"))
    assert line in recipe.setup and not left(recipe)


@pytest.mark.parametrize(
    ("pattern", "starts", "does_not"),
    [
        ("v[0-9]+/**", "v12/a", "v1+/a"),
        ("**.x+", "a/b.xx", "a/b."),
        ("a[0-9]?-?b", "ab", "a12b"),
        (r"a\+b\?", "a+b?", "aab"),
        ("app/*(shop)/**", "app/(shop)/a", "app/shop/a"),
        ("c++/**", "c++/a", "d/a"),
    ],
)
def test_the_special_characters_of_a_path_filter_are_followed(pattern, starts, does_not):
    for key, expected in (("paths", [True, False]), ("paths-ignore", [False, True])):
        on = f"{{pull_request: {{{key}: ['{pattern}']}}}}"
        (check,) = read(workflow("- run: jest", on=on)).checks
        assert [is_affected(check, [path]) for path in (starts, does_not)] == expected


def test_a_change_starts_what_a_path_filter_would():
    on = "{pull_request: {paths: ['**.jsx?']}}"
    (check,) = read(workflow("- run: jest", on=on)).checks
    assert [is_affected(check, [f"a/b.{e}"]) for e in ("js", "jsx", "py")] == [True, True, False]
    steps = """
    - {uses: dorny/paths-filter@v3, id: f, with: {filters: "web: ['web/**']"}}
    - run: ./validate
    - {run: jest, if: "steps.f.outputs.web == 'true'"}
    """
    checks = read(workflow(steps)).checks
    assert [check.command for check in checks if is_affected(check, ["a.py"])] == ["./validate"]


def test_entries_of_a_matrix_that_differ_in_a_variable_are_named():
    job = "strategy: {matrix: {a: [unit, lint]}}\nenv: {TOXENV: '${{ matrix.a }}'}"
    assert left(read(workflow("- run: tox", job))) == ["one entry of a matrix runs here"]


def test_what_a_target_of_make_would_fetch_is_installed():
    makefile = "lint: ## Lint\n\t@uv tool run ruff check\ndocs:\n\tuvx sphinx\n"
    recipe = read({PATH: script("make lint"), "Makefile": makefile})
    assert recipe.setup.endswith(")) && uv tool install ruff")


def test_variables_reach_later_steps_through_a_composite_action(tmp_path):
    action = """
    inputs: {word: {default: own}, other: {default: kept}}
    runs:
      using: composite
      steps:
        - shell: bash
          run: |
            echo "FIXED=${{ inputs.word }} ${{ inputs.other }}" >> $GITHUB_ENV
            echo "FOUND=$(basename "$PWD")" >> "$GITHUB_ENV"
            echo "$PWD/bin" >> $GITHUB_PATH
    """
    steps = """
    - uses: ./.gitea/prepare
      with: {word: given}
    - if: env.FIXED != 'given kept'
      run: exit 1
    - run: sh -c 'echo "$FIXED|$FOUND|${PATH%%:*}|$TOP|$JOB|$PWD"'
      env: {TOP: "${{ github.workspace }}/it's"}
    """
    job = "env: {JOB: a $b}\ndefaults: {run: {working-directory: web}}"
    (check,) = read({PATH: workflow(steps, job), ".gitea/prepare/action.yml": action}).checks
    seen = ["given kept", tmp_path.name, f"{tmp_path}/bin", f"{tmp_path}/it's", "a $b"]
    assert run(check, tmp_path).stdout.decode().strip().split("|") == [*seen, f"{tmp_path}/web"]


@pytest.mark.parametrize(
    "source",
    ["github.event.pull_request.title", "github.base_ref", "toJSON(github.event)", "env.TITLE"],
)
def test_a_persons_text_never_becomes_shell(source):
    steps = f"- run: pytest -k '${{{{ {source} }}}}'"
    job = "env:\n  TITLE: ${{ github.event.pull_request.body }}"
    recipe = read(workflow(steps, job), branch="$(touch${IFS}x)")
    assert not commands(recipe) and left(recipe)[0].startswith("it needs `github.")
    assert "touch" not in recipe.model_dump_json()


@pytest.mark.parametrize(
    ("on", "paths"),
    [
        ("[push]", ()),
        ("{push: {branches: ['**', '!main']}}", ()),
        ("{push: {branches-ignore: [main]}}", ()),
        ("{pull_request: {branches: ['ma*'], paths: ['a/**', '!a/b']}}", ("a/**", "!a/b")),
        ("{pull_request: {paths-ignore: ['**.md']}}", ("**", "!**.md")),
        ("{push: {branches: [main]}}", None),
        ("{push: {tags: ['*']}}", None),
        ("{pull_request: {branches: [next]}}", None),
        ("{pull_request: {types: [closed]}}", None),
        ("[schedule, workflow_dispatch]", None),
        ("{pull_request_target: {types: [closed]}}", None),
    ],
)
def test_only_what_a_pull_request_starts_is_read(on, paths):
    recipe = read(workflow("- run: pytest", on=on))
    assert (recipe and recipe.checks[0].paths) == paths


def test_a_job_that_only_the_push_starts_is_read_once():
    condition = "if: github.event_name == 'push' && github.ref != 'refs/heads/main'"
    for job in (condition, ""):
        assert commands(read(workflow("- run: pytest", job, "[push, pull_request]"))) == ["pytest"]


@pytest.mark.parametrize(
    ("push", "started"),
    [("{}", "abc"), ("{paths: [b]}", "ab"), ("{paths: [a, b, '!a']}", "ab"), ("{paths: [a]}", "a")],
)
def test_the_paths_of_either_event_start_a_check_once(push, started):
    on = f"{{pull_request: {{paths: [a]}}, push: {push}}}"
    (check,) = read(workflow("- run: pytest", on=on)).checks
    assert "".join(path for path in "abc" if is_affected(check, [path])) == started


@pytest.mark.parametrize(
    ("command", "row"),
    [
        ("mypy", ("ci: mypy, on push", "it runs this way only on `push`")),
        ("npm publish", ("ci, on push", "it publishes or deploys")),
    ],
)
def test_a_step_that_only_the_push_runs_is_named(command, row):
    steps = f"- run: pytest\n- run: {command}\n  if: github.event_name == 'push'"
    recipe = read(workflow(steps, on="[push, pull_request]"))
    rows = [(check.name, check.left_to_ci) for check in recipe.checks]
    assert rows == [("ci: pytest", None), row]


def test_a_job_on_the_pull_requests_target_is_named_and_never_run():
    steps, on = "- run: npm ci && npm test", "{pull_request_target: {paths: [a]}}"
    recipe = read(workflow(steps, on=on))
    (check,) = recipe.checks
    assert (recipe.setup, check.name, check.command, check.paths) == (None, "ci", "", ("a",))
    assert "`pull_request_target`" in check.left_to_ci
    assert read(workflow(steps, "if: github.event.pull_request.merged", on)) is None
    both = read(workflow(steps, on="[pull_request_target, push]"))
    assert (commands(both), left(both)) == (["npm test"], left(recipe))


def test_the_row_of_a_step_that_blocks_the_job_stands_for_the_later_steps():
    steps = """
    - {uses: dorny/paths-filter@v3, id: f, with: {filters: "web: ['web/**']"}}
    - {run: docker build ., if: "steps.f.outputs.web == 'true'"}
    - run: echo built
    """
    (last,) = read(workflow(steps)).checks
    assert (last.left_to_ci, last.paths) == ("it needs a container", ("web/**",))
    (row,) = read(workflow(steps + "- run: mypy\n    - run: pytest")).checks
    assert (row.left_to_ci, row.paths) == ("it needs a container; the later steps are left too", ())


@pytest.mark.parametrize(("forgejo", "command"), [(True, "./forgejo"), (False, "./gitea")])
def test_one_folder_counts_as_on_the_server(forgejo, command):
    files = {f".{n}/workflows/a.yaml": script(f"./{n}") for n in ("github", "gitea", "forgejo")}
    assert commands(read(files, is_gitea=lambda: not forgejo)) == [command]


@pytest.mark.parametrize(
    ("step", "job", "reason", "runs"),
    [
        ("uses: acme/tool@v1", "", "it uses the action acme/tool", ["mypy"]),
        ("run: docker build .", "", "it needs a container", ["mypy"]),
        ("run: ./login ${{ secrets.KEY }}", "", "it needs `secrets.KEY`", ["mypy"]),
        ("uses: codecov/codecov-action@v4", "", "it uses the action codecov", ["mypy", "pytest"]),
        ("{run: ./a, if: vars.A}", "", "it depends on `vars.A`", ["mypy"]),
        ("run: ./a", "container: acme/image", "it needs a container", []),
        ("run: ./a", "services: {s: {image: 'solr:9'}}", "it needs a container of solr", []),
        ("run: ./a", "env: {A: '${{ secrets.A }}'}", "it needs `secrets.A`", []),
        ("run: ./a", "environment: production", "it publishes", []),
        ("run: twine upload ${{ secrets.A }}", "", "it publishes", []),
        ("run: ./scripts/deploy.sh", "", "it publishes", []),
        ("run: make install deploy", "", "it publishes", []),
        ("run: make -C a install test", "", "it installs and checks", ["mypy"]),
        ("run: (cd a && npm ci && npm run build)", "", "it installs and b", ["mypy", "pytest"]),
        ("run: pre-commit run --hook-stage manual", "", "it chooses other", ["mypy", "pytest"]),
        ("run: pnpm -r publish", "", "it publishes", []),
        ("uses: pypa/gh-action-pypi-publish@v1", "", "it publishes", []),
    ],
)
def test_what_cannot_run_here_is_named(step, job, reason, runs):
    recipe = read(workflow(f"- run: mypy\n- {step}\n- run: pytest", job))
    assert commands(recipe) == runs
    assert [each[: len(reason)] for each in left(recipe)] == [reason]


def test_steps_that_a_pull_request_skips_or_may_fail_are_no_checks():
    steps = """
    - {run: npm publish, if: "startsWith(github.ref, 'refs/tags/')"}
    - {run: pylint, continue-on-error: true}
    - {run: mypy, continue-on-error: true, id: types}
    - {run: exit 1, if: "steps.types.outcome == 'failure'"}
    - {run: ./debug, if: failure()}
    """
    assert [check.command for check in read(workflow(steps)).checks] == ["mypy"]


def test_the_entry_of_a_matrix_is_on_linux_and_agrees_with_the_other_jobs():
    python = "- uses: actions/setup-python@v5\n  with: {python-version: '%s'}\n- run: %s"
    matrix = """
    strategy:
      matrix:
        os: [windows-latest, ubuntu-latest]
        py: ['3.13', '3.12', '3.11']
        exclude: [{os: ubuntu-latest, py: '3.13'}]
        include: [{py: '3.11', flag: -x}]
    """
    tests = workflow(python % ("${{ matrix.py }}", "pytest ${{ matrix.flag }}"), matrix)
    tests = tests.replace("runs-on: ubuntu-latest", "runs-on: ${{ matrix.os }}")
    recipe = read({PATH: tests, ".gitea/workflows/lint.yml": workflow(python % ("3.11", "mypy"))})
    assert (recipe.tools, commands(recipe)) == (("python=3.11",), ["pytest -x", "mypy"])
    assert left(recipe) == ["one entry of a matrix runs here", "it does not run on Linux"]


def test_a_filter_in_another_job_and_a_called_workflow_are_followed():
    caller = """
    on: pull_request
    jobs:
      changes:
        outputs: {web: "${{ steps.f.outputs.web }}"}
        steps:
          - {uses: dorny/paths-filter@v3, id: f, with: {filters: "web: ['web/**']"}}
      web:
        needs: changes
        if: needs.changes.outputs.web == 'true'
        uses: ./.gitea/workflows/called.yml
        with: {task: lint}
      all:
        needs: web
        steps: [{run: "test ${{ needs.web.result }} = success"}]
    """
    called = workflow("- run: make ${{ inputs.task }}", on="workflow_call")
    (check,) = read({PATH: caller, ".gitea/workflows/called.yml": called}).checks
    assert (check.name, check.command, check.paths) == (
        "ci/web: make lint",
        "make lint",
        ("web/**",),
    )


def test_the_other_entries_of_a_matrix_of_calls_are_named():
    caller = """
    on: pull_request
    jobs:
      each:
        strategy: {matrix: {task: [lint, test]}}
        uses: ./.gitea/workflows/called.yml
        with: {task: "${{ matrix.task }}"}
    """
    called = workflow("- run: make ${{ inputs.task }}", on="workflow_call")
    first, rest = read({PATH: caller, ".gitea/workflows/called.yml": called}).checks
    assert (first.command, first.left_to_ci) == ("make lint", None)
    assert rest.name == "ci: the rest of its matrix" and rest.left_to_ci


def test_services_come_from_the_job_or_from_compose():
    job = """
    services:
      db:
        image: docker.io/library/postgres:16-alpine
        env: {POSTGRES_USER: app, POSTGRES_PASSWORD: 1234}
        ports: ['5433:5432']
    """
    steps = """
    - run: docker compose up -d cache mail && ruff check
    - run: pytest --port ${{ job.services.db.ports[5432] }}
    """
    compose = "services: {cache: {image: 'redis:${V:-6}'}, mail: {image: axllent/mailpit}, app: {}}"
    recipe = read({PATH: workflow(steps, job), "compose.yml": compose, ".env": "V=7\n"})
    lint, tests = recipe.checks
    assert (lint.services, tests.command) == ((), "pytest --port 5433")
    assert tests.services == recipe.services
    assert recipe.services == (
        Service(spec="postgresql=16", host="db", port=5433, user="app", password="1234"),
        Service(spec="redis=7", host="cache", port=6379),
    )


def test_each_local_hook_of_pre_commit_is_a_check():
    hooks = """
    repos:
      - {repo: "https://example.com/hooks", hooks: [{id: typos}]}
      - {repo: local, hooks: [{id: mypy}, {id: slow, stages: [manual]}]}
    """
    recipe = read(
        {PATH: workflow("- uses: pre-commit/action@v3"), ".pre-commit-config.yaml": hooks}
    )
    assert [check.name for check in recipe.checks] == ["ci: mypy", "ci: pre-commit"]
    assert "SKIP=mypy pre-commit run" in recipe.checks[1].command


BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(30))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("on: push\njobs:\n\ta: 1", ":3: found character"),
        ("on: push\non: push", ":2: `on` is given twice"),
        ("on: push\njobs: [a]", ":2: `jobs` must be a mapping"),
        ("on: push\njobs:\n  a:\n    needs: b", ":4: there is no job `b`"),
        ("on: push\njobs:\n  a:\n    steps:\n      - name: x", ":5: a step needs"),
        (workflow("- run: a ${{ 1 + 1 }}"), ":7: the expression `1 + 1` cannot have `+`"),
        (workflow("- run: a ${{ b"), ":7: `${{` is not closed"),
        ("a: &a [*a]", ":1: it is too large"),
        (BOMB, "it is too large"),
        ("o\0n\0", ":1: it is not UTF-8"),
    ],
)
def test_a_workflow_that_cannot_be_read_is_named_with_its_line(text, message):
    assert read(text, said := []) is None
    assert said[0].startswith(f"Cannot read {PATH}:") and message in said[0]


def test_the_base_commits_workflows_come_before_detection_unless_they_are_broken(tmp_path):
    saved = "\ufeff" + script("npm ci\nnpm run lint").replace("\n", "\r\n")
    root = checkout(tmp_path, {PATH: saved, "package.json": "{}"})
    (root / PATH).write_text("on: [")
    said = []
    assert commands(configure(root, "HEAD", Settings(), None, said.append).recipe) == [
        "npm run lint"
    ]
    assert not said
    assert "npm install" in configure(root, None, Settings(), None, said.append).recipe.setup
    assert said[0].startswith(f"Cannot read {PATH}:1")


WHOLE = """
on: {pull_request: {branches: [main], paths: [a]}}
env: {A: b}
jobs:
  a:
    if: true
    defaults: {run: {shell: bash, working-directory: a}}
    strategy: {matrix: {a: [1], include: [{b: 2}], exclude: [{a: 3}]}}
    services: {db: {image: postgres, env: {POSTGRES_DB: a}, ports: [1]}}
    outputs: {a: b}
    steps:
      - {uses: actions/setup-node@v4, with: {node-version: 22}}
      - {uses: dorny/paths-filter@v3, id: a, with: {filters: "a: b"}}
      - {run: pip install a, name: a, continue-on-error: false}
      - {run: pytest, env: {A: b}}
  b: {needs: a, uses: ./.gitea/workflows/ci.yml, with: {a: b}}
"""
WORDS = ["cd", "cp", "export", "docker compose up", "pre-commit run", "&&", "'", "\n", "$(", "é"]
WORDS += [
    "./",
    "..",
    "-",
    "${{ matrix }}",
    "${{ secrets.A }}",
    ">> $GITHUB_ENV",
    "echo",
    "uvx",
    "[",
]
VALUES = st.recursive(
    st.none() | st.booleans() | st.lists(st.sampled_from(WORDS), max_size=5).map(" ".join),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.just("a"), inner),
    max_leaves=3,
)


def places(value):
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield value, key
            yield from places(value[key])


@pytest.mark.slow
@settings(max_examples=300)
@given(st.data(), VALUES)
def test_any_value_anywhere_gives_a_recipe_or_a_message_with_a_line(data, value):
    document = yaml.load(WHOLE, yaml.BaseLoader)
    owner, key = data.draw(st.sampled_from(list(places(document))))
    owner[key] = value
    recipe = read(yaml.safe_dump(document), said := [])
    assert not said or (recipe is None and re.match(rf"Cannot read {PATH}:\d+: ", said[0]))


@pytest.mark.slow
def test_a_run_is_held_to_the_workflows_that_gitea_reads(make_repo, gitea_env, model):
    lint = script("echo made > made.txt\nsh lint.sh")
    files = {PATH: lint, ".forgejo/workflows/ci.yml": script("sh other.sh"), "a.txt": "good\n"}
    repo = make_repo(files | {"lint.sh": "test -f made.txt && ! grep -Hn bad a.txt"})
    bad, good = (call("write", path="a.txt", content=text) for text in ("bad\n", "better\n"))
    model.script(bad, {"title": "Change it"}, good, {"title": "Change it"})
    result = whole_job.run(repo=repo)
    assert "a.txt:1:bad" in model.requests[2].text
    assert result.verified
    assert [(row.name, row.status) for row in result.checks] == [("ci: sh lint.sh", "passed")]
