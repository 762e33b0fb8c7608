import json
import os
import pty
import signal
import subprocess
import sys

import psutil
import pytest

from prefect_gitea import Plan
from prefect_gitea.cli.app import main
from prefect_gitea.cli.arguments import parse
from prefect_gitea.errors import UsageError
from prefect_gitea.settings import Settings
from tests.support.forge import eventually
from tests.support.model import Silence, call
from tests.support.runs import AGENT, BUGS, CHECK, checkout, command, fixing, git, plan


def agent(*words, **options):
    return subprocess.run([AGENT, *words], capture_output=True, text=True, input="", **options)


@pytest.fixture
def project(tmp_path):
    return checkout(tmp_path / "project", BUGS)


def test_options_work_before_and_after_the_command():
    name, args, flags = parse(["-c", "2", "--allow", "a,b", "run", "Go", "--allow", "c", "--ci"])
    settings = Settings.load(flags)
    assert (name, args.goal, settings.concurrency, settings.allow) == ("run", "Go", 2, tuple("abc"))
    assert parse(["--prompt", "Go", "--no-git-enable"])[::2] == (
        "run",
        {"prompt": "Go", "git_enable": False},
    )


def test_a_flag_beats_the_environment_which_beats_the_config_file(tmp_path, monkeypatch):
    config = tmp_path / "config.toml"
    config.write_bytes(b"\xef\xbb\xbfAttempts = 5\r\n\r\nreplans = 5\r\nmax-steps = 5\r\n")
    monkeypatch.setenv("GITEA_AGENT_ATTEMPTS", "6")
    monkeypatch.setenv("GITEA_AGENT_REPLANS", "6")
    settings = Settings.load({"config_file": config, "attempts": "7"})
    assert (settings.attempts, settings.replans, settings.max_steps) == (7, 6, 5)
    config.write_text("atempts = 5")
    with pytest.raises(UsageError, match="atempts"):
        Settings.load({"config_file": config})


@pytest.mark.parametrize(
    "words", [["--nonsense"], ["run", "-c", "0"], ["--config-file", "none"], ["--deny", "Bash"]]
)
def test_a_wrong_call_is_one_line_or_one_json_object(words, capsys):
    assert main(words) == 2
    assert capsys.readouterr().err.count("\n") == 1
    assert main(["--ci", *words]) == 1
    output = capsys.readouterr()
    assert (json.loads(output.out)["success"], output.err) == (False, "")


def test_a_mistyped_flag_does_not_print_the_token(capsys, monkeypatch):
    monkeypatch.setenv("GITEA_ACCESS_TOKEN", token := "0123456789abcdef")
    main(["--ci", "prompt", "Hi", "--gitea-tokn", token])
    assert "--gitea-tokn ********" in capsys.readouterr().out


def test_the_json_is_utf_8_in_an_ascii_locale(tmp_path):
    (tmp_path / "config.toml").write_text('"größe" = 1', encoding="utf-8")
    ascii_only = os.environ | {"LC_ALL": "C", "PYTHONUTF8": "0"}
    done = agent("--ci", "run", "--config-file", tmp_path / "config.toml", env=ascii_only)
    assert "größe" in json.loads(done.stdout)["errors"][0]


def test_help_and_the_blocks_stay_light():
    def imported(code):
        listing = f"import sys\ntry:\n    {code}\nfinally:\n    print(*sys.modules)"
        return set(subprocess.check_output([sys.executable, "-c", listing], text=True).split())

    assert "prefect" not in imported("from prefect_gitea.cli.app import main; main(['--help'])")
    modules = imported("import prefect.plugins; prefect.plugins.load_prefect_collections()")
    assert "prefect_gitea.blocks.llm" in modules
    assert not modules & {"openai", "git", "prefect_gitea.flows"}


def test_plan_prints_what_run_then_runs_in_ci(prefect, project, model, tmp_path):
    model.respond = fixing
    planned = agent("plan", "Fix it", "--verify", CHECK, cwd=project)
    assert Plan.model_validate_json(planned.stdout).verify == CHECK
    assert not git(project, "status", "--porcelain")
    (tmp_path / "plan.json").write_text(planned.stdout)

    done = agent("--ci", "run", "--plan", tmp_path / "plan.json", cwd=project)

    result = json.loads(done.stdout)
    assert (done.returncode, done.stderr, result["success"], result["branch"]) == (
        0,
        "",
        True,
        None,
    )
    assert [node["status"] for node in result["nodes"]] == ["completed"] * 2
    assert git(project, "status", "--porcelain") == "M add.py\n M neg.py"
    listed = json.loads(agent("runs", "--json").stdout)
    assert [(r["state"], r["tokens"]) for r in listed if r["id"] == result["flow_run_id"]] == [
        ("Completed", 220)
    ]


