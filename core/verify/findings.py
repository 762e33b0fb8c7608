"""What linters, formatters and type checkers find, read from their output and compared."""

import posixpath
import re
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

LONGEST_LINE = 500

_PATH = r"(?P<path>[^\s:]+)"
_TEXT = r"(?P<text>\S.*)"
FORMATS = (
    # mypy, flake8, pylint, pyright, go vet, golangci-lint, RuboCop, Biome and most compilers
    rf"^(?:vet: )? *{_PATH}:(?P<line>\d+)(?::\d+)*(?::| -)? {_TEXT}",
    # tsc
    rf"^{_PATH}\((?P<line>\d+),\d+\): {_TEXT}",
    # Ruff, ty, rustc and Clippy
    rf"^{_TEXT}\n *--> {_PATH}:(?P<line>\d+):\d+$",
    # Oxlint
    rf"^ *\S {_TEXT}\n *(?:╭─|,-)\[{_PATH}:(?P<line>\d+):\d+\]$",
    # an annotation for the CI server
    r"^::error [^\n]*?\bfile=(?P<path>[^,:]+),line=(?P<line>\d+)[^\n]*?::(?P<text>.*)",
    # Ruff's formatter, Black, Prettier, rustfmt, and any diff
    rf"^(?:[Ww]ould reformat:?|\[warn\]|Diff in|---) (?:a/)?{_PATH}(?=[\s:]|$)",
    # isort
    rf"^ERROR: {_PATH} {_TEXT}",
)
_FILE_WITH_ITS_LIST = re.compile(rf"^{_PATH}\n(?P<list>(?: +\d+:\d+ .*\n)+)", re.MULTILINE)
"""ESLint and Stylelint."""
_LISTED = re.compile(rf"^ +(?P<line>\d+):\d+ +{_TEXT}", re.MULTILINE)
_HOOK = re.compile(r"^(\S.*?)\.{3,80}Failed$", re.MULTILINE)
"""pre-commit."""
_COLOUR = re.compile(r"\x1b\[[\d;]*[mK]")
_NO_FAULT = re.compile(r"(?:note|info\w*|hint|\w*warning)\b|in \S+$", re.IGNORECASE)


class Finding(NamedTuple):
    path: str
    line: int
    text: str

    def __str__(self) -> str:
        place = f"{self.path}:{self.line}" if self.line else self.path
        return f"{place}: {self.text}".removeprefix(": ")


def read_findings(printed: str, files: Collection[str]) -> tuple[Finding, ...]:
    """Read what the output says is wrong with any of `files`. Warnings and notes do not count."""
    lines = _COLOUR.sub("", printed).split("\n")
    text = "".join(f"{line[:LONGEST_LINE].rstrip().rstrip('━')}\n" for line in lines)
    said = [m.groupdict() for form in FORMATS for m in re.finditer(form, text, re.MULTILINE)]
    for file in _FILE_WITH_ITS_LIST.finditer(text):
        said += ({"path": file["path"], **m.groupdict()} for m in _LISTED.finditer(file["list"]))
    found = (
        Finding(
            posixpath.normpath(each["path"]),
            int(each.get("line", "0")[:9]),
            " ".join(each.get("text", "is not as the tool would write it").split()),
        )
        for each in said
    )
    faults = [each for each in found if each.path in files and not _NO_FAULT.match(each.text)]
    hooks = (Finding("", 0, f"the hook {name} fails") for name in _HOOK.findall(text))
    return (*sorted(dict.fromkeys(faults)), *hooks)


def new_findings(
    before: Iterable[Finding], after: Sequence[Finding], moved: Collection[str] = ()
) -> tuple[Finding, ...]:
    """List the findings whose file and words are more frequent than before, whatever their line.

    The files in `moved` count as one, so that a renamed file keeps its old findings.
    """

    def kind(finding: Finding) -> tuple[str, str]:
        return "" if finding.path in moved else finding.path, re.sub(r"\b\d+\b", "0", finding.text)

    before = list(before)
    extra = Counter(map(kind, after)) - Counter(map(kind, before))
    # Nothing tells which of several alike is the new one, so all that have moved are named.
    unmoved = set(before)
    return tuple(each for each in after if kind(each) in extra and each not in unmoved)
