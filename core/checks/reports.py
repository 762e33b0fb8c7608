"""Reading a runner's structured report: JUnit XML, or the events of `go test -json`."""

import json
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any
from xml.etree import ElementTree

from prefect_gitea.checks.results import Case, Results, Status

_GO_ENDINGS: dict[str, Status] = {"pass": "passed", "fail": "failed", "skip": "skipped"}


def read_junit(xml: bytes, paths: Iterable[str]) -> Results:
    """The results in a report, none if it is cut off. `paths` turn dotted names into files."""
    try:
        report = ElementTree.fromstring(xml)
    except (ElementTree.ParseError, LookupError, ValueError):
        return Results()
    files = _by_dotted_name(paths)
    cases = (_case(element, files) for element in report.iter("testcase") if element.get("name"))
    return Results.of(cases, counted=True)


def read_go_events(output: str) -> tuple[Results, str]:
    """The results, and the text that tells of the failures. Lines that are no event are kept."""
    said: dict[str, list[str]] = defaultdict(list)
    cases, text = [], []
    for line in output.splitlines(keepends=True):
        match _event(line):
            case {"Action": "build-output", "Output": str(words)}:
                text.append(words)
            case {"Action": str(action), "Package": str(package)} as event:
                name = f"{package}::{event['Test']}" if "Test" in event else package
                said[name].append(str(event.get("Output", "")))
                if status := _GO_ENDINGS.get(action):
                    words = "".join(said.pop(name))
                    cases.append(Case(name, status, words))
                    text.append(words if status == "failed" or name == package else "")
            case None:
                text.append(line)
    unfinished = ("".join(words) for words in said.values())
    return Results.of(_without_packages(cases), counted=bool(cases)), "".join([*text, *unfinished])


def _event(line: str) -> Any:
    try:
        return json.loads(line) if line.startswith("{") else None
    except (ValueError, RecursionError):
        return None


def _without_packages(cases: list[Case]) -> Iterator[Case]:
    """A package counts only if it fails with no failing test, as when it does not build."""
    failed = [case.name for case in cases if case.status == "failed"]
    explained = {name.partition("::")[0] for name in failed if "::" in name}
    for case in cases:
        if "::" in case.name or (case.status == "failed" and case.name not in explained):
            yield case


def _case(element: ElementTree.Element, files: dict[str, str]) -> Case:
    owner, name = element.get("classname", ""), element.get("name", "")
    name = f"{_located(owner, files)}::{name}" if owner else _located(name, files)
    if problems := [each for each in element if each.tag in ("failure", "error")]:
        return Case(name, "failed", "\n".join(p.text or p.get("message", "") for p in problems))
    return Case(name, "passed" if element.find("skipped") is None else "skipped")


def _located(dotted: str, files: dict[str, str]) -> str:
    """`tests.test_a.TestB` as `tests/test_a.py::TestB`."""
    parts = dotted.split(".")
    for count in range(len(parts), 0, -1):
        if file := files.get(".".join(parts[:count])):
            return "::".join([file, *parts[count:]])
    return dotted


def _by_dotted_name(paths: Iterable[str]) -> dict[str, str]:
    return {path.removesuffix(".py").replace("/", "."): path for path in paths}
