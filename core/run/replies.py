"""Putting the model's words into the thread that asked, each once."""

import re
from collections.abc import Collection, Mapping

from prefect_gitea.digest import digest
from prefect_gitea.gitea.issues import comment_once
from prefect_gitea.markdown import MARK, code, inert
from prefect_gitea.reviewing.pull import await_push
from prefect_gitea.run.context import Run
from prefect_gitea.run.entries import InlineComment
from prefect_gitea.safety.policy import Tier
from prefect_gitea.workspace.git import Git

REPLY = f"<!-- {MARK}:reply:1"
_HUNK = re.compile(r"^@@ -(\d+)(?:,(\d+))? \+(\d+)(?:,(\d+))? @@", re.MULTILINE)


def say_in_thread(run: Run, text: str, name: str = "answer") -> None:
    """Comment on the run's issue or pull request, if it has one."""
    number = run.opened.issue or run.job.pull_request
    if number and text.strip() and _permitted(run, "issue_create_comment"):
        comment_once(run.gitea(), number, inert(text, page=True), f"{name}:{run.journal.id}")


def reply_inline(run: Run, replies: Mapping[str, str], changed: Collection[str]) -> None:
    """Answer each review comment on its own line, which is how Gitea threads them."""
    number, gitea = run.job.pull_request, run.gitea
    if not (number and run.opened.inline and _permitted(run, "repo_create_pull_review")):
        return
    marker = f"<!-- {MARK}:replies:1 {digest(run.journal.id)} -->"
    me = run.services.gitea.call("user_get_current")["id"]
    for review in list(gitea().each("repo_list_pull_reviews", index=number)):
        if (review["user"] or {}).get("id") != me:
            continue
        if review["state"] == "PENDING":  # Gitea saves comment by comment, and we were cut off.
            saved = gitea().call("repo_get_pull_review_comments", index=number, id=review["id"])
            if all(REPLY in comment["body"] for comment in saved or ()):
                gitea().call("repo_delete_pull_review", index=number, id=review["id"])
        elif marker in review["body"]:
            return
    await_push(gitea(), number)
    comments = []
    for comment in run.opened.inline:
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
    """The id of the comment that one of these replies is to."""
    return int(found[1]) if (found := re.search(rf"{REPLY} (\d+) -->", reply)) else None


def moved(line: int, diff: str) -> int:
    """Where a line is after a diff with no context. One that is gone is at what took its place."""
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
