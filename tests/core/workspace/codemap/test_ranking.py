import shutil
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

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


@pytest.fixture
def cache(tmp_path):
    return tmp_path / "cache"


@pytest.mark.parametrize("filler", [{}, FILLER], ids=["small", "indexed"])
def test_words_paths_and_failures_lead_to_the_right_file(root, write, cache, filler):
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
        ranked = rank_files(root, paths, goal, evidence, cache)
        assert ranked[0] == first, goal
        assert sorted(ranked) == paths
    assert cache.exists() == bool(filler)


def test_the_index_follows_edits_and_deletions(root, write, cache):
    paths = write(PROJECT | FILLER)
    rank_files(root, paths, "refund", "", cache)
    write({"parts/part7.py": "def refund_in_full(): ...\n"})
    (root / "shop/billing.py").unlink()
    assert rank_files(root, paths, "refund an invoice", "", cache)[0] != "shop/billing.py"
    assert rank_files(root, paths, "in full", "", cache)[0] == "parts/part7.py"


def test_clones_share_one_index_even_at_the_same_time(root, write, cache, tmp_path):
    paths = write(PROJECT | FILLER)
    clones = [shutil.copytree(root, tmp_path / f"clone{n}") for n in range(3)]
    with ThreadPoolExecutor() as pool:
        results = pool.map(lambda clone: rank_files(clone, paths, "refund", "", cache), clones)
    assert [ranked[0] for ranked in results] == ["shop/billing.py"] * 3
    with closing(sqlite3.connect(next(cache.glob("*.sqlite")))) as index:
        assert index.execute("SELECT max(id) FROM files").fetchone() == (len(paths),)


def test_a_damaged_or_unusable_cache_changes_nothing(root, write, cache):
    paths = write(PROJECT | FILLER)
    expected = rank_files(root, paths, "refund", "", cache)
    next(cache.glob("*.sqlite")).write_text("not a database" * 100)
    assert rank_files(root, paths, "refund", "", cache) == expected
    assert rank_files(root, paths, "refund", "", root / "README.md") == expected


def test_a_huge_repository_is_searched_by_its_definitions(root, write, cache):
    bulk = {f"data/{n}.txt": "0 " * 50_000 for n in range(410)}
    paths = write(PROJECT | bulk)
    assert rank_files(root, paths, "Parsing a header fails", "", cache)[0] == "shop/http.js"
    assert [file.name[:5] for file in cache.glob("*.sqlite")] == ["names"]


@pytest.mark.parametrize("filler", [{}, FILLER], ids=["small", "indexed"])
def test_links_are_not_followed_and_odd_files_do_no_harm(root, write, cache, tmp_path, filler):
    (tmp_path / "outside.py").write_text("def walrus(): ...\n" * 9)
    (root / "link.py").symlink_to(tmp_path / "outside.py")
    (root / "up").symlink_to(tmp_path)
    odd = {"z.txt": "walrus", "binary.py": "walrus\0", "caf\udce9.py": "\udcff", "empty.py": ""}
    paths = ["link.py", "up/outside.py", "../outside.py", "gone.py", "up", *write(odd | filler)]
    assert rank_files(root, paths, "walrus", "", cache)[0] == "z.txt"


def test_an_empty_repository_has_an_empty_ranking(root, cache):
    assert rank_files(root, [], "Write a parser", "", cache) == []
