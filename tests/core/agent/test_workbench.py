import json
import re
import shutil
import threading

import pytest

from prefect_gitea.agent.tools.coding import coding_tools
from prefect_gitea.agent.workbench import Workbench
from prefect_gitea.errors import AgentError, DeniedError, EditError, GitError
from prefect_gitea.llm.messages import estimate_tokens
from prefect_gitea.settings import Settings
from prefect_gitea.workspace.git import Git
from prefect_gitea.workspace.paths import protecting
from prefect_gitea.workspace.shell import open_shell
from tests.support.events import notices

pytestmark = pytest.mark.commands

WORKFLOW = ".gitea/workflows/ci.yml"
FILES = {
    "app/[id]/naïve.py": b"\xef\xbb\xbfa = 1\r\nb = 2\r\n",
    "main.py": b"one\ntwo\nthree\n",
    ".gitignore": b"build/\n",
    "build/out.py": b"two\n",
    WORKFLOW: b"on: push\n",
}


@pytest.fixture
def root(tmp_path):
    root = tmp_path / "checkout"
    for name, data in FILES.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(data)
    Git(root).run("init", "-q")
    Git(root).run("add", "-A")
    Git(root).run("-c", "user.name=A", "-c", "user.email=a@example.com", "commit", "-qm", "Start")
    (tmp_path / "outside.txt").write_text("planted")
    return root


def bench_at(root, notify=print, **flags):
    return Workbench(
        root, Settings.load({"sandbox": "off", **flags}), threading.Event(), notices(notify)
    )


@pytest.fixture
def use(root):
    with bench_at(root) as bench:

        def use(name, **arguments):
            result = bench.tools[name].run(arguments)
            return result if isinstance(result, str) else result.text + result.rules

        yield use


def test_without_a_shell_the_tools_only_read(root):
    names = {tool.name: tool.tier for tool in coding_tools(root)}
    assert names == dict.fromkeys(["read", "glob", "grep", "ls", "diff", "log"], "safe")


def test_a_protection_can_be_lifted_for_a_conversation(root):
    with bench_at(root, unprotect=[WORKFLOW]) as bench:
        bench.tools["edit"].run({"path": WORKFLOW, "old": "push", "new": "release"})
    assert (root / WORKFLOW).read_text() == "on: release\n"


def test_a_long_file_is_read_in_parts(use):
    assert use("read", path="main.py", limit=1) == "one\n[Lines 1-1 of 3. Go on with offset=2.]"
    assert use("read", path="main.py", offset=2) == "two\nthree\n[Lines 2-3 of 3.]"
    use("bash", command="seq 1000 > long")
    assert use("read", path="long").endswith("\n200\n[Lines 1-200 of 1000. Go on with offset=201.]")


def test_a_search_can_show_context_and_says_how_much_it_left_out(use):
    assert use("grep", pattern="two", context=1) == "main.py\n1-one\n2:two\n3-three"
    use("bash", command="seq 1000 > long")
    assert use("grep", pattern=".", path="long").endswith("[900 more lines. Narrow the search.]")


@pytest.mark.parametrize("sandbox", ["off", "auto"])
def test_the_file_tools_reach_a_long_output_and_the_scratch_folder(root, home, sandbox):
    settings = Settings.load({"sandbox": sandbox})
    with open_shell(root, home / "state", settings, threading.Event(), print) as shell:
        tools, script = coding_tools(root, shell, scope=[]), f"{shell.scratch.path}/try.sh"
        tools["write"].run({"path": script, "content": "seq 5\n"})
        tools["edit"].run({"path": script, "old": "5", "new": "50000"})
        shown = tools["bash"].run({"command": f"sh {script}"}).text
        assert len(shown) < 8200 and shown.endswith("\n50000\n[exit status 0]")
        first, log = re.search(r"Lines (\d+)-.* in (.*)\]", shown).groups()
        assert tools["read"].run({"path": log, "offset": int(first)}).text.startswith(f"{first}\n")
        assert tools["read"].run({"path": str(root / "main.py")}).text == "one\ntwo\nthree\n"
        shell.run(f"ln -s {root.parent} {shell.scratch.path}/up")
        with pytest.raises(EditError, match="Cannot read"):
            tools["read"].run({"path": f"{shell.scratch.path}/up/outside.txt"})
        with pytest.raises(EditError, match="directly in"):
            tools["write"].run({"path": f"{shell.scratch.path}/up/outside.txt", "content": ""})


