import subprocess

import pytest

from tests.support.model import call
from tests.support.runs import AGENT


@pytest.mark.slow
def test_the_demo_opens_a_verified_pull_request_on_servers_of_its_own(model, tmp_path):
    total = call("edit", path="cart.py", old="sum(price for", new="sum(price * quantity for")
    slug = call("edit", path="links.py", old="title.split()", new="title.lower().split()")
    model.script([total, slug], {"title": "Mend totals and slugs"})

    done = subprocess.run([AGENT, "demo"], cwd=tmp_path, input="", capture_output=True, text=True)

    assert done.returncode == 0, done.stderr
    assert "/demo/shop/pulls/2" in done.stdout and "Verified" in done.stdout
