import pytest

from prefect_gitea.workspace.codemap.ranking import rank_files

PROJECT = {
    "README.md": "Parsing headers and refunding invoices, all in one shop.",
    "shop/http.js": "function parseHeaders(text) {}\n",
    "shop/billing.py": "def refund_invoice(number): ...\n",
    "shop/cookies.py": "x = 1\n",
    "shop/gcd.py": "def run(a, b): ...\n",
    "tests/test_sums.py": "from shop.gcd import run\n",
    "vendor/http.js": "function parseHeaders(text) {}\n",
}
FILLER = {f"parts/part{n}.py": f"def step{n}(text): ...\n" for n in range(250)}


@pytest.mark.parametrize("filler", [{}, FILLER], ids=["small", "indexed"])
def test_words_paths_and_failures_lead_to_the_right_file(root, write, filler):
    paths = write(PROJECT | filler)
    for goal, evidence, first in [
        ("Parsing a header fails", "", "shop/http.js"),
        ("Invoices are refunded twice", "", "shop/billing.py"),
        ("The cookie is lost", "", "shop/cookies.py"),
        ("Say how to refund an invoice in README.md", "", "README.md"),
        ("Fix the tests", "tests/test_sums.py:3: AssertionError", "shop/gcd.py"),
        ("Fix it", f'  File "{root}/shop/cookies.py", line 1\nKeyError', "shop/cookies.py"),
        ("Fix it", "TypeError: parseHeaders takes text", "shop/http.js"),
        ('"unmatched AND (nothing* 日本語', "", "README.md"),
    ]:
        ranked = rank_files(root, paths, goal, evidence)
        assert ranked[0] == first, goal
        assert sorted(ranked) == paths


def test_a_huge_repository_is_searched_by_its_definitions(root, write):
    bulk = {f"data/{n}.txt": "0 " * 50_000 for n in range(410)}
    paths = write(PROJECT | bulk)
    assert rank_files(root, paths, "Parsing a header fails", "")[0] == "shop/http.js"


@pytest.mark.parametrize("filler", [{}, FILLER], ids=["small", "indexed"])
def test_links_are_not_followed_and_odd_files_do_no_harm(root, write, tmp_path, filler):
    (tmp_path / "outside.py").write_text("def walrus(): ...\n" * 9)
    (root / "link.py").symlink_to(tmp_path / "outside.py")
    (root / "up").symlink_to(tmp_path)
    odd = {"z.txt": "walrus", "binary.py": "walrus\0", "caf\udce9.py": "\udcff", "empty.py": ""}
    paths = ["link.py", "up/outside.py", "../outside.py", "gone.py", "up", *write(odd | filler)]
    assert rank_files(root, paths, "walrus", "")[0] == "z.txt"


def test_an_empty_repository_has_an_empty_ranking(root):
    assert rank_files(root, [], "Write a parser", "") == []
