"""Putting the model's answers and questions into the thread that asked, each once."""

import re
from collections.abc import Collection, Mapping

from prefect_gitea.digest import digest
from prefect_gitea.frontend import wording
from prefect_gitea.gitea.issues import await_push, comment_once
from prefect_gitea.gitea.status import event_of
from prefect_gitea.markdown import MARK, code, inert
from prefect_gitea.result import Result
from prefect_gitea.runs.context import Run
from prefect_gitea.runs.entries import InlineComment, QuestionAsked
from prefect_gitea.runs.planning.reply import Question
from prefect_gitea.safety.policy import Tier
from prefect_gitea.workspace.git import Git

REPLY = f"<!-- {MARK}:reply:1"
_HUNK = re.compile(r"^@@ -(\d+)(?:,(\d+))? \+(\d+)(?:,(\d+))? @@", re.MULTILINE)


def say_in_thread(run: Run, text: str, name: str = "answer") -> None:
    """Comment on the run's issue or pull request, if it has one."""
    number = run.opened.issue or run.job.pull_request
    is_new = text.strip() and text != run.listener.said
    if number and is_new and _permitted(run, "issue_create_comment"):
        comment_once(run.gitea(), number, inert(text, page=True), f"{name}:{run.journal.id}")


def reply_inline(run: Run, replies: Mapping[str, str], changed: Collection[str]) -> None:
    """Answer review comments on their own lines, which is how Gitea threads them.

    Those that made the request always get an answer, and other open ones if the model has one.
    """
    number, gitea, request = run.job.pull_request, run.gitea, run.job.request
    in_comment = event_of(request)
    due = [c for c in run.opened.inline if str(c.id) in replies or in_comment in (None, c.id)]
    if not (number and due and _permitted(run, "repo_create_pull_review")):
        return
    marker, thread = f"<!-- {MARK}:replies:1 {digest(run.journal.id)} -->", run.listener.thread()
    for review in (each for each in thread.all_reviews if each.author == thread.bot):
        if review.state == "PENDING":  # Gitea saves comment by comment, and we were cut off.
            if all(REPLY in comment.body for comment in review.comments):
                gitea().call("repo_delete_pull_review", index=number, id=review.id)
        elif marker in review.body:
            return
    await_push(gitea(), number)
    comments = []
    for comment in due:
        fact = f"{code(comment.path)} is {'' if comment.path in changed else 'not '}changed."
        text = inert(replies.get(str(comment.id), "")) or f"{fact} The model gave no reason."
        side = "new_position" if comment.line > 0 else "old_position"
        body = f"{text}\n\n{REPLY} {comment.id} -->"
        comments.append({"path": comment.path, side: _line_now(run, comment), "body": body})
    body = f"Replies to the review.\n\n{marker}"
    gitea().call(
        "repo_create_pull_review", index=number, event="COMMENT", body=body, comments=comments
    )


def answered(reply: str) -> int | None:
    """Return the id of the comment that one of these replies is to."""
    return int(found[1]) if (found := re.search(rf"{REPLY} (\d+) -->", reply)) else None


def moved(line: int, diff: str) -> int:
    """Follow a line through a diff with no context. A removed line maps to its replacement."""
    shift = 0
    for hunk in _HUNK.finditer(diff):
        old, removed, new, added = (int(number or 1) for number in hunk.groups())
        if line < old + (not removed):  # An empty range is named by the line before it.
            break
        if line < old + removed:
            return max(new + min(line - old, max(added - 1, 0)), 1)
        shift += added - removed
    return line + shift


def _line_now(run: Run, comment: InlineComment) -> int:
    git = Git(run.workspace.root)
    reviewed = comment.commit and git.commit_id(comment.commit)  # A force push may have taken it.
    if comment.line < 0 or not reviewed:
        return abs(comment.line)
    plain = ("--no-ext-diff", "--no-textconv", "--no-color", "-U0", "--inter-hunk-context=0")
    versions = (f"{commit}:{comment.path}" for commit in (reviewed, "HEAD"))
    return moved(comment.line, git.run("diff", *plain, *versions, "--", check=False))


def _permitted(run: Run, action: str) -> bool:
    return run.services.policy.permission(action, Tier.MODERATE) != "no"


def post_question(run: Run, question: Question) -> bool:
    """Put the question into the run's thread, once. Returns False if it cannot."""
    journal, number = run.journal, run.opened.issue or run.job.pull_request
    if not journal.unanswered():
        journal.append(QuestionAsked(text=question.text, read_until=run.listener.read_until))
    if not number or run.services.policy.permission("issue_create_comment", Tier.MODERATE) == "no":
        return False
    name = f"question:{journal.id}:{len(journal.all(QuestionAsked))}"
    asker = f"@{run.opened.asker}\n\n" if run.opened.asker else ""
    comment_once(run.gitea(), number, f"{asker}{inert(question.text, page=True)}", name)
    return True


def fail_with(run: Run, question: Question, posted: bool) -> Result:
    """End the flow. The journal stays open, so the work goes on once there is an answer."""
    if posted:
        number = run.opened.issue or run.job.pull_request
        how = f"Answer it on #{number}, and {wording().retry} goes on."
    elif wording().command_line:
        how = "Answer it in the goal, or run the same command on a terminal."
    else:
        how = "Answer it in a new goal."
    return run.services.conclude(how, [f"The model asks: {question.text}"])
