"""What the commands in workflows are for, as tables."""

import re
import shlex
from collections.abc import Iterator
from dataclasses import replace
from enum import Enum, auto
from functools import lru_cache

from prefect_gitea.workspace.workflows.script import Call, whole


class Kind(Enum):
    """A statement is of the first kind that one of its calls has."""

    PUBLISH = auto()
    CONTAINER = auto()
    BROWSER = auto()
    ROOT = auto()
    OTHER_VERSIONS = auto()
    """It installs what cannot share an environment with the other jobs."""
    FORGE = auto()
    """It needs the pushed commit, an account or another server. No later step needs it."""
    INSTALL = auto()
    TEST = auto()
    LINT = auto()
    OTHER = auto()
    """Later steps may need what it does."""
    FILES = auto()
    """It makes a folder or a file that the repository lacks."""
    SYSTEM = auto()
    """It installs Debian's packages."""
    NOTHING = auto()


REASONS = {
    Kind.PUBLISH: "it publishes or deploys",
    Kind.CONTAINER: "it needs a container",
    Kind.BROWSER: "it needs a browser",
    Kind.ROOT: "it needs root",
    Kind.OTHER_VERSIONS: "it needs an environment of its own",
    Kind.FORGE: "it needs the pushed commit, an account or another server",
}

