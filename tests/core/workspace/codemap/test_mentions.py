import pytest
from hypothesis import given
from hypothesis import strategies as st

from prefect_gitea.workspace.codemap.mentions import imported_by, is_test, named_files

PAGE = "app/[id]/page name.tsx"
PATHS = [PAGE, "name.tsx", "naïve.py", "a/util.py", "b/util.py", "src/gcd.py", "main.py"]
PATHS += ["src/main.py", "Makefile", "build", ".gitignore", "src/my-file.js", "java/Sum.java"]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Fix @src/gcd.py, then ./main.py.", ["src/gcd.py", "main.py"]),
        ("Fix `gcd.py` and (my-file.js)", ["src/gcd.py", "src/my-file.js"]),
        ("util.py is ambiguous, b/util.py is not", ["b/util.py"]),
        ('File "/ci/job/src/main.py", line 3', ["src/main.py"]),
        ("/ci/job/main.py:3", ["main.py"]),
        ("src\\gcd.py::test_a", ["src/gcd.py"]),
        (f"Edit {PAGE} now", [PAGE]),
        ("at file:///ci/app/%5Bid%5D/page%20name.tsx:1:2", [PAGE]),
        ("nai\u0308ve.py", ["naïve.py"]),
        ("at Sum.add(Sum.java:4)", ["java/Sum.java"]),
        ("build with the Makefile and .gitignore", ["Makefile", ".gitignore"]),
        ("run ./build", ["build"]),
        ("test_gcd.py gcd.pyc gcd.py.bak other/gcd.py", []),
        ("/venv/lib/python3.11/site-packages/_pytest/main.py:3", []),
    ],
)
def test_a_text_names_files_as_people_and_tools_write_them(text, expected):
    assert named_files(text, PATHS) == expected


@given(st.lists(st.text("aé1 []()+$_-", min_size=1).map("x{}".format), min_size=1, max_size=3))
def test_any_path_is_found_when_written_in_full(parts):
    path = "/".join(parts) + ".py"
    assert named_files(f"Please fix @{path}.", [path, "other.py"]) == [path]


def test_tests_are_known_by_each_languages_habit():
    tests = (
        "tests/a.py test_a.py a_test.go a.spec.ts a.test.js src/ATest.java __tests__/a.js test.js"
    )
    others = "latest.py contest/a.py src/Attest.java testing.py api-spec.yaml docs/test-plan.md"
    assert list(filter(is_test, [*tests.split(), *others.split()])) == tests.split()


@pytest.mark.parametrize(
    ("path", "text", "wanted", "unwanted"),
    [
        ("t/test_a.py", "import os, gcd as g\n", ["gcd.py"], ["x/y/gcd.py", "pkg/os.py"]),
        (
            "t/test_a.py",
            "\ufefffrom pkg import (\r\n a,  # b\r\n thing,\r\n)\r\n",
            ["src/pkg/a.py", "src/pkg/__init__.py"],
            ["src/pkg/b.py"],
        ),
        ("p/q/t.py", "from ..a import f\nfrom . import b\n", ["p/a.py", "p/q/b.py"], ["a.py"]),
        (
            "test/a.test.ts",
            "import {a} from '../src/a.js'\nrequire('..')\nimport '@/b'\nimport c from 'c'",
            ["src/a.ts", "index.js", "src/b/index.ts"],
            ["c.js", "src/index.js"],
        ),
        (
            "x/a_test.go",
            'import "example.com/m/store"',
            ["x/a.go", "store/s.go"],
            ["x/b.go", "store/s_test.go"],
        ),
        ("tests/a.rs", "use std::io;\nuse shop::cart::Cart;", ["src/cart.rs"], ["src/io.rs"]),
        (
            "test/p/ATest.java",
            "package p;\nimport q.B;\nclass ATest { A a; }",
            ["main/q/B.java", "main/p/A.java"],
            ["main/q/A.java"],
        ),
        ("t/t.c", '#include "a.h"\n#include <b.h>', ["src/a.c", "src/a.h"], ["b.h"]),
    ],
)
def test_imports_lead_to_the_repositorys_own_files(root, write, path, text, wanted, unwanted):
    assert imported_by(root, path, [*write({path: text}), *unwanted, *wanted]) == wanted
