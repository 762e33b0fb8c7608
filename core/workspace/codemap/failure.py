"""Cut the output of a failed test or build down to what a repair needs."""

import re

from prefect_gitea.llm.messages import estimate_tokens

_LONGEST_LINE = 300
_NODE_SUMMARY = "✖ failing tests:"
_CUT = "[…]"
_ESCAPES = re.compile(r"\x1b(?:\[[\d;?]*[ -/]*[@-~]|\][^\x07\x1b\n]*(?:\x07|\x1b\\)|\(B)")
_SECONDS = r"\d+(?:\.\d+)? ?(?:ms|s|sec|seconds)"
_VARYING = tuple(
    (re.compile(pattern), replacement)
    for pattern, replacement in (
        (rf" \({_SECONDS}\)$|[;,]? (?:finished )?in {_SECONDS}(?: \([\d:]+\))?(?=[ =]*$)", ""),
        (rf"\t{_SECONDS}$|,? Time elapsed: {_SECONDS}", ""),
        (r"(?<= at )0x[\da-fA-F]{6,}|0xc0[\da-f]{8}|0x[57][\da-f]{11}", "0x…"),
        (r"(?<=\.\.\.)x?[\da-f]{4,}(?=>)", ""),
        (r" \+0x[\da-f]+$|(?<=') \(\d+\)(?= panicked)|^==\d+==", ""),
        (r"^([\w./()*-]+)\(\{?0x[^()]*\)$", r"\1(...)"),
        (r"pytest-of-[^/]+/pytest-\d+", "pytest"),
        (r"/tmp/(?:tmp\w{8}|cc\w{6}|go-build\d+)", "/tmp/…"),
        (r"^\[?\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d[\d.,]*Z?\]? ", ""),
        (r"^([_=-])\1{2,} (.*?) \1{3,}$", r"\1\1 \2"),
        (r"^(E|>) {3,}", r"\1 "),
        (r"(?:at )?(?:Test|Suite)?(?:Context|Object)\.<anonymous> \((.*)\)(?: \{)?$", r"at \1"),
    )
)
_NOISE = re.compile(
    r"""
    [\s\W_]*$ | E\s*$ | [.FEsx]+$
    # pytest and unittest
    | (?:\S+\s)?[.FEsxX]+\s+\[\s*\d+%\]$ | .*\s(?:PASSED|SKIPPED|XFAIL|FAILED)\s+\[\s*\d+%\]$
    | ==\s(?:test\ssession|FAILURES|ERRORS|short\stest) | !{3,} | Hint:\smake\ssure
    | (?:platform\s\w+\s--|rootdir:|plugins:|cachedir:|configfile:|testpaths:|collect(?:ed|ing)\s)
    | E\s+(?:Use\s-v|\.*Full\soutput) | .*\s\.\.\.\s(?:ok|skipped.*|FAIL|FAILED|ERROR|ignored)$
    | self\s=\s< | \S*/lib/python3\S*:\d+: | ImportError\swhile\simporting
    | Ran\s\d+\stests? | Traceback(?:\s\(most\srecent\scall\slast\))?:$
    # node --test, jest and npm
    | TAP\sversion | \s*(?:ok\s|1\.\.\d|[✔✓✕▶]|location:|PASS\b|\#\sSubtest)
    | \s*[\#ℹ]\s(?:tests|suites|pass|cancelled|skipped|todo|duration_ms)\s
    | \s+(?:duration_ms|failureType|type|generatedMessage|operator|diff|stack|exitCode|signal):
    | \s+(?:code:\s'ERR_(?:ASSERTION|TEST_FAILURE)'|name:\s'AssertionError'|error:\s\|-$)
    | (?:Time|Snapshots|Test\sSuites): | Ran\sall\stest | Node\.js\sv | >\s\S+@\S+\s | >\s\w+$
    | npm\s(?:notice|(?:ERR!|error)\s+(?:A\scomplete\slog|\S+\.log$))
    | .*[\s(]node:\w[\w/]*(?::\d+)+ | \s+(?:at\s)?.*\((?:<anonymous>|index\s\d+)\)(?:\s\{)?$
    # go, cargo, make and Java
    | ===\s(?:RUN|PAUSE|CONT|NAME) | \s*---\s(?:PASS|SKIP) | FAIL$ | \?\s.*no\stest\sfiles
    | exit\sstatus\s\d | goroutine\s\d+ | created\sby\s | (?:testing|runtime)\.\S+\( | panic\(
    | \s+/\S*/src/(?:testing|runtime)/
    | \s+(?:Compiling|Finished|Running|Downloaded|Downloading|Updating|Locking|Doc-tests)\s
    | running\s\d+\stests? | failures:$ | test\sresult:\sok | note:\srun\swith\s`RUST_BACKTRACE
    | error:\s(?:test\sfailed,\sto\srerun|could\snot\scompile) | For\smore\sinformation\sabout
    | stack\sbacktrace: | \s+\d+:\s\S*:: | \s+\d+:\s<.*> | \s+at\s/rustc/ | note:\sSome\sdetails
    | warning:\sbuild\sfailed | .*note:\seach\sundeclared
    | make(?:\[\d+\])?:\s(?:Entering|Leaving) | \[INFO\]
    | \s+at\s(?:java\.|jdk\.|org\.junit\.|.*node_modules/)
    """,  # noqa: RUF001
    re.VERBOSE,
)
_LIBRARY_FRAME = re.compile(
    r'(?:\s*File "(?:<frozen|[^"]*/lib/python3)|\S*/lib/python3\S*:\d+: in )'
)
_SIGNAL = re.compile(
    r"^(?:E|>|__) |^\s*(?:not ok|[✖●]|-->)|FAIL|\w(?:Error|Exception)\b"
    r"|(?i:\b(?:error|fatal|failed|panic\w*|assert\w*|expected|received|actual|undefined)\b)"
)
_PLACE = re.compile(r'\w\.\w+(?::\d+|", line \d+|\(\d+,\d+\))')


