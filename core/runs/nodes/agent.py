"""An `agent` node: a bounded tool loop, for work that cannot be foreseen."""

import re
from collections.abc import Callable, Sequence
from typing import Any

from prefect_gitea.agent.calls import CallRecord
from prefect_gitea.agent.chat import Chat
from prefect_gitea.agent.entries import ToolCalled
from prefect_gitea.agent.loop import Transcript
from prefect_gitea.agent.tools.coding import BY_SHELL, coding_tools
from prefect_gitea.agent.tools.reading import FolderRules
from prefect_gitea.agent.tools.toolbox import Tool, Toolbox
from prefect_gitea.llm.budget import clip_tokens, conventions_budget, prompt_budget
from prefect_gitea.llm.messages import Model, ToolCall
from prefect_gitea.llm.prompts import render
from prefect_gitea.markdown import line
from prefect_gitea.runs.entries import NodeEnded
from prefect_gitea.runs.nodes.context import RunContext
from prefect_gitea.runs.nodes.installing import installing_first
from prefect_gitea.runs.nodes.protection import protected
from prefect_gitea.runs.nodes.work import NodeWork
from prefect_gitea.runs.plan.graph import AgentNode
from prefect_gitea.safety.policy import SHELL, Needs, Policy, Tier
from prefect_gitea.safety.web import Browser
from prefect_gitea.workspace.attempts import Attempt
from prefect_gitea.workspace.dependencies import names_dependencies
from prefect_gitea.workspace.trackers import AttemptTracker

WRITING = dict.fromkeys(("edit", "write", "delete"), Tier.MODERATE) | {SHELL: Tier.DANGEROUS}


def needs(node: AgentNode, policy: Policy) -> Needs:
    """Return the tools that write, of which any one will do."""
    return {n: tier for n, tier in WRITING.items() if policy.permission(n, tier) != "no"} or WRITING


def act(work: NodeWork, node: AgentNode) -> NodeEnded:
    run, model = work.run, work.run.services.model()

    def loop(attempt: Attempt) -> str:
        # What was written out of scope may be another node's, so that conversation is dropped.
        name = f"{work.label}/{len(work.failures)}/{'alone' * work.strayed}"
        tracker = AttemptTracker(run.workspace.attempts, attempt)
        chat = Chat(run.services, run.journal, name, tracker)
        chat.send("task", _task(work, node, model))
        chat.restore(run.journal.all(ToolCalled))
        return work_with_tools(run, chat, model, scope=node.files).text

    return work.change(node.files, loop, may_stray=True)


def work_with_tools(
    run: RunContext,
    chat: Chat,
    model: Model,
    *,
    writing: bool = True,
    acting: bool = True,
    scope: Sequence[str] | None = None,
    more: Sequence[Tool] = (),
    **options: Any,
) -> Transcript:
    """Run a chat with the workspace's tools until the model answers. Raises at the step limit.

    `writing` concerns the workspace, and `acting` what the user's own tools do outside it.
    """
    workspace, services = run.workspace, run.services
    with workspace.shell.session() as shell:
        tools = coding_tools(
            workspace.root,
            shell if writing else None,
            protected(run),
            scope=scope,
            browser=Browser(services.settings, workspace.shell.network, lambda: _written(run)),
            stop=services.stop,
            rules=FolderRules(workspace.root.resolve(), conventions_budget(model), services.say),
            seen_by=workspace.shell,
        )
        if scope is None or any(map(names_dependencies, scope)):  # Then it works alone.
            tools = installing_first(tools, workspace)
        for tool in (*run.listener.tools(), *more):
            tools.register(tool)
        tools = Toolbox("", *services.own_tools(acting), tools)
        sure_of_shell = writing and services.policy.permission(SHELL, Tier.DANGEROUS) == "yes"
        spared = BY_SHELL if sure_of_shell else ()

        def shown(call: ToolCall, act: Callable[[], CallRecord]) -> CallRecord:
            services.say(line(f"→ {call.name} {next(iter(call.arguments.values()), '')}", 100))
            if (record := act()).is_error:
                services.say(line(f"✗ {call.name}: {record.content}", 300))
            return record

        options.setdefault(
            "offered", lambda: (tool for tool in tools if tool.external or tool.name not in spared)
        )
        while True:
            transcript = chat.run(model, tools, run_call=shown, news=run.listener.news, **options)
            note = run.listener.run_job(transcript.text)
            if not note or chat.has_sent(note[0]):
                return transcript
            chat.send(*note)


def _written(run: RunContext) -> list[str]:
    """Return what people wrote to the run: its goal, without the model's own posts."""
    return re.split(r'(?s)<post [^>]*role="you".*?</post>', run.brief().goal)


def surroundings(run: RunContext) -> dict[str, object]:
    """Return what a model with the shell is told of where it works."""
    settings, workspace = run.services.settings, run.workspace
    return {
        "shell": run.services.policy.allows_shell,
        "timeout": f"{settings.timeout:g}",
        "network": settings.network is not False,
        "proxied": settings.network is None and workspace.shell.sandboxed,
        "installs": bool(workspace.config.setup),
        "services": workspace.shell.addresses,
        "scratch": workspace.shell.scratch.path,
        "protected": workspace.config.protected,
    }


def _task(work: NodeWork, node: AgentNode, model: Model) -> str:
    tokens = prompt_budget(model)
    return render(
        "runs/nodes/agent",
        place=surroundings(work.run),
        conventions=work.run.code_map.conventions(conventions_budget(model), node.files or ()),
        goal=clip_tokens(work.brief.goal, tokens // 5),
        summary=clip_tokens(work.brief.summary, tokens // 10),
        earlier=work.brief.earlier[:8],
        failures=[failure.within(tokens // 16) for failure in work.failures[-3:]],
        repeats=work.repeats,
        instruction=node.instruction,
        scope=node.files,
        validation=node.validation,
    )
