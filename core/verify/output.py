"""Readers of what test runners print, and of their reports. `runners.RUNNERS` picks among them."""

import json
import re
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator
from typing import Any
from xml.etree import ElementTree

from prefect_gitea.verify.results import Case, Results, Status

_STATUSES: dict[str, Status] = {
    **dict.fromkeys(("ok", "PASS", "PASSED", "XPASS", "✔", "✓"), "passed"),
    **dict.fromkeys(("not ok", "FAIL", "FAILED", "ERROR", "✖"), "failed"),
    **dict.fromkeys(("SKIP", "SKIPPED", "XFAIL", "skipped", "ignored", "﹣", "-"), "skipped"),
}
_GO_ENDINGS: dict[str, Status] = {"pass": "passed", "fail": "failed", "skip": "skipped"}


def pytest_cases(text: str) -> Iterator[Case]:
    heading = r"^_+ (?:ERROR (?:collecting|at \w+ of) )?(\S.*?) _+$"
    details = {match[1]: body for match, body in _sections(heading, text, r"^=+ ")}
    listed = r"^(FAILED|ERROR|PASSED) ([^\s:\[(]+(?:::[^\s\[]+(?:\[.*?\](?= - |$))?)?)(?: - (.*))?$"
    for _, summary in _sections(r"^=+ short test summary info =+$", text, r"^=+ "):
        for word, name, reason in re.findall(listed, summary, re.MULTILINE):
            title = name.partition("::")[2].replace("::", ".") or name
            yield Case(name, _STATUSES[word], details.get(title, reason))
    verbose = r"^([^\s:]+::\S.*?) (PASSED|FAILED|ERROR|SKIPPED|XFAIL|XPASS)\b.*%\]$"
    for name, word in re.findall(verbose, text, re.MULTILINE):
        yield Case(name, _STATUSES[word])


def unittest_cases(text: str) -> Iterator[Case]:
    def named(test: str, owner: str) -> str:
        return f"{owner.removesuffix(f'.{test}')}::{test}"

    heading = r"^(?:FAIL|ERROR|UNEXPECTED SUCCESS): (\S+) \(([\w.]+)\)(?: (.+))?$"
    for match, body in _sections(heading, text, r"^Ran \d+ test"):
        name = named(match[1], match[2]) + (f"[{match[3]}]" if match[3] else "")
        yield Case(name.removeprefix("unittest.loader._FailedTest::"), "failed", body)
    verbose = r"^(\w+) \(([\w.]+)\)(?:\n(?!\w+ \().*)? \.\.\. (ok|skipped)\b"
    for test, owner, word in re.findall(verbose, text, re.MULTILINE):
        yield Case(named(test, owner), _STATUSES[word])


def unittest_passes(text: str) -> int:
    """Count the passes, at the least: unittest counts each failing subtest as a test."""
    endings = re.findall(r"^Ran (\d{1,9}) tests? in .*\n\n(?:OK|FAILED)(.*)", text, re.MULTILINE)
    return sum(
        max(0, int(ran) - sum(map(int, re.findall(r"=(\d{1,9})", others))))
        for ran, others in endings
    )


def jest_cases(text: str) -> Iterator[Case]:
    text = re.sub(r"(?ms)^Summary of all failing tests$.*?^(?=Test Suites: )", "", text)
    for file, block in _sections(r"^ ?(PASS|FAIL) +(.+?)(?: \([\d.]+ m?s.*\))?$", text, "^Test Su"):
        for test, body in _sections(r"^  ● (.+)$", block, r"\Z"):
            if test[1] == "Test suite failed to run":
                yield Case(file[2], "failed", body)
            elif file[1] == "FAIL" and test[1] != "Console":
                yield Case("::".join([file[2], *test[1].split(" › ")]), "failed", body)  # noqa: RUF001


def vitest_cases(text: str) -> Iterator[Case]:
    for match, body in _sections(r"^ FAIL  (.+?)(?: \[ .* \])?$", text, "^⎯"):
        yield Case(match[1].replace(" > ", "::"), "failed", body)