@pytest.mark.slow
def test_a_terminal_approves_the_plan_and_asks_for_the_next_goal(prefect, project, model):
    model.script(*({"nodes": [command(name, f"touch {name}")]} for name in ("one", "two")))
    ours, theirs = pty.openpty()
    os.write(ours, b"y\nAnother\nn\n\n")
    shown = b""
    with subprocess.Popen(
        [AGENT, "--prompt", "First"], cwd=project, **dict.fromkeys(STREAMS, theirs)
    ):
        os.close(theirs)
        while chunk := read(ours):
            shown += chunk
    assert shown.count(b"Run this plan?") == 2 and b"Success rate" in shown
    assert (project / "one").exists() and not (project / "two").exists()
    assert shown.count(b"The plan was not approved") == 1
    overview = shown.decode().partition("1 of 2 goals succeeded")[2]
    assert "✓ First" in overview and "✗ Another" in overview and "200 input" in overview


STREAMS = ("stdin", "stdout", "stderr")


def read(terminal):
    try:
        return os.read(terminal, 4096)
    except OSError:
        return b""


@pytest.mark.slow
def test_the_temporary_server_has_a_password_and_ends_with_the_command(project, tmp_path):
    """The command finds the server among its ancestors' children, as a hostile one might."""
    probe = tmp_path / "probe.py"
    probe.write_text(
        "import httpx, psutil\n"
        "agent = next(p for p in psutil.Process().parents() if '--plan' in p.cmdline())\n"
        "server = next(p for p in agent.children() if 'uvicorn' in p.cmdline())\n"
        "port = server.cmdline()[server.cmdline().index('--port') + 1]\n"
        "print(httpx.post(f'http://127.0.0.1:{port}/api/flows/filter').status_code, server.pid)\n"
    )
    steps = plan(command("probe", f"{sys.executable} {probe} > seen"))
    (tmp_path / "plan.json").write_text(steps.to_json())
    done = agent("run", "--plan", tmp_path / "plan.json", "--sandbox", "off", cwd=project)
    status, pid = (project / "seen").read_text().split()
    assert (done.returncode, status) == (0, "401")
    with pytest.raises(ProcessLookupError):
        os.kill(int(pid), 0)


@pytest.mark.slow
def test_a_signal_to_the_whole_group_spares_the_temporary_server_until_the_end(project, model):
    """A terminal sends Ctrl-C so. Without its server the command would wait for minutes."""
    model.script(Silence())
    argv = [AGENT, "run", "Fix it", "-d", project]
    with subprocess.Popen(argv, stderr=subprocess.PIPE, text=True, start_new_session=True) as run:
        eventually(lambda: model.requests, 200)
        children = psutil.Process(run.pid).children(recursive=True)
        os.killpg(run.pid, signal.SIGTERM)
        said = run.communicate()[1]
    assert run.returncode == 130 and "Cannot reach" not in said
    assert not psutil.wait_procs(children, timeout=10)[1]


@pytest.mark.slow
def test_doctor_says_how_to_mend_each_fault(prefect, gitea_env, bot, model, monkeypatch):
    model.script(call("clock"), "Noon")
    monkeypatch.setenv("GITEA_ACCESS_TOKEN", bot.token)
    well = agent("doctor")
    warnings = well.stdout.count("CVE-2026-60004")
    assert (well.returncode, well.stdout.count("✓") + warnings) == (0, 5)

    monkeypatch.setenv("GITEA_ACCESS_TOKEN", gitea_env.add_user("reader", ["read:repository"]))
    monkeypatch.setenv("PREFECT_API_AUTH_STRING", "admin:wrong")
    ill = agent("doctor")
    assert (ill.returncode, ill.stdout.count("✗")) == (2, 3)
    assert "lacks read:user, write:repository, write:issue" in ill.stdout
