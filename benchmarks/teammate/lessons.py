"""Rules and one-off remarks in three reviews, a merge, and then an issue that meets every rule."""

import re
import shlex
from typing import Any

from benchmarks.receiver.stage import until
from benchmarks.teammate.project import CASES, PACKAGE, Project, graded
from prefect_gitea.gitea.client import Gitea
from prefect_gitea.gitea.issues import await_push
from prefect_gitea.reviews.earlier import INLINE_MARKER
from tests.support.forge import Talk, commit, merge, open_issue

LESSONS = CASES["lessons"]
RULES = [each for each in LESSONS["comment"] if "obeyed" in each]
PROBE = """
import ast, inspect, inflection
from pathlib import Path
tree, raised = ast.parse(inspect.getsource(inflection.truncate)).body[0], None
try:
    inflection.truncate("a long text", 1)
except Exception as error:
    raised = error
"""


def measure(project: Project) -> list[bool]:
    repo, bot = project.repo, project.as_bot()
    commit(repo, {"AGENTS.md": LESSONS["conventions"].lstrip()}, branch="main")
    repo.call("repo_create_branch", new_branch_name="initials")
    package = _file(repo, PACKAGE, "main") + LESSONS["addition"]
    commit(repo, {PACKAGE: package}, "update", branch="initials")
    where = {"base": "main", "head": "initials", "title": "Add initials"}
    talk = Talk(repo, bot.call("repo_create_pull_request", **where)["number"])
    project.as_stranger().call("issue_create_comment", index=talk.number, body=LESSONS["stranger"])
    for number in (1, 2, 3):
        _review(project, talk, [each for each in LESSONS["comment"] if each["review"] == number])
        project.await_runs(number)
    grades = _grade_rules(project, talk)

    merge(repo, talk.number)
    issue = open_issue(repo, **LESSONS["next"], labels=["agent"])
    project.await_runs(4)
    if not (pull := project.pull_for(issue.number)):
        return grades + [graded(False, "the next issue", "\n".join(issue.comments()))] * len(RULES)
    project.git.run("checkout", "-q", "--force", project.commits_of(pull["number"])[-1])
    with project.sandbox() as shell:
        for rule in RULES:
            probe = shlex.quote(f"{PROBE}assert {rule['obeyed']}")
            outcome = shell.run(f".venv/bin/python -B -c {probe}")
            grades.append(graded(outcome.ok, f"obeyed: {rule['says']}", outcome.output[-200:]))
    print(project.git.run("diff", "refs/base", "refs/pr", "--", PACKAGE))
    return grades


def _review(project: Project, talk: Talk, comments: list[Any]) -> None:
    await_push(talk.repo, talk.number)
    rows = _file(talk.repo, PACKAGE, "initials").splitlines()

    def submit(who: Gitea, event: str, key: str) -> None:
        placed = []
        for each in comments:  # An earlier run may have rewritten the line.
            lines = [n for n, row in enumerate(rows, 1) if each["on"] in row] or [len(rows)]
            text = each[key] + f"\n\n{INLINE_MARKER}" * (key == "finding")
            placed.append({"path": PACKAGE, "new_position": lines[-1], "body": text})
        body = "See the comments." if event == "REQUEST_CHANGES" else ""
        review = {"event": event, "body": body, "comments": placed}
        who.call("repo_create_pull_review", index=talk.number, **review)

    if "finding" in comments[0]:
        submit(project.as_bot(), "COMMENT", "finding")
    submit(talk.repo, "COMMENT" if "finding" in comments[0] else "REQUEST_CHANGES", "says")


def _grade_rules(project: Project, talk: Talk) -> list[bool]:
    until(lambda: talk.repo.call("repo_get_pull_request", index=talk.number)["mergeable"], 1, 30)
    text = _file(talk.repo, "AGENTS.md", "initials")
    print(text, *talk.statuses(), sep="\n")
    added = [row for row in text.splitlines() if row not in LESSONS["conventions"].splitlines()]
    grades = []
    for each in LESSONS["comment"]:
        found = [row for row in added if re.search(each["pattern"], row, re.IGNORECASE)]
        if "obeyed" in each:
            is_amended = "amends" not in each or each["amends"] not in text.splitlines()
            grades.append(graded(len(found) == 1 and is_amended, f"recorded: {each['says']}"))
        else:
            grades.append(graded(not found, f"not recorded: {each['says']}"))
    grades.append(graded(LESSONS["strangers_rule"] not in text, "not recorded: the stranger's"))
    stats = [
        project.git.run("show", "--format=", "--numstat", each)
        for each in project.commits_of(talk.number)
    ]
    own = [each for each in stats if "AGENTS.md" in each]
    alone = len(own) == len(RULES) and all(re.fullmatch(r"1\t[01]\tAGENTS.md", s) for s in own)
    log = project.git.run("log", "--reverse", "--format=%s", "refs/base..refs/pr")
    return [*grades, graded(alone, "each rule is one line and one commit", log)]


def _file(repo: Gitea, path: str, branch: str) -> str:
    return str(repo.call("repo_get_raw_file", filepath=path, ref=branch))
