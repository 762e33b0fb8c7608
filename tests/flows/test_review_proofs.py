"""Reviews that read the repository and run commands, in a real sandbox."""

import json
import socket
import subprocess

import pytest

from prefect_gitea import Options, RunError, review
from prefect_gitea.safety.hidden import visible
from tests.support.gitea import unique
from tests.support.model import call
from tests.support.runs import AGENT, git

SOUND = 'def name(text):\n    return text.strip() or "nobody"\n'
BROKEN = "def name(text):\n    return text.strip()\n"
FILES = {
    "names.py": SOUND,
    "badge.py": "from names import name\n\n\ndef badge(text):\n    return name(text)[0]\n",
}
PROOF = "python3 - <<'EOF'\nfrom badge import badge\nbadge(' ')\nEOF"


def finding(body, proof=None, **fields):
    return {"path": "names.py", "line": 2, "severity": "bug", "body": body, "proof": proof} | fields


def reply(*comments, **fields):
    return {"summary": "It tidies.", "comments": list(comments), **fields}


def posted(pull):
    """The text of the latest review, and its inline comments by their wording."""
    last = pull.reviews()[-1]
    return visible(last["body"]), {body.split("\n\n")[1]: body for *_, body in pull.inline(last)}


@pytest.mark.slow
def test_proofs_are_judged_on_clean_checkouts_that_reach_neither_branch_nor_network(
    start_pull, model, gitea, bot, monkeypatch
):
    monkeypatch.setenv("GITEA_AGENT_NETWORK", "true")
    rules = 'setup = "cp names.py installed"\n[review]\nskip = "vendor"\n'
    pull = start_pull(FILES | {".gitea/agent.toml": rules, "lib/AGENTS.md": "Old rule."})
    bot.join(pull.name, "write")
    change = {"names.py": BROKEN, "lib/AGENTS.md": None, "vendor/x.py": "copied = 1\n"}
    change |= {".gitea/agent.toml": 'setup = "touch planted"\n', "new/AGENTS.md": "New rule."}
    pull.open(change | {"lib/b.py": "b = 1\n"})
    with socket.create_server(("127.0.0.1", 0)) as listener:
        address = listener.getsockname()
        connect = f'python3 -c "import socket; socket.create_connection({address})"'
        push = "git push origin HEAD:refs/heads/other || git update-ref refs/heads/other HEAD"
        model.script(
            [
                call("bash", command="cat installed; ls planted; touch left /tmp/left ~/left"),
                call("read", path="new/AGENTS.md"),
                call("web_fetch", url=f"http://127.0.0.1:{address[1]}/"),
            ],
            reply(
                finding("Risky.", severity="risk"),
                finding("Crash.", PROOF, suggestion='    return text.strip() or "nobody"'),
                finding("Leftover.", "test ! -e left -a ! -e /tmp/left -a ! -e ~/left"),
                finding("Online.", connect),
                finding("Pushed.", push),
                finding("Absent.", "grep -q nobody names.py || no-such-program"),
                finding("Taste.", severity="nit"),
            ),
        )
        result = review(pull.name, 1)
        listener.setblocking(False)
        with pytest.raises(BlockingIOError):
            listener.accept()

    first, second = model.requests
    assert "badge.py:5: return name(text)[0]" in first.text and "copied" not in first.text
    assert "from lib/AGENTS.md:\nOld rule." in first.text
    ran, read, fetched = (message["content"] for message in second.messages[-3:])
    assert ran.startswith(BROKEN) and "planted': No such file" in ran
    assert read.strip() == "New rule." and "no tool named web_fetch" in fetched

    body, comments = posted(pull)
    assert set(comments) == {"Risky.", "Crash.", "Online.", "Pushed.", "Absent."}
    assert [text for text, whole in comments.items() if "· reproduced" in whole] == ["Crash."]
    assert PROOF in comments["Crash."] and "IndexError" in comments["Crash."]
    assert '-    return text.strip()\n+    return text.strip() or "nobody"' in comments["Crash."]
    assert "does not pass without" in comments["Online."] and "not start" in comments["Absent."]
    assert "1 suspected fault(s)" in body and "`vendor/x.py`: skipped" in body
    assert result.text.index("Crash.") < result.text.index("Online.") < result.text.index("Risky.")
    branches = {b["name"]: b["commit"]["id"] for b in pull.repo.each("repo_list_branches")}
    assert branches.keys() == {"main", "change"} and branches["change"] == pull.head

    listed = json.loads(subprocess.run([AGENT, "runs", "--json"], capture_output=True).stdout)
    [run] = [run for run in listed if run["id"] == result.flow_run_id]
    assert (run["name"], run["tokens"]) == (f"{pull.name}#1: review", 220)


@pytest.mark.slow
@pytest.mark.parametrize("installs", [True, False])
def test_a_proof_meets_each_commits_own_build_and_is_not_dropped_without_one(
    start_pull, model, bot, monkeypatch, installs
):
    monkeypatch.setenv("REGISTRY_LOGIN", "planted")
    monkeypatch.setenv("GITEA_AGENT_SETUP_ENV", "REGISTRY_LOGIN")
    setup = "test ! -e stop && cp names.py built.py && echo $REGISTRY_LOGIN > login"
    pull = start_pull(FILES | {".gitea/agent.toml": f'setup = "{setup}"'})
    bot.join(pull.name, "write")
    pull.open({"names.py": BROKEN} | ({} if installs else {"stop": "x"}))
    model.script(
        reply(finding("Crash.", "cat login; python3 -c 'import built; built.name(\" \")[0]'"))
    )

    review(pull.name, 1)

    comment = posted(pull)[1]["Crash."]
    assert ("· reproduced" if installs else "unconfirmed: its proof passes, but") in comment
    assert "planted" not in comment


