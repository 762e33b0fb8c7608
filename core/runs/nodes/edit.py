"""An `edit` node: one reply of the model creates or changes files."""

import difflib
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from prefect_gitea.agent.edits.guards import doubts, object_once
from prefect_gitea.agent.edits.reply import Block, ReplyReader, edited_files
from prefect_gitea.digest import digest
from prefect_gitea.errors import AgentError, DeniedError, EditError
from prefect_gitea.llm.budget import clip_tokens, conventions_budget, is_small, prompt_budget
from prefect_gitea.llm.messages import Message, Model, Reply, Request, estimate_tokens
from prefect_gitea.llm.prompts import render
from prefect_gitea.runs.entries import NodeEnded
from prefect_gitea.runs.nodes.work import NodeWork
from prefect_gitea.runs.plan.brief import Brief
from prefect_gitea.runs.plan.graph import EditNode
from prefect_gitea.runs.small_model.edits import SmallModelEdits
from prefect_gitea.runs.small_model.planning import narrowed
from prefect_gitea.safety.policy import Needs, Policy, Tier
from prefect_gitea.safety.screen import Screen
from prefect_gitea.verify.failure import Failure
from prefect_gitea.workspace.codemap.code_map import CodeMap, Excerpts
from prefect_gitea.workspace.codemap.failure import summarize_failure
from prefect_gitea.workspace.paths import covers, resolve, writable
from prefect_gitea.workspace.text import lines_of, read_text, write_text
from prefect_gitea.workspace.workspace import Workspace

LONG_FILE_TOKENS = 700
MOST_GUESSED = 5
TOKENS_A_FILE = 7_500
"""What a prompt may take for each file of the node, until the model asks for more."""
_MORE = "MORE"

_FENCED = re.compile(r"^[^\s]*\n?^(`{3,}).*?^\1", re.MULTILINE | re.DOTALL)


@dataclass(frozen=True)
class Edit:
    before: dict[str, str | None]
    after: dict[str, str]

    def diff(self) -> str:
        return "".join(
            line if line.endswith("\n") else f"{line}\n"
            for path, text in self.after.items()
            for line in difflib.unified_diff(
                lines_of(self.before[path] or ""), lines_of(text), path, path, n=1
            )
        )