_OPTIONS = (
    r"(?: (?:-[CFw]|--(?:filter|prefix|cwd|dir|directory|project|workspace)) [^-\s]\S*| -\S+)*"
)
_NODE_TASK = rf"(?:npm|pnpm|yarn|bun){_OPTIONS}(?: run(?:-script)?)?"
_TASK = rf"(?:make|just|task|rake|gulp|grunt|{_NODE_TASK}){_OPTIONS}"
_SCRIPT = r"(?:(?:(?:ba)?sh|python[\d.]*|node) (?:\S*/)?|\S*/|(?=\S+\.py\b))"
_PIP = r"(?:uv )?pip[\d.]*(?: -\S+)*"
_PNPM_INSTALL = rf"pnpm{_OPTIONS} (?:install|i)"
_KINDS = {
    Kind.PUBLISH: r"""
        (?:uv|poetry|pdm|hatch|flit|cargo|lerna|changeset|jsr|vsce|maturin)\ publish(?!.*dry-run)
        | {task}\ (?:\S+[:_-])?(?:deploy|publish|release)(?![:_-](?:check|test))(?:[:_-]\S+)?
            (?!.*dry-run)
        | {script}(?:deploy|publish|release)(?:[_-]\w+)?(?:\.\w+)?
        | twine\ upload | gem\ push | (?:docker|podman|helm|git)\ push | docker\ .*--push
        | (?:gh|tea)\ releases?\ (?:create|upload) | semantic-release | goreleaser\ release
        | (?:mvn|\./mvnw|gradle|\./gradlew)\ (?:.*\ )?(?:deploy|publish\w*)
        | kubectl\ (?:apply|rollout|set) | helm\ (?:upgrade|install) | (?:terraform|tofu)\ apply
        | (?:mkdocs\ gh-|(?:wrangler|netlify|firebase|fly|flyctl|serverless|cdk|mike)\ (?:\w+\ )?)
            deploy
        | vercel | ansible-playbook(?!.*--syntax-check) | aws\ s3\ (?:sync|cp) | ssh | scp
        | rsync\ .*\S:\S*""",
    Kind.CONTAINER: r"(?:sudo\ )?(?:docker|docker-compose|podman|buildah|kind|minikube)",
    Kind.BROWSER: r"""(?:(?:yarn|pnpm)\ )?
        (?:playwright\ (?:install\S*|test) | cypress\ (?:run|install) | shot-scraper\ install)""",
    Kind.SYSTEM: r"""(?:sudo\ (?:-\S+\ |\w+=\S+\ )*)?(?:apt|apt-get|add-apt-repository|apk|dpkg)
        | (?:curl|wget)\ .*\.deb""",
    Kind.ROOT: r"sudo | systemctl | service",
    Kind.OTHER_VERSIONS: r"""{pip}\ install\ (?:.*\ )?(?:\./)?(?:dist|wheelhouse)/\S*
        | uv\ .*--resolution[\ =]lowest\S* | uv\ (?:lock|sync)\ (?:.*\ )?(?:--upgrade|-U)
        | (?:uv|poetry|pnpm|yarn(?!\ global)|bun)\ (?:add|remove|update|upgrade)(?!.*\ -g)""",
    Kind.FORGE: r"""coveralls | codecov\w* | gh | tea | sonar-scanner | commitlint
        | git\ (?:diff\S*|status|fetch|pull|clone|checkout|log|describe|merge\S*|add|commit)
        | {task}\ audit | pip-audit | safety
        | (?:curl(?=.*\ (?:-[fsSLkiv]*(?:[dFT]|X(?!\ ?GET))|--(?:data|json|form|upload-file)
                |--request(?!\ GET)))
            | wget(?=.*\ --(?:post-|method)))(?!.*(?:localhost|127\.0\.0\.1))""",
    Kind.NOTHING: r"""echo | printf | true | : | pwd | printenv | env$ | which | whoami | uname
        | ls(?:\ -\S+)*$ | cat | tee | date | nproc | df | free | \S+\ (?:--version|-V|version)$
        | (?:node|npm|yarn|pnpm)\ -v$ | {pip}\ (?:list|freeze|show|cache) | go\ env | corepack
        | pipenv\ graph
        | npm\ (?:install|i)\ (?:-g|--global)\ (?:pnpm|yarn|bun|corepack)$
        | poetry\ (?:env\ (?:info|use)|show) | git\ (?:config|submodule|lfs) | uv\ (?:cache|python)
        | poetry\ config\ (?:--local\ )?virtualenvs\S* | (?:source|\.)\ \S*/bin/activate
        | rustup\ (?:component|update|show|default|toolchain|override) | pre-commit\ install$
        | (?:yarn|npm|pnpm)\ (?:cache\ dir|config\ get|store\ path)""",
    Kind.INSTALL: r"""{pip}\ (?:install|sync) | pip-sync | venv | virtualenv
        | uv{options}\ (?:sync|venv|tool\ install) | (?:pipx|pipenv|pdm)\ (?:install|sync|inject)
        | poetry{options}\ (?:install|sync|self) | hatch\ env\ create | flit\ install
        | python[\d.]*\ setup\.py\ (?:install|develop)
        | (?:npm|pnpm|yarn|bun){options}\ (?:ci|install|i|clean-install|global\ add|add)
        | yarn(?:\ -\S+)*$ | go\ (?:mod\ download|install|get) | cargo\ (?:fetch|install)
        | (?:bundle|gem|composer)\ install | bundle$ | bundle\ config | pre-commit\ install-hooks
        | (?:tox|nox)\ .*--(?:notest|install-only) | (?:curl|wget)(?!.*(?:localhost|127\.0\.0\.1))
        | {task}\ (?:install|(?:deps|dependencies)(?![:_-]check)|bootstrap)(?:[:_-]\S+)?
        | {script}(?:install|bootstrap)(?:[_-]\w+)?(?:\.sh)?""",
    Kind.LINT: r"""ruff | black | isort | flake8 | pylint | mypy | pyright | basedpyright | ty
        | pyrefly | bandit | codespell | typos | djlint | yamllint | shellcheck | curlylint
        | blacken-docs | eslint | prettier | stylelint | biome | oxlint | (?:vue-)?tsc\ .*--noEmit
        | gofmt | go\ vet | golangci-lint | staticcheck | cargo\ (?:\+\S+\ )?(?:fmt|clippy|check)
        | {pip}\ check
        | jshint
        | (?!\S*manage\.py|django)\S+\ (?:.*\ )?--check
        | rubocop | standardrb | (?:pre-commit|prek)\ run | (?:uv\ lock|poetry)\ (?:--)?check
        | (?:{task}\ |{script})(?:\S+[:_-])?
            (?:lint|fmt|format|type-?check|types|mypy|ruff|black|flake8|pylint|prettier|eslint)
            (?:[:_.-]\S+)?""",
    Kind.TEST: r"""pytest | py\.test | unittest | tox | nox | jest | vitest | mocha | ava | rspec
        | coverage\ run | node\ --test | (?:go|cargo|hatch|deno|rails)\ (?:\+\S+\ )?(?:test|nextest)
        | (?:{script}manage\.py|django(?:-admin)?)\ (?:test|check|makemigrations\ .*--check)
        | (?:mvn|\./mvnw|gradle|\./gradlew)\ (?:.*\ )?(?:test|verify|check)
        | (?:{task}\ |{script})
            (?!\S*(?<![a-z])(?:setup|prepare|init|db|seed|build|data|env|start(?=[_-]))(?![a-z]))
            (?:\S+[:_-]|run)?(?:tests?|check|ci|coverage)(?:[:_.-]\S+)?""",
    Kind.FILES: r"mkdir | touch | cp",
}
_PARTS = {"task": _TASK, "script": _SCRIPT, "pip": _PIP, "options": _OPTIONS}
_PATTERNS = {
    kind: re.compile(
        "(?:{})(?!\\S)".format(
            pattern.format(**{name: part.replace(" ", r"\ ") for name, part in _PARTS.items()})
        ),
        re.VERBOSE,
    )
    for kind, pattern in _KINDS.items()
}

