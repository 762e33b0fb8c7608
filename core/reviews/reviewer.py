"""Asking the model what it finds in one part of a diff."""

import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache, cached_property
from pathlib import Path

from prefect_gitea.agent.calls import CallRecord
from prefect_gitea.agent.chat import Chat
from prefect_gitea.agent.journal import ReplyJournal
from prefect_gitea.agent.services import Services
from prefect_gitea.agent.tools.coding import BY_SHELL, shortened
from prefect_gitea.agent.tools.issues import IssueSearch
from prefect_gitea.agent.tools.reading import FolderRules, Reader
from prefect_gitea.agent.tools.toolbox import Toolbox, built_in, tools_of
from prefect_gitea.digest import digest
from prefect_gitea.llm.budget import clip_tokens, conventions_budget, prompt_budget
from prefect_gitea.llm.messages import Message, Request, ToolCall, estimate_tokens
from prefect_gitea.llm.prompts import render
from prefect_gitea.markdown import line
from prefect_gitea.reviews.changes import uses
from prefect_gitea.reviews.diff import Part
from prefect_gitea.reviews.findings import Assessment, Finding, NoReviewError, read_assessment
from prefect_gitea.reviews.small_model import review_diff
from prefect_gitea.reviews.subject import Subject
from prefect_gitea.reviews.trees import Tree, Trees
from prefect_gitea.safety.policy import SHELL, Tier
from prefect_gitea.workspace.codemap.conventions import FolderConventions, conventions
from prefect_gitea.workspace.sandbox.shell import Shell
from prefect_gitea.workspace.trackers import Untracked

TRIES = 3


def review_tools(tree: Tree, base: Path, stop: threading.Event) -> Toolbox:
    """Return the tools for a checkout of the change.

    A folder's rules are shown as `base` has them.
    """
    reading = tools_of(Reader(tree.root, stop, shell=tree.shell, rules=FolderRules(base)))
    return Toolbox("review", *reading, *(tools_of(_Runner(tree.shell)) if tree.shell else ()))


@dataclass(frozen=True)
class _Runner:
    shell: Shell

    @built_in(Tier.DANGEROUS)
    def bash(self, command: str) -> str:
        """Run a command in the checkout's root. No stdin; background jobs end with it."""
        outcome = self.shell.run(command)
        shown = shortened(self.shell.whole_output(outcome), outcome.log)
        return f"{shown}\n[exit status {outcome.exit_code}]".lstrip("\n")


@dataclass(frozen=True)
class Reviewer:
    services: Services
    journal: ReplyJournal
    subject: Subject
    trees: Trees | None
    """None for a small model, which sees only the diff."""

    @cached_property
    def _say_once(self) -> Callable[[str], None]:
        return cache(self.services.say)

    def room(self) -> int:
        """Return the tokens that a prompt has left for the diff."""
        tokens = prompt_budget(self.services.model())
        used = sum(estimate_tokens(message.content) for message in self._opening(()))
        return max(tokens - used - (tokens // 10 if self.trees else 0), tokens // 4)

    def read(self, part: Part) -> Assessment:
        opening, paths = self._opening(part), [file.path for file in part]
        try:
            if not self.trees:
                return review_diff(self.services.model(), opening, paths, read_assessment, TRIES)
            with self.trees.at(self.subject.pull.head) as tree:
                return self._investigate(
                    opening, review_tools(tree, self.trees.base, self.services.stop)
                )
        except NoReviewError as fault:
            raise NoReviewError(
                f"The model gave no valid review in {TRIES} tries. {fault}"
            ) from None

    def summarize(self, summaries: Sequence[str], findings: Sequence[Finding]) -> list[str]:
        """Merge the parts' summaries into one. They stay as they are if the model gives none."""
        if len(summaries) > 1 and self.trees:
            model = self.services.model()
            said = [*summaries, *(f"Finding at {each.place}: {each.body}" for each in findings)]
            notes = clip_tokens("\n\n".join(said), prompt_budget(model))
            asked = render("reviews/summary", title=self.subject.pull.title, notes=notes)
            reply = model.complete(Request([Message(role="user", content=asked)]))
            with suppress(NoReviewError):
                return [read_assessment(reply).summary]
        return list(summaries)

    def _investigate(self, opening: list[Message], tools: Toolbox) -> Assessment:
        services = self.services
        chat = Chat(services, self.journal, f"review/{digest(opening)}", Untracked())
        chat.send("opening", *opening)
        # The user was asked once, when the checkout was made.
        policy = replace(services.policy, allow=services.policy.allow | {SHELL})
        search = IssueSearch(services.gitea, self.subject.pull.repo, self.subject.pull.number)
        own = [*services.own_tools(acting=False), *tools_of(search)]
        offered = [*own, *(t for t in tools if SHELL not in tools or t.name not in BY_SHELL)]
        tools = Toolbox("", *own, tools)

        def shown(call: ToolCall, act: Callable[[], CallRecord]) -> CallRecord:
            services.say(line(f"→ {call.name} {next(iter(call.arguments.values()), '')}", 100))
            return act()

        for _ in range(TRIES):
            transcript = chat.run(
                services.model(), tools, policy=policy, run_call=shown, offered=lambda: offered
            )
            try:
                return read_assessment(transcript.replies[-1])
            except NoReviewError as error:
                fault = str(error)
            again = f"{fault} Reply with the review's JSON alone."
            chat.send(f"correction/{len(transcript.replies)}", again)
        raise NoReviewError(fault)

    def _opening(self, part: Part) -> list[Message]:
        subject, trees, pull = self.subject, self.trees, self.subject.pull
        share = prompt_budget(self.services.model()) // 10
        room = conventions_budget(self.services.model())
        here = {file.path: file for file in part}
        paths = here or [file.path for file in subject.files]
        others = [file.heading() for file in subject.files if here.get(file.path) != file]
        earlier = [
            f"{number}. {finding.path}: {finding.body}"
            for number, finding in enumerate(subject.earlier, 1)
            if trees or finding.path in paths
        ]
        if trees:
            rules = render(
                "reviews/rules",
                shell=not trees.objection,
                setup_failed=trees.setup_failed,
                timeout=f"{self.services.settings.timeout:g}",
                nits=subject.config.lowest_severity == "nit",
                earlier=bool(earlier),
            )
            agreed = conventions(
                trees.base, room, paths, say=self._say_once, skills=False, guide=True
            )
        else:
            rules = render("reviews/small_model_rules")
            agreed = (
                FolderConventions("AGENTS.md", subject.conventions)
                .within(room, self._say_once)
                .text
            )
        # Deleted files have no part, and their users are looked for with the first one.
        first = part and part[0].path == next(f.path for f in subject.files if f.rows)
        deleted = [file for file in subject.files if first and file.note == "deleted"]
        request = render(
            "reviews/review",
            conventions=agreed.strip(),
            instructions=clip_tokens("\n".join(subject.config.instructions_for(paths)), share),
            text=clip_tokens(pull.text, share),
            issues=clip_tokens(subject.issues, share),
            others=clip_tokens("\n".join(others), share // 2),
            earlier=clip_tokens("\n".join(earlier), share),
            uses=clip_tokens(uses(trees.git, pull, [*part, *deleted]), share) if trees else "",
            pull=pull if trees else None,
            since=subject.since,
            diff="\n\n".join(file.shown() for file in part),
        )
        return [Message(role="system", content=rules), Message(role="user", content=request)]
