import pytest

from prefect_gitea.llm.messages import estimate_tokens
from prefect_gitea.workspace.codemap.outline import short_map

FILES = {
    **{f"app/a{n:02}.py": "class Other:\n    def save(self): ...\n" for n in range(40)},
    "shop/cart.py": "import os\n\nclass Basket:\n    def save(self):\n        pass\n",
    "shop/tax.py": "def net_price(): ...\n\ndef total():\n    return 1\n",
    "shop/route.go": "package shop\n\nfunc (r *Router) AddRoute() {\n}\n",
    "tests/test_cart.py": "def test_empty(): ...\n",
}


@pytest.mark.parametrize(
    ("about", "first"),
    [
        ("Empty Baskets are accepted", "shop/cart.py:3-5 Basket"),
        ("It rounds.\nSee net_price.", "shop/tax.py:1-1 net_price"),
        ("`total` is wrong", "shop/tax.py:3-4 total"),
        ("AddRoute panics", "shop/route.go:3-4 AddRoute"),
        ('Crash\n  File "/srv/shop/tax.py", line 4, in total', "shop/tax.py:3-4 total"),
        ("Mend\ntests/test_cart.py::test_empty", "tests/test_cart.py:1-1 test_empty"),
        ("the total is wrong in test_empty", "app/a00.py"),
    ],
)
def test_a_definition_that_is_named_comes_first_with_its_lines(root, write, about, first):
    assert short_map(root, write(FILES), 500, about).split("\n")[0] == first


def test_a_common_method_is_shown_in_the_class_that_is_named(root, write):
    lines = short_map(root, write(FILES), 500, "Basket.save loses items").split("\n")
    assert lines[:2] == ["shop/cart.py:3-5 Basket", "shop/cart.py:4-5 Basket.save"]
    assert lines[-2:] == ["tests/test_cart.py", "… and 37 more files"]


def test_the_map_is_not_filled_up_and_keeps_to_its_budget(root, write):
    paths = write(FILES)
    assert estimate_tokens(short_map(root, paths, 5000, "Basket.save")) < 120
    for tokens in range(1, 80, 7):
        assert estimate_tokens(short_map(root, paths, tokens, "Basket.save")) <= tokens


def test_a_tiny_repository_is_listed_whole(root, write):
    paths = write({f"{n}.txt": "" for n in range(9)})
    assert short_map(root, paths, 500, "Anything").split("\n") == paths
    assert short_map(root, [], 500, "Anything") == ""