def mocha_cases(text: str) -> Iterator[Case]:
    listing, *failures = re.split(r"^  \d+ passing\b.*$", text, flags=re.MULTILINE)
    suites: list[str] = []
    for indent, mark, title in re.findall(r"^((?:  )+)(?:([✔✓-]|\d+\)) )?(\S.*)", listing, re.M):
        del suites[len(indent) // 2 - 1 :]
        if not mark:
            suites.append(title)
        elif mark in _STATUSES:
            # What tests print can pass for a suite's title, so a test goes by its own.
            yield Case(re.sub(r" \(\d+ms\)$", "", title), _STATUSES[mark])
    heading = r"^  \d+\) ((?:.*\n {5,}(?=\S)){0,20}?.*):$"
    for match, body in _sections(heading, "\n".join(failures), r"^\S"):
        frames = re.findall(r"(?m)^ +at (?:.*\()?([^()\s]+?)(?::\d+:\d+)?\)?$", body)
        frames += re.findall(r"Timeout of \d+ms exceeded\..* \((.+)\)", body)
        ours = [path for path in frames if not re.match(r"node:|(.*/)?node_modules/", path)]
        name = "::".join(part.strip() for part in match[1].split("\n"))
        yield Case(_in_file(ours[-1] if ours else "", name), "failed", body)  # the outermost frame


def tap_cases(text: str) -> Iterator[Case]:
    suites: dict[int, str] = {}
    heading = r"^( *)(?:# Subtest: (.*)|(ok|not ok) \d+(?: -)? (.*?)(?: # (SKIP|TODO)\b.*)?)$"
    for match, body in _sections(heading, text, r"^ *(?:\.\.\.|1\.\.\d+)$"):
        depth = len(match[1]) // 4
        if match[2]:
            suites[depth] = match[2]
        elif not re.search("failureType: 'subtestsFailed'", body) and not (
            match[3] == "ok" and "type: 'suite'" in body
        ):
            name = "::".join([*(suites.get(n, "") for n in range(min(depth, 20))), match[4]])
            place = re.search(r"(?m)^ +location: '(.+):\d+:\d+'$", body)
            status = "skipped" if match[5] else _STATUSES[match[3]]
            yield Case(
                _in_file(place[1], name) if place and status == "failed" else name, status, body
            )


def node_spec_cases(text: str) -> Iterator[Case]:
    suites: list[tuple[str, str]] = []
    heading = r"^( *)([▶✔✖﹣]) (.+?)(?: \([\d.]+ms\))?( # .*)?$"
    listing, _, summary = text.partition("\n✖ failing tests:")
    failures: dict[str, deque[tuple[str, str]]] = defaultdict(deque)
    placed = r"^(?:test at (.+):\d+:\d+\n)?✖ (.+?)(?: \([\d.]+ms\))?$"
    for match, body in _sections(placed, summary, r"\Z"):
        failures[match[2]].append((match[1] or "", body))
    for match, body in _sections(heading, listing, "^ℹ"):  # noqa: RUF001
        indent, mark, title, excuse = match.groups()
        if suites[-1:] == [(indent, title)]:
            suites.pop()
        elif mark == "▶":
            suites.append((indent, title))
        else:
            name = "::".join([*(suite for _, suite in suites[:20]), title])
            status = "skipped" if excuse else _STATUSES[mark]
            if status == "failed" and failures[title]:
                file, body = failures[title].popleft()
                name = _in_file(file, name)
            yield Case(name, status, body)


def _in_file(file: str, name: str) -> str:
    """Put a test's file before its name. A file that cannot be loaded is its own test."""
    file = file.removeprefix("file://")
    return name if file in ("", name) else f"{file}::{name}"


def go_cases(text: str) -> Iterator[Case]:
    start = 0
    for ending in re.finditer(r"^(ok|FAIL) *\t(\S+).*$", text, re.MULTILINE):
        block, start, package = text[start : ending.start()], ending.end(), ending[2]
        tests = [
            Case(f"{package}::{match[2]}", _STATUSES[match[1]], body)
            for match, body in _sections(r"^ *--- (PASS|FAIL|SKIP): (\S+).*$", block, "^=== ")
        ]
        yield from tests
        if not any(test.status == _STATUSES[ending[1]] for test in tests):
            yield Case(package, _STATUSES[ending[1]], block)


def cargo_cases(text: str) -> Iterator[Case]:
    heading = r"^ +(?:Running (?:unittests )?(\S+)(?: \(\S*?([\w]+)-\w+\))?|Doc-tests (\S+))$"
    blocks = [(m[2] or m[1] or m[3], body) for m, body in _sections(heading, text, r"\Z")]
    for target, block in blocks or [("", text)]:
        details = {m[1]: b for m, b in _sections(r"^---- (.+) stdout ----$", block, "^failures:")}
        for name, word in re.findall(r"^test (.+?) \.\.\. (ok|FAILED|ignored)\b", block, re.M):
            steady = re.sub(r" \(line \d+\)| - should panic$", "", name)
            output = details.get(name.removesuffix(" - should panic"), "")
            yield Case(f"{target}::{steady}".removeprefix("::"), _STATUSES[word], output)


def _sections(heading: str, text: str, end: str) -> Iterator[tuple[re.Match[str], str]]:
    """Yield each match of `heading`, with the text from there to the next one or to `end`."""
    found = list(re.finditer(heading, text, re.MULTILINE))
    stops = [*(match.start() for match in found[1:]), len(text)]
    for match, stop in zip(found, stops, strict=False):
        yield match, re.split(end, text[match.end() : stop], maxsplit=1, flags=re.MULTILINE)[0]


def read_junit(xml: bytes, paths: Iterable[str]) -> Results:
    """Read a JUnit report, unless it is cut off. `paths` turn dotted names into files."""
    try:
        report = ElementTree.fromstring(xml)
    except (ElementTree.ParseError, LookupError, ValueError):
        return Results()
    files = _by_dotted_name(paths)
    cases = (_case(element, files) for element in report.iter("testcase") if element.get("name"))
    return Results.of(cases, counted=True)


def read_go_events(output: str) -> tuple[Results, str]:
    """Read `go test -json` into results and plain text. Lines that are no event are kept."""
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
    """Drop the packages, but for one that fails with no failing test, as in a build error."""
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
    """Turn `tests.test_a.TestB` into `tests/test_a.py::TestB`."""
    parts = dotted.split(".")
    for count in range(len(parts), 0, -1):
        if file := files.get(".".join(parts[:count])):
            return "::".join([file, *parts[count:]])
    return dotted


def _by_dotted_name(paths: Iterable[str]) -> dict[str, str]:
    return {path.removesuffix(".py").replace("/", "."): path for path in paths}
