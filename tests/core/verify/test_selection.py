from prefect_gitea.verify.slow_checks import tests_reaching as reaching
from tests.support.runs import checkout

TEST = "def test_it(): pass\n"
FILES = {
    "shop/billing/tax.py": "",
    "shop/billing/invoice.py": "from .tax import rate\n",
    "shop/billing/tests/test_tax.py": TEST,
    "shop/billing/tests/test_refund.py": TEST,
    "shop/export/tests/test_tax.py": TEST,
    "tests/test_rates.py": f"from shop.billing.tax import rate\n{TEST}",
    "tests/test_totals.py": f"from shop.billing import invoice\n{TEST}",
    "tests/test_syntax.py": f"import os\n{TEST}",
    "tests/test_edited.py": TEST,
    "tests/helpers.py": "import shop.billing.tax\n",
}


def test_edited_tests_and_namesakes_come_first_and_then_importers_and_neighbours(tmp_path):
    tests = [path for path in FILES if "tests/" in path]
    changed = {"shop/billing/tax.py", "tests/test_edited.py"}
    assert reaching(checkout(tmp_path, FILES), changed, tests, list(FILES)) == (
        ["tests/test_edited.py", "shop/billing/tests/test_tax.py"],
        ["tests/test_rates.py", "tests/test_totals.py", "shop/billing/tests/test_refund.py"],
    )
