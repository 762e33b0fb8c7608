"""What every kind of node does in an attempt: act, validate, and keep the patch or roll it back."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from prefect_gitea.errors import DeniedError, EditError
from prefect_gitea.events import AttemptMade
from prefect_gitea.frontend import wording
from prefect_gitea.llm.budget import clip_tokens
from prefect_gitea.llm.messages import Reply, Request
from prefect_gitea.runs.entries import NodeEnded, RuleProposed
from prefect_gitea.runs.nodes.context import RunContext
from prefect_gitea.runs.nodes.protection import protected
from prefect_gitea.runs.plan.brief import Brief
from prefect_gitea.runs.plan.graph import Node, PatchNode, describe
from prefect_gitea.verify.failure import AttemptError, Failure
from prefect_gitea.workspace.attempts import Attempt
from prefect_gitea.workspace.dependencies import names_dependencies
from prefect_gitea.workspace.paths import is_protected
from prefect_gitea.workspace.snapshot import preview

KEPT_OUTPUT_TOKENS = 700


@dataclass(eq=False)
class NodeWork:
    """One node from attempt to attempt, each of which has the earlier failures in hand."""

    run: RunContext
    node: Node
    key: str
    redone: int
    """How often the node has ended before."""
    brief: Brief
    parents: dict[str, NodeEnded]
    failures: list[Failure] = field(default_factory=list)
    objections: set[str] = field(default_factory=set)
    """What the guards have told the model. They yield if it sends the same again."""
    answers: list[str] = field(default_factory=list)
    subject: str = ""
    """What the attempts start from, by which a failure is known again in a later plan."""
    tried: str = ""
    """The command or the diff of the current attempt."""
    looping: bool = False
    wants_more: bool = False
    """The model has asked to see what its prompt left out."""
    strayed: bool = False
    """Something was written out of scope while it ran beside other nodes."""
    _same_answer: bool = False

    def attempt(self, act: Callable[["NodeWork", Any], NodeEnded]) -> NodeEnded:
        """Run `act` once. A failure that another attempt might mend is an `AttemptError`."""
        self.subject, self.tried, self._same_answer = describe(self.node), "", False
        try:
            return act(self, self.node)
        except (EditError, DeniedError) as error:
            failure = Failure(str(error))
        except AttemptError as error:
            failure = error.failure
        self.failures.append(replace(failure, tried=self.tried))
        self.run.repeats.add(self.subject, failure, self._same_answer)
        raise AttemptError(failure)

    @property
    def label(self) -> str:
        """Names this node's work in the journal."""
        return f"{self.key}/{self.redone}"

    @property
    def repeats(self) -> int:
        return self.run.repeats.count(self.subject)

    def ask(self, request: Request, seen: str = "") -> Reply:
        """Ask the model once for this attempt. A resumed run gets the same reply."""
        label = f"{self.label}/{len(self.failures)}/{seen}/0"
        return self.run.journal.complete(self.run.services.model(), request, label)

    def note(self, answer: str) -> None:
        """Remember what is tried. A repeat gets another prompt; an older answer ends the node."""
        self.tried = answer
        if answer in self.answers and answer != self.answers[-1]:
            self.looping = True
            last = self.failures[-1]
            what = f"The repairs went round in a loop, and were stopped. {last.what}"
            raise AttemptError(replace(last, what=what))
        self._same_answer = not answer or answer in self.answers
        self.answers.append(answer)

    def change(
        self,
        scope: Sequence[str] | None,
        act: Callable[[Attempt], str],
        may_stray: bool,
        command: str | None = None,
    ) -> NodeEnded:
        """Let `act` change the workspace, validate that, and record it.

        It runs beside other nodes first, and again alone if they may have had a part in the result.
        """
        workspace = self.run.workspace
        if workspace.config.setup and any(map(names_dependencies, scope or ())):
            scope = None
        with workspace.attempts.open(scope) as attempt:
            output = act(attempt)
            workspace.attempts.collect(attempt)
            if attempt.patch:
                diff = preview(attempt.patch, workspace.snapshot)
                self.run.services.emit(AttemptMade(len(self.failures) + 1, diff))
            self.strayed |= may_stray and attempt.suspect
            if not (may_stray and attempt.suspect):
                if not (failure := self._validate(attempt)):
                    return self._keep(attempt, output, command)
                if not attempt.crowded:
                    raise AttemptError(failure)
        return self.change(None, act, may_stray, command)

    def _validate(self, attempt: Attempt) -> Failure | None:
        workspace = self.run.workspace
        if guarded := self._protected(attempt):
            return Failure(f"{guarded} is protected: the agent may not change it")
        if self._needs_setup([change.path for change in attempt.patch]):
            outcome = workspace.set_up_again()
            workspace.attempts.collect(attempt)
            # A detected set-up that failed before the change says nothing against it.
            if not (outcome.ok or workspace.setup_failure):
                return Failure.of("After the change to the dependencies, setup", outcome)
            if guarded := self._protected(attempt):
                return Failure(
                    f"The change to the dependencies makes `setup` rewrite {guarded}, which is "
                    f"protected. A person can allow that with "
                    f"{wording().setting('unprotect', guarded)}"
                )
        if not self.node.validation:
            return None
        attempt.clean = False
        outcome = workspace.test(self.node.validation)
        return None if outcome.ok else Failure.of("The validation", outcome)

    def _needs_setup(self, paths: Sequence[str]) -> bool:
        """Tell whether to install now. Of a series of commits, the last does so for all."""
        workspace, node = self.run.workspace, self.node
        if isinstance(node, PatchNode):
            patches = [n for n in self.run.journal.planned.plan.nodes if isinstance(n, PatchNode)]
            if (
                node.commit
                and not node.validation
                and any(node.id in n.depends_on for n in patches)
            ):
                return False
            paths = [*paths, *(path for n in patches if n.commit for path in n.files or ())]
        return workspace.needs_setup(paths) and not workspace.is_installed

    def _protected(self, attempt: Attempt) -> str | None:
        run, node = self.run, self.node
        proposed = (each.diff for each in run.journal.all(RuleProposed))
        if not attempt.patch or (isinstance(node, PatchNode) and node.diff in proposed):
            return None
        globs = protected(run, (change.path for change in attempt.patch))
        return next((c.path for c in attempt.patch if is_protected(c.path, globs)), None)

    def _keep(self, attempt: Attempt, output: str, command: str | None) -> NodeEnded:
        workspace, journal = self.run.workspace, self.run.journal
        ended = NodeEnded(
            key=self.key,
            id=self.node.id,
            completed=True,
            attempts=len(self.failures) + 1,
            output=clip_tokens(output, KEPT_OUTPUT_TOKENS),
            command=command,
            patch=attempt.patch,
            mixed=tuple(c.path for c in attempt.patch if c.path in workspace.uncommitted),
            usage=journal.usage(f"{self.label}/"),
        )
        workspace.attempts.keep(attempt, lambda: journal.append(ended))
        return ended