@pytest.mark.parametrize(
    ("tool", "arguments"),
    [
        ("read", {"path": "app/[id]/naïve.py"}),
        ("bash", {"command": "cd app && ls"}),
        ("bash", {"command": "cat app/*/*.py"}),
    ],
)
def test_a_folders_rules_are_shown_once_when_the_work_reaches_it(root, use, tool, arguments):
    (root / "AGENTS.md").write_text("Be kind.")
    (root / "app/AGENTS.md").write_text("Use tabs.")
    assert use("read", path="main.py") == "one\ntwo\nthree\n"
    assert use(tool, **arguments).endswith("below app/, from app/AGENTS.md]\nUse tabs.")
    assert "Use tabs." not in use(tool, **arguments)


def test_a_first_change_in_a_folder_is_made_and_shows_its_rules(root, use):
    (root / "app/AGENTS.md").write_text("Use tabs.")
    assert use("write", path="app/new/a.txt", content="a").endswith("Use tabs.")
    assert use("edit", path="app/new/a.txt", old="a", new="b") == "Edited app/new/a.txt."


def test_a_tool_that_cannot_work_is_not_offered_and_a_call_is_told_why(root):
    def offered(bench):
        return {definition["name"] for definition in bench.tools.definitions}

    with bench_at(root) as bench:
        everything = offered(bench)
        assert estimate_tokens(json.dumps(bench.tools.tools)) < 1200
    shutil.rmtree(root / ".git")
    settings = Settings.load({"sandbox": "off", "network": False})
    with Workbench(root, settings, threading.Event(), print) as bench:
        absent = {"diff", "log", "enter_worktree", "exit_worktree", "web_fetch"}
        assert everything - offered(bench) == absent
        for name in ("diff", "log", "enter_worktree"):
            with pytest.raises(GitError, match="git repository"):
                bench.tools[name].run({})
        with pytest.raises(DeniedError, match="network is off"):
            bench.tools["web_fetch"].run({"url": ""})


@pytest.mark.parametrize("repository", [True, False])
def test_searches_leave_out_ignored_files_and_links_to_the_outside(root, use, repository):
    if not repository:
        shutil.rmtree(root / ".git")
    (root / "link").symlink_to("../outside.txt")
    assert use("glob", pattern="*.py") == use("glob", pattern="{main,other}.{py,ts}") == "main.py"
    assert use("glob", pattern="app/*.py") == "Nothing found."
    assert use("glob", pattern="**/*.py") == "app/[id]/naïve.py\nmain.py"
    assert use("grep", pattern=r"^tw\w") == "main.py:2:two"
    assert use("grep", pattern="planted") == "Nothing found."
    assert use("ls", path="app") == "[id]/"


def test_diff_and_log_show_the_work_and_the_history(use):
    use("edit", path="main.py", old="two", new="2")
    use("write", path="new/file.txt", content="new\n")
    assert "-two\n+2" in use("diff") and use("diff").endswith("Untracked files:\nnew/file.txt")
    assert use("log", path="main.py").endswith("A: Start")


def test_an_edit_changes_only_its_lines(root, use):
    use("edit", path="app/[id]/naïve.py", old="b = 2", new="b = 3")
    assert (root / "app/[id]/naïve.py").read_bytes() == b"\xef\xbb\xbfa = 1\r\nb = 3\r\n"


@pytest.mark.parametrize(
    ("tool", "arguments", "message"),
    [
        ("read", {"path": "../outside.txt"}, "outside the workspace"),
        ("read", {"path": "link"}, "outside the workspace"),
        ("read", {"path": "absent"}, "No file"),
        ("ls", {"path": ".."}, "outside the workspace"),
        ("grep", {"pattern": "x", "path": ".."}, "outside the workspace"),
        ("grep", {"pattern": "("}, r"\("),
        ("diff", {"ref": "--output=main.py"}, "not a revision"),
        ("diff", {"ref": "../outside.txt"}, "not a revision"),
        ("write", {"path": "link", "content": ""}, "outside the workspace"),
        ("write", {"path": ".git/hooks/pre-commit", "content": ""}, r"inside \.git"),
        ("write", {"path": "main.py", "content": "# ... rest of the file\n"}, "in place of code"),
        ("edit", {"path": WORKFLOW, "old": "push", "new": "x"}, "protected"),
        ("delete", {"path": WORKFLOW}, "protected"),
        ("delete", {"path": "app"}, "not a file"),
        ("exit_worktree", {}, "not in a worktree"),
    ],
)
def test_a_call_that_is_refused_says_why_and_changes_nothing(root, use, tool, arguments, message):
    (root / "link").symlink_to("../outside.txt")
    with pytest.raises(AgentError, match=message):
        use(tool, **arguments)
    assert Git(root).run("status", "--porcelain") == "?? link"
    assert (root / "link").read_text() == "planted"