def summarize_failure(output: str, tokens: int) -> str:
    """The lines that explain a failure, within `tokens`. Equal failures give equal text."""
    lines = [_steady(line) for line in _ESCAPES.sub("", output).split("\n")]
    if _NODE_SUMMARY in lines:  # all that stands above it is said again below
        lines = lines[lines.index(_NODE_SUMMARY) + 1 :]
    telling = _without_library_frames(_without_pytest_listings(lines))
    telling = [line for line in telling if not _NOISE.match(line)]
    return _fit(_without_repeats(telling or [line for line in lines if line]), tokens)


def _steady(line: str) -> str:
    line = line.rstrip().rpartition("\r")[2][: 4 * _LONGEST_LINE]
    for pattern, replacement in _VARYING:
        line = pattern.sub(replacement, line)
    return line if len(line) <= _LONGEST_LINE else line[:_LONGEST_LINE] + "…"


def _without_pytest_listings(lines: list[str]) -> list[str]:
    """The lines without what pytest repeats.

    pytest lists each failing function whole, then warnings, then each failure once more.
    """
    kept: list[str] = []
    section, explained = "", False
    for line in lines:
        if line.startswith(("== ", "__ ", "-- ")):
            section = line
        if section.startswith("__ "):
            explained = explained or line.startswith("E ")
            follows_frame = bool(kept and re.search(r":\d+: in \S+$", kept[-1]))
            if line.startswith("    ") and not follows_frame:
                continue
        if section.startswith(("== warnings summary", "-- Docs: ")) and " failed" not in line:
            continue
        if explained and section.startswith("== short") and line.startswith(("FAILED", "ERROR")):
            continue
        kept.append(line)
    return kept


def _without_library_frames(lines: list[str]) -> list[str]:
    kept, inside = [], False
    for line in lines:
        inside = bool(_LIBRARY_FRAME.match(line)) or (inside and line.startswith("    "))
        if not inside:
            kept.append(line)
    return kept


def _without_repeats(lines: list[str]) -> list[str]:
    """A line that follows the same line as it did before says nothing new, as in a recursion."""
    seen, kept = set(), []
    for pair in zip(["", *lines], lines, strict=False):
        if pair not in seen:
            seen.add(pair)
            kept.append(pair[1])
    return kept


def _fit(lines: list[str], tokens: int) -> str:
    """The last line, the first errors with the lines around them, then the rest from the end."""
    if estimate_tokens(whole := "\n".join(lines)) <= tokens:
        return whole
    errors = [
        number
        for number, line in enumerate(lines)
        if _SIGNAL.search(line) or (_PLACE.search(line) and "warning" not in line.lower())
    ]
    near = [number + step for number in errors for step in (0, 1, 2, -1)]
    kept: set[int] = set()
    mark = estimate_tokens(_CUT)
    left = tokens - mark
    for number in [*errors[:1], len(lines) - 1, *near, *reversed(range(len(lines)))]:
        if number not in kept and 0 <= number < len(lines):
            neighbours = len(kept & {number - 1, number + 1})
            left -= estimate_tokens(f"{lines[number]}\n") + mark * (1 - neighbours)
            if left < 0:
                break
            kept.add(number)
    if not kept:
        first = lines[errors[0] if errors else -1] if lines else ""
        return first.encode(errors="replace")[: max(0, tokens - 1) * 3].decode(errors="ignore")
    shown = [n for n in range(len(lines)) if n in kept or n - 1 in kept or n == 0]
    return "\n".join(lines[number] if number in kept else _CUT for number in shown)
