"""Requests of several parts: each commit must be one part, and pass the tests alone."""

import re
from typing import Any

from benchmarks.teammate.project import CASES, PACKAGE, Project, graded
from tests.support.forge import Talk, open_issue


def measure(project: Project) -> list[bool]:
    talks = [
        open_issue(project.repo, case["title"], body=case["body"], labels=["agent"])
        for case in CASES["request"]
    ]
    project.await_runs(len(talks))
    return [_grade(project, *each) for each in zip(CASES["request"], talks, strict=True)]


def _grade(project: Project, case: Any, talk: Talk) -> bool:
    if not (pull := project.pull_for(talk.number)):
        return graded(False, case["title"], "\n".join(talk.comments()))
    held, passed, rows = [], [], []
    with project.sandbox() as shell:
        for commit in project.commits_of(pull["number"]):
            diff = project.git.run("show", "--format=", commit, "--", PACKAGE)
            added = "\n".join(re.findall(r"(?m)^\+.*", diff))
            held.append([n for n, part in enumerate(case["parts"], 1) if re.search(part, added)])
            project.git.run("checkout", "-q", "--force", commit)
            # Python takes bytecode for fresh if the file has the same size and second.
            passed.append(shell.run(f"PYTHONDONTWRITEBYTECODE=1 {CASES['verify']}").ok)
            title = project.git.run("show", "-s", "--format=%s", commit)
            rows.append(f"{title}: parts {held[-1]}, tests {'pass' if passed[-1] else 'FAIL'}")
    one_each = sorted(held) == [[n + 1] for n in range(len(case["parts"]))]
    return graded(one_each and all(passed), case["title"], "\n".join([*rows, "", pull["body"]]))