def test_deleting_a_link_spares_its_target(root, use):
    (root / "link").symlink_to("main.py")
    use("delete", path="link")
    assert (root / "main.py").exists() and not (root / "link").is_symlink()


def test_the_file_tools_keep_to_a_steps_files(root, home):
    with open_shell(root, home / "state", Settings.load(), threading.Event(), print) as shell:
        write = coding_tools(root, shell, scope=["app/"])["write"].run
        write({"path": "app/new.py", "content": ""})
        with pytest.raises(DeniedError, match="may change app/, and not main"):
            write({"path": "app/../main.py", "content": ""})


def test_a_commands_failure_is_a_result(use):
    assert use("bash", command="cat main.py | wc -l >&2; exit 3").lstrip() == "3\n[exit status 3]"


@pytest.mark.parametrize(
    "command",
    [
        f"echo x >> {WORKFLOW}",
        "echo x > .gitea/workflows/new.yml",
        "rm -r .gitea",
        "rm -r .gitea/workflows; ln -s ../.. .gitea/workflows",
    ],
)
def test_a_commands_change_to_a_protected_file_is_undone(root, use, command):
    with pytest.raises(DeniedError, match=r"was undone.*\nsaid\n\[exit status 0"):
        use("bash", command=f"{command}; echo said")
    assert Git(root).run("status", "--porcelain") == ""
    assert not (root.parent / "ci.yml").exists()


def test_an_ignored_file_that_a_command_uncovers_is_not_taken_for_new(root):
    (root / ".gitignore").write_text("*.pem\n")
    (root / "server.pem").write_text("mine")
    with protecting(root, ["*.pem"]):
        (root / ".gitignore").write_text("")
    assert (root / "server.pem").read_text() == "mine"


@pytest.mark.parametrize("keep", [True, False])
def test_work_in_a_worktree_starts_from_the_users_files_and_is_kept_or_dropped(root, use, keep):
    (root / "main.py").write_text("mine\n")
    use("enter_worktree")
    use("bash", command=r"echo more >> main.py; printf '\0\1' > data.bin")
    assert (root / "main.py").read_text() == "mine\n"
    use("exit_worktree", keep=keep)
    assert use("read", path="main.py") == ("mine\nmore\n" if keep else "mine\n")
    assert Git(root).run("status", "--porcelain") == " M main.py" + "\n?? data.bin" * keep
    assert len(Git(root).run("worktree", "list").splitlines()) == 1


def test_a_worktree_whose_changes_clash_or_are_never_brought_back_is_not_lost(root):
    said = []
    with bench_at(root, said.append) as bench:
        bench.enter_worktree()
        (bench.root / "main.py").write_text("the model's\n")
        (root / "main.py").write_text("the user's\n")
        with pytest.raises(GitError, match=r"main\.py"):
            bench.exit_worktree()
    assert str(bench.root) in said[-1]
    assert (bench.root / "main.py").read_text() == "the model's\n"
    assert (root / "main.py").read_text() == "the user's\n"


def test_git_works_in_a_worktree_with_the_default_sandbox(root):
    with Workbench(root, Settings.load(), threading.Event(), print) as bench:
        bench.enter_worktree()
        output = bench.tools["bash"].run({"command": "touch new && git status --porcelain"})
    assert output.text == "?? new\n[exit status 0]"


def test_a_worktree_works_from_a_folder_inside_the_repository(root):
    with bench_at(root / "app") as bench:
        bench.enter_worktree()
        bench.tools["write"].run({"path": "new.py", "content": "new\n"})
        with pytest.raises(EditError):
            bench.tools["read"].run({"path": "main.py"})
        bench.exit_worktree()
    assert (root / "app/new.py").read_text() == "new\n"