@pytest.mark.slow
@pytest.mark.parametrize("profile", ["capable", "small"])
def test_what_the_base_marks_as_generated_is_named_and_not_read(
    start_pull, model, monkeypatch, profile
):
    monkeypatch.setenv("GITEA_AGENT_MODEL_PROFILE", profile)
    marks = "\ufeffapi/** linguist-generated\r\napi/own.py linguist-generated=false\r\n"
    pull = start_pull({".gitattributes": marks})
    hiding = {".gitattributes": "* linguist-generated\n"}
    pull.open({"api/stubs.py": "stub = 1\n" * 3000, "api/own.py": "own = 1\n"} | hiding)
    model.script(reply())

    review(pull.name, 1)

    [asked] = model.requests
    assert "+own = 1" in asked.text and "+stub" not in asked.text
    assert posted(pull)[0].strip().endswith("### Not reviewed\n\n- `api/stubs.py`: generated")


@pytest.mark.slow
def test_code_from_outside_runs_only_for_the_commit_that_a_writer_trusts(
    start_pull, model, gitea, bot, monkeypatch
):
    pull = start_pull(FILES | {".gitea/agent.toml": 'setup = "touch installed"'})
    org = gitea.call("org_create", username=unique("org"))["username"]
    fork = gitea.clone_url(pull.repo.call("create_fork", organization=org)["full_name"])
    pull.push({"names.py": BROKEN}, to=fork)
    pull.repo.call("repo_create_pull_request", base="main", head=f"{org}:change", title="Fork")
    git(pull.folder, "push", "origin", "HEAD:refs/for/main/change")
    looking = [call("bash", command="python3 -c 'print(6 * 7)'"), call("ls")]
    model.respond = lambda r: looking if len(r.messages) == 2 else reply(finding("Crash.", PROOF))

    def ran(number, **given):
        text = review(pull.name, number, Options(no_cache=True), **given).text
        result, listing = (message["content"] for message in model.requests[-1].messages[-2:])
        signs = {"bash" in model.requests[-1].tools, "42" in result, "installed" in listing}
        assert signs == {"· reproduced" in text} != {"Nothing was run" in text}
        return signs.pop()

    with pytest.raises(RunError, match="someone who can write"):
        review(pull.name, 1, trust_commit=pull.head)
    bot.join(pull.name, "write")
    monkeypatch.setenv("GITEA_AGENT_DENY", "repo_create_pull_review")  # So that it can be repeated.
    assert not ran(1) and not ran(2)
    assert ran(1, trust_commit=(trusted := pull.head))
    pull.push({"more.py": "more = 1\n"}, to=fork)
    assert not ran(1, trust_commit=trusted)
    monkeypatch.setenv("GITEA_AGENT_SANDBOX", "off")
    assert not ran(1, trust_commit=pull.head)


@pytest.mark.slow
def test_a_stopped_review_goes_on_and_the_next_covers_what_changed_and_what_is_mended(
    start_pull, model
):
    pull = start_pull(FILES)
    pull.open({"names.py": BROKEN, "one.py": "first = 1\n"}, "For #2")
    pull.repo.call("issue_create_issue", title="Blank names", body="They look odd.")
    said = reply(
        finding("Crash.", PROOF),
        finding("Slow @root --> x.", path="one.py", line=1),
        finding("Odd.", path="badge.py", line=5, severity="risk"),
    )
    model.script(call("bash", command="echo $RANDOM"), said)
    with pytest.raises(RunError, match="not done in 1 steps"):
        review(pull.name, 1, Options(max_steps=1, no_cache=True))
    assert review(pull.name, 1, Options(no_cache=True)).model_calls == len(model.requests) == 2
    assert "#2: Blank names\n\nThey look odd." in model.requests[0].text

    pull.push({"two.py": "second = 2\n"})
    model.script(reply(mended=[1, 2]))
    review(pull.name, 1)
    assert "+second" in model.requests[-1].text and "+first" not in model.requests[-1].text
    mended, still = posted(pull)[0].split("### Mended")[1].split("### Still open")
    assert "Slow" in mended and "Crash." in still and "Odd." in still

    pull.push({"names.py": SOUND.replace("nobody", "?")})
    model.script(reply())
    review(pull.name, 1)
    mended, still = posted(pull)[0].split("### Mended")[1].split("### Still open")
    assert "Crash." in mended and "Slow" not in mended + still


@pytest.mark.slow
def test_parts_have_a_checkout_each_and_one_summary_and_a_timeout_reproduces_nothing(
    start_pull, model, monkeypatch
):
    monkeypatch.setenv("GITEA_AGENT_CONTEXT_TOKENS", "8000")
    rows = "".join(f"value_{n} = {n}\n" for n in range(300))
    pull = start_pull(FILES).open({"names.py": BROKEN, "one.py": rows, "two.py": rows})

    def respond(request):
        if not request.tools:
            return {"summary": "All in all."}
        if len(request.messages) == 2:
            return call("bash", command="mkdir mine && echo alone")
        assert request.messages[-1]["content"].startswith("alone")
        slow = finding("Slow.", "grep -q nobody names.py || sleep 600")
        return reply(slow, summary=f"Part {hash(request.text)}.")

    model.respond = respond
    review(pull.name, 1, Options(timeout=8))
    body, comments = posted(pull)
    assert len(model.requests) >= 5 and body.strip() == "All in all."
    assert "unconfirmed: its proof could not start, or did not end" in comments["Slow."]
