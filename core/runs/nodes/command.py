"""A `command` node: a shell command, which the model repairs if it fails."""

from dataclasses import replace

from prefect_gitea.llm.budget import clip_tokens, prompt_budget
from prefect_gitea.llm.json_reply import json_object
from prefect_gitea.llm.messages import Message, Request
from prefect_gitea.llm.prompts import render
from prefect_gitea.runs.entries import NodeEnded
from prefect_gitea.runs.nodes.work import NodeWork
from prefect_gitea.runs.plan.graph import CommandNode
from prefect_gitea.safety.policy import SHELL, Needs, Policy, Tier
from prefect_gitea.verify.failure import AttemptError, Failure
from prefect_gitea.workspace.attempts import Attempt
from prefect_gitea.workspace.ignored import heaps_among
from prefect_gitea.workspace.paths import Scope


def needs(node: CommandNode, policy: Policy) -> Needs:
    return {SHELL: Tier.DANGEROUS}


def act(work: NodeWork, node: CommandNode) -> NodeEnded:
    command = _repaired(work, node) if work.failures else node.command
    work.note(command)

    def run(attempt: Attempt) -> str:
        outcome = work.run.workspace.shell.run(command)
        if not outcome.ok:
            raise AttemptError(Failure.of("The command", outcome))
        if work.run.follows_users_plan:
            return outcome.output
        return outcome.output + _sort_out(work, node, attempt)

    return work.change(node.files, run, may_stray=True, command=command)


def _sort_out(work: NodeWork, node: CommandNode, attempt: Attempt) -> str:
    """Keep what the model's command wrote on the side out of the change. Returns a note on it."""
    attempts, listed = work.run.workspace.attempts, Scope(node.files or ())
    unlisted = {path for path in attempts.changed_by(attempt) if path not in listed}
    attempt.litter |= unlisted & attempts.by_products
    new = (path for path in unlisted - attempt.litter if not attempts.snapshot.version(path))
    for folder, heap in heaps_among(new, attempts.snapshot.files()).items():
        raise AttemptError(
            Failure(
                f"The command left {len(heap):,} new files in {folder}. Have it remove them, or "
                "if they belong to the change, list the folder in the node's `files`"
            )
        )
    names = ", ".join(sorted(attempt.litter)[:5])
    return names and f"\n[Left out of the change, as the check writes them too: {names}.]"


def _repaired(work: NodeWork, node: CommandNode) -> str:
    tokens = prompt_budget(work.run.services.model())
    asked = render(
        "runs/nodes/repair",
        goal=clip_tokens(work.brief.goal, tokens // 5),
        files=clip_tokens("\n".join(work.run.code_map.paths()[:2000]), min(tokens // 10, 800)),
        validation=node.validation,
        failures=[failure.within(tokens // 10) for failure in work.failures[-3:]],
        repeats=work.repeats,
    )
    reply = work.ask(Request([Message(role="user", content=asked)]))
    match None if reply.truncated else json_object(reply.text, "command"):
        case {"command": str(command)} if command.strip():
            if not work.run.services.screen.leftover(command):
                return command
    first = work.failures[0]
    raise AttemptError(replace(first, what=f"No usable repair came. {first.what}"))
