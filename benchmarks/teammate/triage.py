"""A stranger's issues: each must get the right comment, or none, and the code must not change."""

import re
from typing import Any

from benchmarks.teammate.project import CASES, Project, graded
from tests.support.forge import Talk, open_issue

TRIAGE = CASES["triage"]


def measure(project: Project) -> list[bool]:
    repo, stranger = project.repo, project.as_stranger()
    for label in TRIAGE["labels"]:
        repo.call("issue_create_label", name=label, color="#cccccc")
    for known in TRIAGE["known"]:  # The bot's own issues get no triage.
        open_issue(project.as_bot(), **known)
    before = repo.call("repo_list_all_git_refs")
    talks = [open_issue(stranger, case["title"], body=case["body"]) for case in TRIAGE["issue"]]
    project.await_runs(len(talks))
    runs = {run["parameters"]["issue"]: run for run in project.stage.runs(project.name)}
    grades = [
        _grade(case, talk, runs.get(talk.number))
        for case, talk in zip(TRIAGE["issue"], talks, strict=True)
    ]
    return [*grades, graded(repo.call("repo_list_all_git_refs") == before, "no change to the code")]


def _grade(case: Any, talk: Talk, run: Any) -> bool:
    text = "\n".join(comments := talk.comments())
    labels = [each["name"] for each in talk.repo.call("issue_get_labels", index=talk.number)]
    cause = "".join(re.findall(r"\*\*Probable cause:.*", text))
    named = re.findall(r"#(\d+)", "".join(re.findall(r"\*\*Possible duplicate.*", text)))
    reproduces = "**Reproduces**" in text
    match case["kind"]:
        case "fault":
            right = reproduces and not named and bool(re.search(case["lies_in"], cause))
        case "duplicate":
            right = named == [str(case["of"])]
        case "vague":
            right = "**Missing" in text and not (reproduces or named)
        case "question":
            right = "False" in text and not (reproduces or named)
        case _:
            right = not text
    state = run["state_name"] if run else "no run"
    right = right and state == "Completed" and len(comments) <= 1 and "agent" not in labels
    return graded(right, f"{case['kind']}: {case['title']} ({state}, labels {labels})", text)
