import pytest

from prefect_gitea.llm.messages import estimate_tokens
from prefect_gitea.workspace.codemap.outline import outline

SAMPLES = {
    "a.py": (
        "\ufeffLIMIT = 3\r\nx = 1\r\nclass A(B):  # note\r\n    @property\r\n"
        "    def f(\r\n        self,\r\n    ) -> int:\r\n        def inner(): ...\r\n",
        ["LIMIT = 3", "class A(B)", "  def f(self) -> int"],
    ),
    "a.js": (
        "const fs = require('fs');\nexport function f(a) { const g = () => 1 }\n"
        "const h = (b) => {\n};\nclass A { m(c) {} }\nexports.k = function (d) {\n}\n",
        ["function f(a)", "const h = (b) =>", "class A", "  m(c)", "exports.k = function (d)"],
    ),
    "a.ts": (
        "export interface I { m(): void }\ntype T = string;\n",
        ["interface I", "  m(): void", "type T = string"],
    ),
    "a.tsx": ("function App() { return <p>it's</p> }\n", ["function App()"]),
    "a.go": (
        "package a\ntype T struct {\n}\nfunc (t *T) M(n int) error { return nil }\n",
        ["T struct", "func (t *T) M(n int) error"],
    ),
    "a.rs": (
        "pub struct S { a: u8 }\nimpl S { pub fn new() -> Self { todo!() } }\n",
        ["pub struct S", "impl S", "  pub fn new() -> Self"],
    ),
    "A.java": (
        "public class A { @Override\n public String f(int n) { return null; } }\n",
        ["public class A", "  public String f(int n)"],
    ),
    "a.c": (
        "#ifdef X\nstruct s { int a; };\n#endif\nstatic int\nf(char *p) { int n; }\n",
        ["struct s", "static int f(char *p)"],
    ),
    "notes.md": ("# def f():\n", []),
}


@pytest.mark.parametrize("path", SAMPLES)
def test_each_language_shows_its_signatures(root, write, path):
    text, signatures = SAMPLES[path]
    assert outline(root, write({path: text}), 500).split("\n  ") == [path, *signatures]


def test_the_budget_is_kept_and_goes_to_the_best_files_and_symbols(root, write):
    methods = "".join(f"    def step{n}(self): ...\n" for n in range(80))
    text = f"class Shop:\n{methods}    def refund(self): ...\n"
    paths = write({f"file{n:03}.py": text for n in range(200)})
    for tokens in (0, 5, 20, 100, 1000):
        assert estimate_tokens(outline(root, paths, tokens)) <= max(tokens, 1)
    shown = outline(root, paths, 300, "refunds")
    first = shown.partition("file001.py")[0]
    assert first.startswith("file000.py\n  class Shop\n")
    assert first.endswith("    def refund(self)\n  …\n")
    assert shown.endswith(f"… and {200 - shown.count('.py')} more files")


def test_a_link_is_listed_but_not_read(root, tmp_path):
    (tmp_path / "outside.py").write_text("def hidden(): ...\n")
    (root / "link.py").symlink_to(tmp_path / "outside.py")
    assert outline(root, ["link.py"], 100) == "link.py"
