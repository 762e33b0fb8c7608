import re
import sys
import tomllib
from contextlib import closing
from pathlib import Path

import pytest

from prefect_gitea import Extensions, Reply, Tier, Tool, ToolCall
from prefect_gitea.agent.entries import ToolCalled
from prefect_gitea.errors import UsageError
from prefect_gitea.runs.job import Job
from prefect_gitea.runs.plans import make_plan
from prefect_gitea.settings import Settings
from tests.support import tracker_mcp
from tests.support.context import opened, services_for
from tests.support.events import Listening
from tests.support.extension import install_extension
from tests.support.model import call
from tests.support.runs import checkout

pytestmark = pytest.mark.commands


@pytest.fixture
def work(tmp_path):
    return checkout(tmp_path / "work", {"a.txt": "a\n"})


@pytest.fixture
def install(tmp_path, monkeypatch):
    yield lambda value: monkeypatch.syspath_prepend(install_extension(tmp_path / "site", value))
    sys.modules.pop("acme_agent", None)


@pytest.mark.parametrize("holding", [{}, {"approval": True}, {"plan_only": True}])
def test_an_installed_tool_serves_the_investigation_unless_nothing_may_change_yet(
    install, model, work, holding
):
    install("acme_agent:extensions")
    model.script(call("order", part="bolt"), {"answer": "Done"})
    with opened(Job("Order", directory=work, **holding)) as run:
        make_plan(run)
    assert sys.modules["acme_agent"].seen == [("order", "failed" if holding else "ordered bolt")]
    assert ("order" in model.requests[0].tools) is not bool(holding)


@pytest.mark.parametrize("value", ["acme_agent:absent", "acme_agent:seen"])
def test_a_broken_extension_is_named(install, value):
    install(value)
    with pytest.raises(UsageError, match=f"The extension acme .{value}"):
        services_for()


def test_an_adapter_plans_and_a_call_that_was_cut_short_is_not_made_again(work):
    orders, stored = [], []

    class Adapter:
        name, context_tokens = "own", 32_000

        def complete(self, request):
            if (last := request.messages[-1]).role == "tool":
                return Reply(text=f'{{"answer": "{last.content}"}}')
            return Reply(tool_calls=(ToolCall(id="1", name="order", arguments={}),))

    def order() -> None:
        orders.append(1)
        raise KeyboardInterrupt

    with Extensions(tools=[Tool.of(order, tier=Tier.MODERATE)], model=Adapter()).active():
        with pytest.raises(KeyboardInterrupt), opened(work, stored) as run:
            make_plan(run)
        with opened(work, stored) as run:
            assert "may or may not have taken effect" in make_plan(run).text
    assert (orders, run.services.result().model) == ([1], "own")


def test_mcp_tools_pass_the_policy_redaction_and_journal_and_a_dead_server_is_named(
    model, work, home, monkeypatch
):
    monkeypatch.setenv("TRACKER_TOKEN", "tracker-key-123456")
    tiers = {"search": "safe", "crash.now": "moderate", "serch": "safe"}
    servers = [
        {"name": "t", "command": [sys.executable, tracker_mcp.__file__]}
        | {"pass-env": "TRACKER_TOKEN", "tiers": tiers},
        {"name": "gone", "command": "sh -c 'echo bad key $TRACKER_TOKEN >&2'"}
        | {"pass-env": ["TRACKER_TOKEN"]},
        {"name": "keyless", "command": "true", "pass-env": ["NO_SUCH_KEY"]},
    ]

    def respond(request):
        (crash,) = (name for name in request.tools if name.startswith("t__crash_now"))
        turns = [[call("t__search", query="212"), call("t__wipe")], call(crash), {"answer": "No"}]
        return turns[len(model.requests) - 1]

    model.respond, frontend = respond, Listening()
    with opened(work, frontend=frontend, mcp_server=servers) as run, closing(run.services):
        assert make_plan(run).text == "No"

    found, denied, crashed = (
        m["content"] for m in model.requests[2].messages if m["role"] == "tool"
    )
    assert re.fullmatch(rf"212: ask XREDACTED\w+; XREDACTED\w+ unset in {home}", found)
    assert "t__wipe (dangerous) is denied" in denied and "t__wipe" not in model.requests[0].tools
    assert "The MCP server t failed" in crashed
    assert sum(bool(called.record) for called in run.journal.all(ToolCalled)) == 3
    assert [text for text in frontend.said if text.startswith("The MCP")] == [
        "The MCP server t has no tool serch.",
        "The MCP server gone is down, so its tools are left out: bad key ********",
        "The MCP server keyless is down, so its tools are left out: NO_SUCH_KEY is not set.",
    ]


def test_the_servers_of_the_manual_load_and_reach_a_served_run():
    page = (Path(__file__).parents[4] / "docs/tools.md").read_text()
    table = tomllib.loads(re.search(r"```toml\n(.*?)```", page, re.S)[1])
    settings = Settings.load({"mcp_server": table["mcp-server"]})
    assert [s.variables for s in settings.mcp_server] == [("TRACKER_TOKEN",), ("DOCS_TOKEN",)]
    assert Settings.load(settings.model_dump(mode="json", exclude_unset=True)) == settings


@pytest.mark.parametrize(
    ("server", "fault"),
    [
        ({}, "either a command or a url"),
        ({"command": "x", "url": "https://a.example"}, "either a command or a url"),
        ({"url": "https://me:key@a.example"}, "url"),
        ({"command": "x", "token-env": "KEY"}, "token-env with a url"),
        ({"command": "x", "tier": "mild"}, "tier"),
    ],
)
def test_a_faulty_server_is_refused(server, fault):
    with pytest.raises(UsageError, match=fault):
        Settings.load({"mcp_server": {"name": "a", **server}})
