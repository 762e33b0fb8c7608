"""The files that a small model may plan to edit. Given a wrong one to pick, it often does."""

import re
from collections.abc import Collection, Iterable
from pathlib import PurePosixPath

from prefect_gitea.agent.brief import Brief
from prefect_gitea.agent.survey import Survey
from prefect_gitea.codemap.mentions import is_test

MOST_CHOICES = 8
_NEW_PATH = re.compile(r"(?<![\w/.-])(?:[\w-]+/)*[\w-]+\.(?:py|[jt]sx?|mjs|go|rs|java|[ch]|md)\b")


def likely_files(
    brief: Brief, survey: Survey, suspects: list[str], tried: Collection[str]
) -> list[str]:
    """`tried` has the files of the nodes that failed. After those, look one import further."""
    named = [path for path in survey.named(brief.goal) if path in suspects]
    if tried:
        wider = survey.editable(_with_imports(suspects, survey))
        return [path for path in wider if path in named or path not in tried] or suspects
    tests = survey.named_tests(brief.evidence)
    reached = (_with_imports(survey.imports(test), survey) for test in tests)
    explained = tests and all(set(named).intersection(files) for files in reached)
    return named if explained else suspects


def choices(goal: str, likely: list[str], ranked: list[str]) -> list[str]:
    """With the new files that the goal asks for. No existing test is among them."""
    names = {PurePosixPath(path).name for path in ranked}
    new = [path for path in _NEW_PATH.findall(goal) if PurePosixPath(path).name not in names]
    likely = likely or [path for path in ranked[:MOST_CHOICES] if not is_test(path)]
    return list(dict.fromkeys([*likely[:MOST_CHOICES], *new[:MOST_CHOICES]]))


def _with_imports(paths: list[str], survey: Survey) -> Iterable[str]:
    yield from paths
    for path in paths[:MOST_CHOICES]:
        yield from survey.imports(path)
