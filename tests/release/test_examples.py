"""The examples in the manual of release 89c0fd7 are still accepted. None of them is run here."""

import ast
import inspect
import re
import shlex
import tomllib
from functools import cache
from importlib.util import find_spec

import yaml

import prefect_gitea
from prefect_gitea.cli.arguments import COMMANDS, check_flags, parse
from prefect_gitea.deployments.definitions import FLOWS, configured_schedules
from prefect_gitea.runs.plan.parse import read_plan
from prefect_gitea.settings import DECLARED, Settings, flag
from prefect_gitea.workspace.config import RepositoryConfig
from tests.release.scene import RELEASE, ROOT, from_release
from tests.support.runs import checkout


@cache
def manual():
    """Every page but the one for contributors."""
    paths = from_release("ls-tree", "--name-only", RELEASE, "README.md", "docs/").decode().split()
    pages = (path for path in paths if path.endswith(".md") and path != "docs/architecture.md")
    return from_release("show", *(f"{RELEASE}:{path}" for path in pages)).decode()


def examples(*languages):
    blocks = re.findall(r"^```(\w*)\n(.*?)^```", manual(), re.DOTALL | re.MULTILINE)
    return [code for language, code in blocks if language in languages]


def commands(start):
    """The words after `start`, wherever an example has such a command."""
    text = "\n".join(examples("sh", "console", "yaml")).replace("\\\n", " ")
    found = re.findall(rf'(?:^|\$ |&& |agent/bin/){start}"? ([^&>\n]*)', text, re.MULTILINE)
    assert found
    return [shlex.split(each, comments=True) for each in found]


def test_each_command_takes_its_flags_without_a_warning():
    for words in commands("gitea-agent"):
        name, _, flags = parse(words)
        Settings.load(flags)
        assert check_flags(name, flags, pooled="pool" in flags) == [], words


def test_each_flag_in_a_table_still_exists():
    released = set(re.findall(r"^\| `--(?:no-)?([a-z-]+)", manual(), re.MULTILINE))
    flags = [*map(flag, DECLARED), *(each for option in DECLARED.values() for each in option.flags)]
    flags += [each for command in COMMANDS.values() for each in command.arguments]
    assert released and released <= {re.sub("^--(no-)?", "", each) for each in flags}


def test_each_module_can_be_run_and_each_deployment_takes_its_parameters():
    for module, *_ in commands("python -m"):
        assert find_spec(module), module
    flows = {flow.name: flow for flow in FLOWS}
    for deployment, *words in commands("prefect deployment run"):
        given = dict(word.split("=", 1) for word in words[1::2])
        assert flows[deployment.split("/")[0]].validate_parameters(given).keys() >= given.keys()


def test_each_import_exists_and_each_call_fits_its_signature():
    nodes = [node for code in examples("python") for node in ast.walk(ast.parse(code))]
    imports = (n for n in nodes if isinstance(n, ast.ImportFrom) and n.module == "prefect_gitea")
    public = {each.name: getattr(prefect_gitea, each.name) for n in imports for each in n.names}
    calls = [n for n in nodes if isinstance(n, ast.Call) and ast.unparse(n.func) in public]
    assert calls
    for call in calls:
        called = public[ast.unparse(call.func)]
        named = {each.arg: each.value for each in call.keywords if each.arg}
        if hasattr(called, "model_fields"):
            assert named.keys() <= called.model_fields.keys(), ast.unparse(call)
        else:
            inspect.signature(getattr(called, "fn", called)).bind(*call.args, **named)


def test_each_config_file_loads(tmp_path):
    for number, text in enumerate(examples("toml")):
        if text.startswith("# .gitea/agent.toml"):
            folder = checkout(tmp_path / str(number), {".gitea/agent.toml": text})
            config = RepositoryConfig.load(folder, notify=(warnings := []).append)
            assert (config.verify, warnings) == (tomllib.loads(text).get("verify"), [])
        elif not text.startswith("[project."):
            (file := tmp_path / f"{number}.toml").write_text(text)
            settings = Settings.load({"config_file": file})
            configured_schedules(settings.schedule)
            keys = {key.replace("-", "_") for key in tomllib.loads(text)}
            assert settings.model_fields_set >= keys


def test_each_plan_loads_and_the_action_takes_each_input(tmp_path):
    plans = [text for text in examples("yaml") if "\nnodes:" in text]
    for text in plans:
        (file := tmp_path / "plan.yaml").write_text(text)
        assert len(read_plan(file).nodes) == len(yaml.safe_load(text)["nodes"])
    documents = [yaml.safe_load(text) for text in examples("yaml") if "prefect-gitea@" in text]
    steps = (each if type(each) is list else each["jobs"]["fix"]["steps"] for each in documents)
    ours = [step for each in steps for step in each if "prefect-gitea@" in step.get("uses", "")]
    inputs = yaml.safe_load((ROOT / "action.yml").read_text())["inputs"]
    assert plans and ours and all(step["with"].keys() <= inputs.keys() for step in ours)
