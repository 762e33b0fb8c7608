"""`gitea-agent mcp`, as the SDK's client sees it."""

import json
import os

import anyio
import pytest
from mcp import Client, StdioServerParameters

from tests.support.runs import AGENT, BUGS, CHECK, fixing


def with_client(talk, *flags, **options):
    async def main():
        program = StdioServerParameters(command=AGENT, args=["mcp", *flags], env=dict(os.environ))
        async with Client(program, **options) as client:

            async def use(tool, /, progress=None, **arguments):
                result = await client.call_tool(tool, arguments, progress_callback=progress)
                return result.is_error, result.content[0].text

            await talk({tool.name: tool for tool in (await client.list_tools()).tools}, use)

    anyio.run(main)


@pytest.mark.slow
def test_it_finds_and_runs_actions_and_solves_with_progress(
    prefect, gitea_env, gitea, make_repo, model
):
    repo, model.respond, steps = make_repo(BUGS), fixing, []

    async def note(progress, total, message):
        steps.append(message)

    async def talk(tools, use):
        assert len(tools) <= 40 and "issue_create_milestone" not in tools
        hints = {
            n: (t.annotations.read_only_hint, t.annotations.destructive_hint)
            for n, t in tools.items()
        }
        assert hints["read_action"] == hints["issue_get_issue"] == (True, False)
        assert hints["call_action"] == hints["solve"] == hints["review"] == (False, False)

        _, found = await use("find_actions", query="create a milestone")
        name, first = json.loads(found)[0]["name"], {"repo": repo, "title": "v1"}
        assert (await use("read_action", name=name, arguments=first))[0]
        assert not (await use("call_action", name=name, arguments=first))[0]
        assert not (await use(name, repo=repo, title=f"v2 {gitea_env.token}"))[0]
        for denied in (
            await use("repo_delete", repo=repo),
            await use("call_action", name="repo_delete", arguments={"repo": repo}),
        ):
            assert denied[0] and "denied in permission mode ci" in denied[1]
        assert await use("solve", goal="Fix it") == (True, "solve needs a repo, as OWNER/NAME.")

        failed, text = await use("solve", note, goal="Fix it", repo=repo, verify=CHECK)
        assert not failed and json.loads(text)["verified"], text
        assert json.loads(text)["pull_request_url"].endswith(f"{repo}/pulls/1")
        model.script({"summary": "Sound.", "comments": []})
        failed, text = await use("review", repo=repo, pr=1)
        assert not failed and "Sound." in text

    with_client(talk)
    assert {"Planning", "add.py completed"} <= set(steps)
    assert sorted(m["title"] for m in gitea.repo(repo).milestones.list()) == ["v1", "v2 ********"]


def test_an_older_client_gets_only_reads_of_one_repository_in_plan_mode(gitea_env, make_repo):
    repo, other = make_repo({"a.txt": "Ask ada@corp.io\n"}), make_repo()

    async def talk(tools, use):
        assert all(tool.annotations.read_only_hint for tool in tools.values())
        assert "XREDACTED_EMAIL" in (await use("repo_get_raw_file", filepath="a.txt"))[1]
        assert "another repository" in (await use("repo_get", repo=other))[1]
        assert "denied" in (await use("solve", goal="Fix it"))[1]
        assert "Similar: repo_get" in (await use("repo_gte"))[1]

    with_client(talk, "--repo", repo, "--permission-mode", "plan", mode="legacy")
