"""An `edit` node: one reply of the model creates or changes files."""

import re

from prefect_gitea.digest import digest
from prefect_gitea.editing.editor import Editor
from prefect_gitea.llm.profile import is_small
from prefect_gitea.nodes.entries import NodeEnded
from prefect_gitea.nodes.work import NodeWork
from prefect_gitea.plan.graph import EditNode
from prefect_gitea.safety.policy import Needs, Policy, Tier
from prefect_gitea.small_model.validations import narrowed

_FENCED = re.compile(r"^[^\s]*\n?^(`{3,}).*?^\1", re.MULTILINE | re.DOTALL)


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
    reply = work.model(work.subject).complete(editor.request(work.failures, work.repeats))
    work.tried = reply.text
    edit = editor.read(reply)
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