class Editor:
    """One attempt of one edit node. It sees the files as they are when it is made.

    `objections` is shared by the node's attempts, so that a guard knows an edit that it refused.
    Raises AgentError, which no other attempt can mend, for a target that is not text.
    """

    def __init__(
        self,
        node: EditNode,
        brief: Brief,
        code_map: CodeMap,
        workspace: Workspace,
        screen: Screen,
        model: Model,
        objections: set[str],
    ) -> None:
        self._node = node
        self._brief = brief
        self._workspace = workspace
        self._code_map = code_map
        self._screen = screen
        self._root = workspace.root
        self._objections = objections
        self._tokens = prompt_budget(model)
        self._conventions_tokens = conventions_budget(model)
        self._small = SmallModelEdits(node, brief, code_map) if is_small(model) else None
        self._declared = [
            p for p in node.files or () if not p.endswith("/") and not self._is_dir(p)
        ]
        self.seen: dict[str, str | None] = {}
        guessed = self._guess_targets()
        readable = [path for path in guessed if code_map.text(path) is not None]
        self._targets = self._declared + (readable if readable or self._declared else guessed[:1])
        try:
            for path in self._targets:
                self._original(path)
        except EditError as error:
            raise AgentError(str(error)) from None
        self._in_part: set[str] = set()
        self._in_place = False

    def request(self, failures: Sequence[Failure], repeats: int, more: bool = False) -> Request:
        """Build the prompt. With `more`, it may take all of the model's budget."""
        tokens, brief, small = self._tokens, self._brief, self._small
        if not more:
            tokens = min(tokens, TOKENS_A_FILE * max(1, len(self._declared)))
        has_more = tokens < self._tokens and not small
        if small:  # It copies a wrong answer that it is shown.
            failures = [replace(failure, tried="") for failure in failures[-1:]]
        has_output = any(failure.output for failure in failures)
        told = {
            "goal": clip_tokens(brief.goal, tokens // 5),
            "summary": clip_tokens(brief.summary, tokens // 10),
            "instruction": clip_tokens(self._node.instruction, self._tokens // 5),
            "evidence": "" if has_output else summarize_failure(brief.evidence, tokens // 10),
            "earlier": [
                replace(e, output=clip_tokens(e.output, tokens // 40)) for e in brief.earlier
            ][:8],
            "failures": [failure.within(tokens // 16) for failure in failures[-3:]],
        }
        tokens = max(tokens - estimate_tokens(str(told)), tokens // 5)
        about = "\n".join([self._node.instruction, brief.goal, brief.evidence])
        targets = Excerpts(self._code_map, about, tokens * 4 // 5)
        for place, path in enumerate(sorted(self._targets, key=lambda p: len(self.seen[p] or ""))):
            targets.add([path], targets.tokens // (len(self._targets) - place))
        self._in_part = {*targets.left_out, *(f.path for f in targets.files if not f.whole)}
        references = Excerpts(self._code_map, about, min(tokens // 5 + targets.tokens, tokens // 3))
        references.add(self._references(tests=bool(failures) or not small), tokens // 6)
        long = any(estimate_tokens(file.text) > LONG_FILE_TOKENS for file in targets.files)
        self._in_place = long or bool(self._in_part) or not small
        word = _MORE if has_more and self._in_part else ""
        rules = render(
            "runs/nodes/edit_rules", in_place=self._in_place, capable=not small, more=word
        )
        asked = render(
            "runs/nodes/edit",
            **told,
            conventions=self._code_map.conventions(
                self._conventions_tokens, self._targets, skills=False
            ),
            references=references,
            targets=targets,
            failure=brief.failure,
            scope=self._node.files,
            repeats=repeats,
            closing=small.closing_lines(bool(failures), repeats) if small else None,
        )
        return Request([Message(role="system", content=rules), Message(role="user", content=asked)])

    def read(self, reply: Reply) -> Edit:
        """The reply's edit if all of it can be applied; otherwise an error for the model."""
        if reply.truncated:
            advice = "Use SEARCH/REPLACE blocks" if self._in_place else "Stop after the whole file"
            raise EditError(f"The reply was cut off at the token limit. {advice}.")
        if reply.text.strip("`*. \n") == _MORE:
            raise _WantsMoreError("The model asked for the parts that were left out.")
        edit, doubted, small = Edit({}, {}), {}, self._small
        for path, (after, whole) in self._files_in(reply.text).items():
            before = self._original(path)
            blind = whole and path in self._in_part
            if small and whole and not blind:
                after = small.completed(path, before or "", after)
            if after == before:
                continue
            real = self._writable(path)
            if (leftover := self._screen.leftover(after)) and leftover not in (before or ""):
                raise EditError(f"{path}: {leftover} cannot be restored. Leave its line alone.")
            removable = small.removable(path, before or "", after) if small else ()
            doubt = doubts(path, before, after, whole, removable)
            if blind:
                doubt = f"You have not seen all of {path}. Use SEARCH/REPLACE blocks.\n{doubt}"
            # A small model sends the same again whether it means it or not.
            if doubt and small and before and (blind or not small.asks_for_removal):
                raise EditError(doubt)
            doubted[real, after] = doubt
            edit.before[real], edit.after[real] = before, after
        object_once(doubted, self._objections)
        return edit

    def is_current(self, edit: Edit) -> bool:
        return all(self._code_map.text(path) == text for path, text in edit.before.items())

    def write(self, edit: Edit) -> None:
        for path, text in edit.after.items():
            write_text(writable(self._root, path, self._workspace.config.protected), text)

    def _files_in(self, reply: str) -> dict[str, tuple[str, bool]]:
        expected = self._declared or (self._targets if len(self._targets) == 1 else [])
        existing = set(self._code_map.paths())
        blocks = ReplyReader(reply, expected, existing, self._original).blocks()
        if self._small:
            changes = [block for block in blocks if block.form != "file"]
            unsent = [path for path in expected if all(block.path != path for block in blocks)]
            files = self._small.files_in([b for b in blocks if b.form == "file"], unsent)
            blocks = [*(Block(path, text) for path, text in files.items()), *changes]
        return edited_files(blocks, expected, existing, self._original)

    def _original(self, path: str) -> str | None:
        """The file as it was first seen, or None if there is none. Says why one is not text."""
        if path not in self.seen:
            self.seen[path] = None
            with suppress(DeniedError):
                if (file := resolve(self._root, path)).exists():
                    self.seen[path] = read_text(file)
        return self.seen[path]

    def _writable(self, path: str) -> str:
        file = writable(self._root, path, self._workspace.config.protected)
        real = file.relative_to(self._root).as_posix()
        if path not in self._declared and not covers(self._node.files, real):
            allowed = ", ".join(self._node.files or ["nothing"])
            raise EditError(f"This step may not write {path}; it may write {allowed}.")
        return real

    def _guess_targets(self) -> list[str]:
        """Where the node names folders or nothing, the files there that its words point to."""
        scope = self._node.files
        if scope is not None and len(self._declared) == len(scope):
            return []
        about, evidence = self._node.instruction, self._brief.evidence

        def in_scope(paths: list[str]) -> list[str]:
            return [p for p in paths if covers(scope, p) and p not in self._declared]

        return (
            in_scope(self._code_map.named(about))
            or in_scope(self._code_map.suspects(self._brief.goal, evidence))
            or in_scope(self._code_map.ranked(f"{about}\n{self._brief.goal}", evidence))
        )[:MOST_GUESSED]

    def _references(self, tests: bool) -> list[str]:
        changed = [path for step in self._brief.earlier for path in step.paths]
        failing = self._code_map.named_tests(self._brief.evidence) if tests else []
        own = [test for test in failing if set(self._code_map.imports(test)) & set(self._targets)]
        imported = [path for target in self._declared for path in self._code_map.imports(target)]
        wanted = [*changed, *self._code_map.named(self._node.instruction), *own, *imported]
        return [path for path in wanted if path not in self._targets][:20]

    def _is_dir(self, path: str) -> bool:
        return (self._root / path).is_dir()


class _WantsMoreError(EditError):
    """The model replied with `_MORE` in place of an edit."""


class _OutdatedError(Exception):
    """A file changed between the prompt and the edit, so the model is asked again."""


def needs(node: EditNode, policy: Policy) -> Needs:
    return {"edit": Tier.MODERATE}


def act(work: NodeWork, node: EditNode) -> NodeEnded:
    run, model = work.run, work.run.services.model()
    if is_small(model) and not work.failures:
        work.brief = narrowed(work.brief, node, run.workspace)
    editor = Editor(
        node, work.brief, run.code_map, run.workspace, run.services.screen, model, work.objections
    )
    work.subject = digest(editor.seen)
    request = editor.request(work.failures, work.repeats, work.wants_more)
    reply = work.ask(request, work.subject)
    work.tried = reply.text
    try:
        edit = editor.read(reply)
    except _WantsMoreError:
        work.wants_more = True
        raise
    work.note(edit.diff())

    def write() -> str:
        if not editor.is_current(edit):
            raise _OutdatedError
        editor.write(edit)
        # With no change, what the model said around its code is all that there is to show.
        return "" if edit.after else _FENCED.sub("", reply.text).strip()

    try:
        return work.change(tuple(edit.after), lambda _: write(), may_stray=False)
    except _OutdatedError:
        work.answers.pop()
        return act(work, node)