_OUTPUTS = {
    "curl": re.compile(r" (?:-[a-zA-Z#\d]*?o ?|--output[ =])(\S+)"),
    "wget": re.compile(r" (?:-[a-zA-Z\d]*?O ?|--output-document[ =])(\S+)"),
}
_NAMES_THE_FILE = re.compile(r"wget|curl.* (?:-[a-zA-Z#\d]*O|--remote-name)")
_TARGETS = re.compile(rf"((?:make|just|task|rake){_OPTIONS}) (.+)")
_BUILDS = re.compile(rf"(?:{_TASK}|go|cargo) build(?![^\s:_-])|(?:vue-)?tsc(?!\S)")
_LOCAL_PACKAGE = r"""(["']?\.(?:/[\w/-]*)?(?:\[[^\]]*\])?["']?)(?!\S)"""
_RERUNNABLE = (
    # The set-up runs again when a manifest changes, and then the lock file has to follow.
    (r"uv\b.* sync", r"\s--(?:locked|frozen|exact|inexact|no-editable)(?!\S)", ""),
    (r"npm\b", r"\s(?:ci|clean-install)(?!\S)", " install"),
    (r"bun\b", r"\sci(?!\S)", " install"),
    (r"(?:pnpm|yarn|bun)\b", r"\s--(?:(?:no-)?frozen-lockfile|immutable\S*|check-cache)\S*", ""),
    (_PNPM_INSTALL, r"\Z", " --no-frozen-lockfile --config.confirmModulesPurge=false"),
    (r"yarn\b", r"\A", "YARN_ENABLE_IMMUTABLE_INSTALLS=false "),
    # All jobs share one environment, so none may remove what another has installed.
    (r"uv\b.* sync(?<!pip sync)", r"\Z", " --inexact"),
    (r"uv venv", r"\Z", " --allow-existing"),
    (r"poetry\b", r"\s--sync(?!\S)", ""),
    (r"poetry\b", r"\ssync(?!\S)", " install"),
    (_PIP, r"\s--(?:system|user|break-system-packages)(?!\S)", ""),
    # A copy of the project would go on answering for the code that has changed since.
    (rf"{_PIP} install", rf"(?<!\s-[efrct])(?<!--editable)\s+(?<!-e\s){_LOCAL_PACKAGE}", r" -e \1"),
    (r"python[\d.]* setup\.py", r".*", "pip install -e ."),
    (r"flit install(?!.* (?:-s|--symlink))", r"\Z", " --symlink"),
    (r"pipx install", r".*pipx install", "uv tool install"),
    (r"", r"\Asudo\s+", ""),
    (r"mkdir (?!-p)", r"mkdir", "mkdir -p"),
)
_TOX = r"tox(?!.*--notest)(?!\S)"
_OFFLINE = (
    (_TOX, r"\btox(\s+(?:run|r)\b)?(?!\S)", r"\g<0> --develop --skip-pkg-install"),
    (r"nox(?!\S)", r"\bnox(?!\S)", "nox -R"),
)

LIBRARIES = {
    "libpq-dev": "libpq",
    "libmysqlclient-dev": "mariadb-connector-c",
    "default-libmysqlclient-dev": "mariadb-connector-c",
    "libmariadb-dev": "mariadb-connector-c",
    "libldap2-dev": "openldap",
    "libsasl2-dev": "cyrus-sasl",
    "libmagic1": "libmagic",
    **{name: name for name in ("gettext", "graphviz", "jq", "pandoc", "ripgrep", "shellcheck")},
}
"""Debian's packages, by their names on conda-forge. Any other is expected on the machine."""
BUILT_AGAINST = {"mysqlclient": "mariadb-connector-c", "psycopg2": "libpq"}
"""Python's packages that have no wheel, and build against a library that runners have."""


