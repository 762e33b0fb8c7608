"""The investigation: the model reads, runs and edits until it has a plan or an answer.

What it changed is taken out of the workspace again, and becomes the plan's first nodes.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from prefect_gitea.agent.chat import Chat
from prefect_gitea.agent.entries import ToolCalled
from prefect_gitea.agent.loop import Transcript
from prefect_gitea.agent.tools.toolbox import Tool, tools_of
from prefect_gitea.errors import ArgumentError, DeniedError, EditError, PlanError, RejectedError
from prefect_gitea.llm.budget import clip_tokens, conventions_budget, is_small, prompt_budget
from prefect_gitea.llm.messages import Message, Model
from prefect_gitea.llm.prompts import render
from prefect_gitea.runs.nodes.agent import WRITING, surroundings, work_with_tools
from prefect_gitea.runs.nodes.context import RunContext
from prefect_gitea.runs.plan.brief import PlanRequest
from prefect_gitea.runs.plan.graph import EditNode, Node, Plan
from prefect_gitea.runs.planning.patches import Patches
from prefect_gitea.runs.planning.reply import Answer, Words, read_reply
from prefect_gitea.runs.small_model.planning import SmallPlanner, without_copied_title
from prefect_gitea.workspace.attempts import Attempt
from prefect_gitea.workspace.checkout import first_free
from prefect_gitea.workspace.codemap.failure import summarize_failure
from prefect_gitea.workspace.trackers import AttemptTracker

TRIES = 3
FAILURE_TOKENS = 1200
MOST_GUESSED = 8
ALLOW_WORK = "Let the agent edit files and run commands while it works this out?"


class NoPlanError(RejectedError):
    pass


class Planner:
    def __init__(
        self,
        run: RunContext,
        model: Model,
        request: PlanRequest,
        admit: Callable[[Plan | Words], None],
        tools: Sequence[Tool] = (),
    ) -> None:
        """`admit` raises for a reply that is well formed and still will not do."""
        self._run = run
        self._model = model
        self._request = request
        self._admit = admit
        self._tools = tools
        self._small = SmallPlanner(request, run.code_map) if is_small(model) else None
        policy = run.services.policy
        self._writing = not self._small and policy.permission("edit", WRITING["edit"]) != "no"

    def plan(self, name: str, round: str, pending: list[ToolCalled]) -> Plan | Words:
        """Go on with the conversation `name`, once the changes of `pending` calls are back."""
        run, attempts = self._run, self._run.workspace.attempts
        with attempts.open(None) as attempt:
            chat = Chat(run.services, run.journal, name, AttemptTracker(attempts, attempt))
            if not chat.has_sent(round):
                continued = bool(chat.transcript.messages)
                *rules, asking = self._asking(continued)
                chat.send(round, *rules, asking if continued else self._with_background(asking))
            chat.restore(pending)
            for _ in range(TRIES):
                try:
                    self._admit(reply := self._reply(chat, attempt))
                    return reply
                except (PlanError, ArgumentError, DeniedError, EditError) as error:
                    fault = str(error)
                correction = f"{fault} Reply with a corrected plan."
                chat.send(f"correction/{len(chat.transcript.replies)}", correction)
            attempts.collect(attempt)
            if attempt.patch or not (guess := self._guess()):
                raise NoPlanError(f"The model gave no valid plan in {TRIES} tries. {fault}")
        self._admit(guess)
        return guess

    def _asking(self, continued: bool) -> list[Message]:
        run, request, brief = self._run, self._request, self._request.brief
        tokens = prompt_budget(self._model)
        if self._small:
            return self._small.opening(tokens)
        facts = vars(request) | {
            "done": request.done(),
            "failure": brief.failure,
            "evidence": summarize_failure(brief.evidence, min(FAILURE_TOKENS, tokens // 8)),
        }
        if continued:
            return [Message(role="user", content=render("runs/planning/again", **facts))]
        place = surroundings(run)
        place["shell"] = place["shell"] and self._writing
        rules = render(
            "runs/planning/rules",
            writing=self._writing,
            place=place,
            given=request.given,
            actions=request.has_actions,
        )
        opening = render(
            "runs/planning/opening",
            **facts,
            conventions=run.code_map.conventions(conventions_budget(self._model)),
            goal=clip_tokens(brief.goal, tokens // 2),
        )
        return [Message(role="system", content=rules), Message(role="user", content=opening)]

    def _with_background(self, opening: Message) -> Message:
        """Prefix the opening with what the thread refers to. One message is never trimmed away."""
        found = self._run.listener.background(self._model)
        whole = {"content": f"{found.content}\n\n{opening.content}"}
        return found.model_copy(update=whole) if found.content else opening

    def _reply(self, chat: Chat, attempt: Attempt) -> Plan | Words:
        run, request, small = self._run, self._request, self._small
        narrow: dict[str, Any] = {"offered": tuple, "schema": small.schema()} if small else {}
        consent = dict.fromkeys(WRITING, lambda: run.consent(ALLOW_WORK))
        policy = replace(run.services.policy, confirm_once=consent)
        acting = not small and run.may_act_unplanned
        patches = Patches(run, attempt, request.finished)
        transcript = work_with_tools(
            run,
            chat,
            self._model,
            writing=self._writing,
            acting=acting,
            more=[*tools_of(patches), *self._tools] if self._writing else (),
            policy=policy,
            **narrow,
        )
        if transcript.truncated:
            raise PlanError("The reply was cut off at the token limit. Plan fewer nodes.")
        run.workspace.attempts.collect(attempt)
        reply = read_reply(
            transcript.text, request.finished, bool(attempt.patch), patches.commit_ids()
        )
        if not isinstance(reply, Plan):
            return reply
        if reply.answer and not (
            reply.nodes or reply.title or reply.summary or _meant(attempt, transcript)
        ):
            return Answer(reply.answer, reply.replies or {})
        reply = without_copied_title(reply) if small else reply
        nodes = list(reply.nodes[len(request.finished) :])
        if request.brief.failure and request.check:
            nodes = _passable(nodes, request.check)
            nodes = small.mended(nodes, request.check) if small else nodes
        if own := patches.nodes({node.id for node in reply.nodes}):
            after = ({"depends_on": (own[-1].id, *node.depends_on)} for node in nodes)
            nodes = [*own, *(n.model_copy(update=a) for n, a in zip(nodes, after, strict=True))]
        return reply.model_copy(update={"nodes": (*request.finished, *nodes)})

    def _guess(self) -> Plan | None:
        """Fall back on one edit of the files that the goal and the failure name."""
        request, brief = self._request, self._request.brief
        if not (files := self._run.code_map.suspects(brief.goal, brief.evidence)[:MOST_GUESSED]):
            return None
        name = first_free("fix", {node.id for node in request.finished}.__contains__)
        goal = "Reach the goal."
        node = EditNode(id=name, instruction=goal, files=tuple(files), validation=request.check)
        return Plan(nodes=(*request.finished, node))


def _meant(attempt: Attempt, transcript: Transcript) -> bool:
    """Tell whether the model set out to change files, and did not just leave new ones behind."""
    tools = ("write", "edit", "commit")
    wrote = any(call.tool_name in tools and not call.is_error for call in transcript.calls)
    return wrote or any(change.before for change in attempt.patch)


def _passable(nodes: list[Node], check: str) -> list[Node]:
    """Hold only the last node to the whole check, which needs the work of all."""
    awaited = {parent for node in nodes for parent in node.depends_on}
    last = [node.id for node in nodes if node.id not in awaited]
    return [
        node.model_copy(update={"validation": None})
        if node.validation == check and last != [node.id]
        else node
        for node in nodes
    ]
