"""Asking back on a thread, or failing with the question where nobody can be asked."""

from prefect_gitea.gitea.issues import comment_once
from prefect_gitea.markdown import inert
from prefect_gitea.planning.reply import Question
from prefect_gitea.result import Result
from prefect_gitea.run.context import Run
from prefect_gitea.run.entries import Asked
from prefect_gitea.safety.policy import Tier


def post_question(run: Run, question: Question) -> bool:
    """Put the question into the run's thread, once. Returns False if it cannot."""
    journal, number = run.journal, run.opened.issue or run.job.pull_request
    if not journal.unanswered():
        journal.append(Asked(text=question.text, read_until=run.listener.read_until))
    if not number or run.services.policy.permission("issue_create_comment", Tier.MODERATE) == "no":
        return False
    name = f"question:{journal.id}:{len(journal.all(Asked))}"
    asker = f"@{run.opened.asker}\n\n" if run.opened.asker else ""
    comment_once(run.gitea(), number, f"{asker}{inert(question.text, page=True)}", name)
    return True


def fail_with(run: Run, question: Question, posted: bool) -> Result:
    """End the flow. The journal stays open, so the work goes on once there is an answer."""
    how = (
        f"Answer it on #{run.opened.issue or run.job.pull_request}, and the same command goes on."
        if posted
        else "Answer it in the goal, or run the same command on a terminal."
    )
    return run.services.conclude(how, [f"The model asks: {question.text}"])