@lru_cache(maxsize=1024)
def kind_of(call: Call) -> Kind:
    lines = (call.line, call.launched)
    found = (kind for kind, pattern in _PATTERNS.items() if any(map(pattern.match, lines)))
    kind = next(found, Kind.OTHER)
    return Kind.FORGE if kind is Kind.INSTALL and _drops_the_answer(call) else kind


def _drops_the_answer(call: Call) -> bool:
    """Tell whether it requests a URL only for the effect, as a ping or a hook does."""
    line = call.launched
    if not (output := _OUTPUTS.get(line.partition(" ")[0])):
        return False
    if re.search(r" --(?:spider|delete-after)\b", line):
        return True
    files = set(output.findall(line)) or {"its own" if _NAMES_THE_FILE.match(line) else "-"}
    printed = set() if call.captured else {"-", "/dev/stdout"}
    return files <= {"/dev/null", *printed}


def by_target(call: Call) -> list[Call]:
    """Split such as `make install test` into a call for each target."""
    if not (found := _TARGETS.fullmatch(call.launched)):
        return [call]
    targets = (word for word in found[2].split() if "=" not in word)
    return [replace(call, words=(*found[1].split(), target)) for target in targets]


def builds(call: Call) -> bool:
    """Tell whether it compiles the project, which a change can make fail."""
    return bool(_BUILDS.match(call.launched))


def for_setup(call: Call) -> str:
    """Rewrite a call so that it can run again, beside the other jobs' installs."""
    if kind_of(call) is Kind.SYSTEM:
        return "true"
    text = re.sub(r"\s*\\\n\s*", " ", call.text) if kind_of(call) is Kind.INSTALL else call.text
    for program, old, new in _RERUNNABLE if kind_of(call) in (Kind.INSTALL, Kind.FILES) else ():
        if re.match(program, call.line):
            text = re.sub(old, new, text)
    return text


def for_check(call: Call) -> str:
    """Rewrite a call so that it uses what `implied_installs` has installed."""
    if kind_of(call) is Kind.SYSTEM:
        return "true"
    text = re.sub(r"^pipx run\b", "uvx", call.text)
    for program, old, new in _OFFLINE:
        if re.match(program, call.launched):
            text = re.sub(old, new, text, count=1)
    return re.sub(r"^uvx\b", "uvx --offline", text)


def recipe_calls(call: Call, makefile: str) -> Iterator[Call]:
    """Yield what the targets of a call of `make` start themselves."""
    for target in call.words[1:] if call.words[0] == "make" else ():
        found = re.search(rf"^{re.escape(target)}:.*\n((?:\t.*\n?)*)", makefile, re.MULTILINE)
        for line in found[1].splitlines() if found else ():
            yield from () if "$" in line else whole(line.lstrip("\t@-")).calls


def implied_installs(call: Call) -> Iterator[str]:
    """Yield the installs that a check would make by itself, if it had a network."""
    launcher = call.line.removesuffix(call.launched)
    if launcher.startswith("uv run") and "--no-project" not in launcher:
        chosen = r" --(?:(?:group|extra|package|project|directory)[ =]\S+|all-\w+|dev)"
        if "--no-sync" not in launcher:
            options = shlex.join("".join(re.findall(chosen, launcher)).split())
            yield f"uv sync {options}".strip() + " --inexact"
    elif launcher.startswith(("uvx ", "uv tool run ", "pipx run ")):
        beside = " ".join(re.findall(r"--(?:with|python) \S+", launcher)).split()
        package = re.findall(r"--from (\S+)", launcher) or call.launched.split()[:1]
        yield shlex.join(["uv", "tool", "install", *beside, *package])
    text = re.sub(r"^pipx run\b", "uvx", call.text).partition(" -- ")[0]
    if re.match(_TOX, call.launched):
        yield f"{text} --develop --notest"
    elif re.match(r"nox(?!\S)", call.launched):
        yield f"{text} --install-only"
    elif re.match(r"go (?:build|test|vet|run|generate)", call.line):
        yield "go mod download"
    elif re.match(r"cargo (?:\+\S+ )?(?:build|test|check|clippy|doc|run)", call.line):
        yield "cargo fetch"
    elif re.match(r"(?:mvn|\./mvnw) ", call.line):
        yield f"{shlex.quote(call.words[0])} -B -q dependency:go-offline"
