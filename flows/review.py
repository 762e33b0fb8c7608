"""From a pull request to one review of its head commit."""

import re
from contextlib import ExitStack
from functools import partial

from filelock import FileLock

from prefect_gitea.agent.services import Services
from prefect_gitea.digest import digest
from prefect_gitea.errors import AgentError, UsageError
from prefect_gitea.gitea.thread import Thread
from prefect_gitea.llm.budget import is_small
from prefect_gitea.result import Result
from prefect_gitea.retry import with_retries
from prefect_gitea.reviews.diff import MOST_PARTS, in_parts, left_out
from prefect_gitea.reviews.earlier import (
    EarlierReviews,
    Review,
    abandoned,
    close_request,
    post_once,
    read_earlier,
)
from prefect_gitea.reviews.pull import Pull, read_pull
from prefect_gitea.reviews.reviewer import Reviewer
from prefect_gitea.reviews.subject import ReviewRequest, read_subject
from prefect_gitea.reviews.text import Conclusions, compose, worth_posting
from prefect_gitea.reviews.trees import Judged, is_mended, judge, open_trees
from prefect_gitea.runs.entries import RunFinished, RunOpened
from prefect_gitea.runs.job import Job
from prefect_gitea.runs.journal import Journal
from prefect_gitea.safety.policy import Tier
from prefect_gitea.settings import Options
from prefect_gitea.tasks.journal import name_flow_run, own_journal
from prefect_gitea.tasks.review import read_parts, run_proofs
from prefect_gitea.tasks.services import open_services
from prefect_gitea.tasks.states import agent_flow
from prefect_gitea.tasks.steps import Steps

ROUNDS = 3


@agent_flow("review")
def review(
    repo: str,
    pr: int,
    options: Options | None = None,
    credentials: str = "default",
    llm: str = "default",
    trust_commit: str | None = None,
) -> Result:
    """Review a pull request, with a summary and inline comments. A failure raises `RunError`.

    Args:
        repo: A Gitea repository, as OWNER/NAME.
        pr: The pull request's number.
        options: How the run behaves.
        credentials: The name of a Gitea credentials block.
        llm: The name of an LLM block.
        trust_commit: The full id of a fork's head, whose code may then run in the sandbox.
    """
    with open_services(options, credentials, llm) as services:
        request = _trusting(services, repo, trust_commit) if trust_commit else ReviewRequest()
        return review_pull_request(services, repo, pr, request)


def review_pull_request(services: Services, repo: str, pr: int, request: ReviewRequest) -> Result:
    with own_journal(services, digest("review", services.gitea.url, repo.lower(), pr)) as journal:
        opened = RunOpened(goal=f"Review #{pr}", title="review", repo=repo)
        name_flow_run(services, Job(pull_request=pr), opened)
        services.meter.spend(journal.usage())
        if not journal.last(RunOpened):
            journal.append(opened)
        services.draft.text = _review_latest_commit(services, journal, repo, pr, request)
        journal.append(RunFinished(result=services.result()))
        return services.conclude()


def _review_latest_commit(
    services: Services, journal: Journal, repo: str, pr: int, request: ReviewRequest
) -> str:
    steps = Steps(services)
    for _ in range(ROUNDS):
        pull, earlier = steps.run("read-pull-request", _read, services, repo, pr)
        services.draft.pull_request_url = services.gitea.web_url(repo, "pulls", pr)
        may_post = services.policy.permission("repo_create_pull_review", Tier.MODERATE) != "no"
        if pull.head in earlier.heads:
            if earlier.requested and may_post:
                close_request(services.gitea.repo(repo), pr)
            return f"Commit {pull.head[:10]} is already reviewed."
        with ExitStack() as stack:
            trees = None
            if not is_small(services.model()):
                opening = open_trees(services, pull, trusted=request.trusted_commit == pull.head)
                trees = steps.run("check-out", stack.enter_context, opening)
            subject = read_subject(services, pull, earlier, trees, request.nits)
            written = compose(pull, earlier, _conclude(Reviewer(services, journal, subject, trees)))
        if not may_post:
            return f"Not posted: the permissions forbid it.\n\n{written}"
        if steps.run("post-review", _post, services, pull, written):
            return str(written)
        services.say("A new commit arrived. Reviewing that one.")
    raise AgentError(f"#{pr} got a new commit during each of {ROUNDS} reviews. Try again later.")


def _conclude(reviewer: Reviewer) -> Conclusions:
    """Read the parts, run the proofs, and see which earlier findings are mended."""
    services, subject, trees = reviewer.services, reviewer.subject, reviewer.trees
    if trees and trees.objection:
        services.say(f"Nothing is run, because {trees.objection}.")
    parts = in_parts(subject.files, reviewer.room())
    replies = read_parts(services, reviewer, parts[:MOST_PARTS])
    unread = [(parts[n], "no valid reply from the model") for n, r in enumerate(replies) if not r]
    unread += [(part, "the diff is too large") for part in parts[MOST_PARTS:]]
    assessments = list(filter(None, replies))
    findings = worth_posting(subject.pull, assessments, subject.config)

    proved, retested = {}, {}
    if trees and not trees.objection:
        proved = run_proofs(services, findings, partial(judge, trees))
        retested = run_proofs(services, subject.earlier, partial(is_mended, trees))
    judged = [proved.get(finding, Judged(finding)) for finding in findings]
    claimed = {number for each in assessments for number in each.mended or ()}
    held = [each.finding for each in judged if each.verdict != "refuted"]
    return Conclusions(
        summaries=reviewer.summarize(list(dict.fromkeys(a.summary for a in assessments)), held),
        judged=judged,
        mended=[f for n, f in enumerate(subject.earlier, 1) if retested.get(f, n in claimed)],
        left_out=left_out(subject.files, unread),
        read_whole=bool(trees) and not unread,
        since=subject.since,
        objection=trees.objection if trees else "",
    )


def _trusting(services: Services, repo: str, commit: str) -> ReviewRequest:
    # The author of a fork can make a second commit that starts with the same few digits.
    if not re.fullmatch(r"[0-9a-f]{40}|[0-9a-f]{64}", commit := commit.strip().lower()):
        raise UsageError("--trust-commit takes a commit's full id.")
    if not services.gitea.repo(repo).call("repo_get")["permissions"]["push"]:
        raise UsageError(f"--trust-commit needs the token of someone who can write to {repo}.")
    return ReviewRequest(commit)


def _read(services: Services, name: str, pr: int) -> tuple[Pull, EarlierReviews]:
    services.step(f"Reading {name}#{pr}")
    pull = read_pull(repo := services.gitea.repo(name), pr)
    services.screen.check(pull.text, "the pull request's text")
    earlier = read_earlier(Thread(repo, pr, repo.call("user_get_current")["login"]))
    abandoned(pr, earlier)  # Refuse before the model is paid.
    return pull, earlier


def _post(services: Services, pull: Pull, review: Review) -> bool:
    services.step("Posting the review")
    repo = services.gitea.repo(pull.repo)
    with FileLock(services.settings.home / "review.lock"):
        return with_retries(lambda: post_once(repo, pull, review, services.screen.scrub))
