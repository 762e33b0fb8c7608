import random
import subprocess
import sys

import pytest

from prefect_gitea.verify.findings import Finding, new_findings, read_findings

FILES = {"a.py", "src/a.ts", "main.go", "src/lib.rs"}
UNFORMATTED = "is not as the tool would write it"


@pytest.mark.parametrize(
    ("printed", "found"),
    [
        (
            'a.py:3: error: Name "b" is not defined  [name-defined]\na.py:3: note: See the docs',
            'a.py:3: error: Name "b" is not defined [name-defined]',
        ),
        ("\x1b[1m./a.py\x1b[0m:1:80: E501 line too long\r\n", "a.py:1: E501 line too long"),
        ("  a.py:4:12 - error: Unknown name", "a.py:4: error: Unknown name"),
        ("src/a.ts(7,3): error TS2304: No name", "src/a.ts:7: error TS2304: No name"),
        (
            "\nsrc/a.ts\n  1:7  error    'x' is unused  no-unused-vars\n  2:1  warning  Hm  semi",
            "src/a.ts:1: error 'x' is unused no-unused-vars",
        ),
        ("vet: ./main.go:5:2: undefined: x", "main.go:5: undefined: x"),
        ("error: unused import\n --> src/lib.rs:1:5\n", "src/lib.rs:1: error: unused import"),
        ("::error title=Ruff,file=a.py,line=2,col=1::F401 unused", "a.py:2: F401 unused"),
        (
            "  ⚠ eslint(no-debugger): No\n   ╭─[src/a.ts:1:13]",
            "src/a.ts:1: eslint(no-debugger): No",
        ),
        ("src/a.ts:9:1 lint/noDebugger ━━━━━━", "src/a.ts:9: lint/noDebugger"),
        ("would reformat a.py", f"a.py: {UNFORMATTED}"),
        ("[warn] src/a.ts\n[warn] Code style issues found", f"src/a.ts: {UNFORMATTED}"),
        ("typos.......................Failed\nyaml........Passed", "the hook typos fails"),
    ],
)
def test_a_finding_is_read_with_its_file(printed, found):
    assert list(map(str, read_findings(printed, FILES))) == [found]


def test_tracebacks_warnings_and_other_files_are_no_findings():
    printed = (
        "a.py:3: in f\na.py:9: DeprecationWarning: old\n/usr/lib/b.py:1: error: x\n12:30:01 up"
    )
    assert read_findings(printed, FILES) == ()


@pytest.mark.commands
@pytest.mark.parametrize("tool", ["ruff check", "ruff format --check", "ruff format --diff"])
def test_what_ruff_prints_is_read(tool, tmp_path):
    (tmp_path / "a.py").write_text("import os\nx=1\n")
    words = [sys.executable, "-m", *tool.split(), "--no-cache", "--isolated"]
    ran = subprocess.run(words, cwd=tmp_path, capture_output=True, text=True)
    assert {each.path for each in read_findings(ran.stdout + ran.stderr, FILES)} == {"a.py"}


def test_moved_findings_are_old_and_one_more_of_any_kind_is_new():
    rng = random.Random(1)

    def some(line):
        return Finding(rng.choice("ab"), line, f"{rng.choice('xyz')} redefines line {line - 1}")

    for _ in range(200):
        before, shift = [some(n) for n in rng.sample(range(1, 99), 6)], rng.randrange(3)
        after = [Finding(path, n + shift, f"{t[0]} redefines line {n}") for path, n, t in before]
        assert new_findings(before, after) == ()
        assert (added := some(500)) in new_findings(before, [*after, added])


def test_a_renamed_file_keeps_its_old_findings():
    before, after = [Finding("a.py", 1, "unused")], [Finding("b.py", 1, "unused")]
    assert new_findings(before, after) and not new_findings(before, after, moved={"a.py", "b.py"})
