import pytest

from prefect_gitea.frontend import Frontend
from prefect_gitea.runs.plans import make_plan
from tests.support.context import opened
from tests.support.edits import Editing
from tests.support.events import notices
from tests.support.model import call
from tests.support.runs import checkout

pytestmark = pytest.mark.commands


def rules(name):
    return "\n".join(f"{name} {n}: name things in plain words." for n in range(450))


ROOT, WEB = rules("Rule"), rules("Page")
FILES = {"web/a.py": f"x = '{'long ' * 4500}'\n", "AGENTS.md": ROOT, "web/AGENTS.md": WEB}


@pytest.mark.parametrize(("context", "whole"), [(128_000, True), (16_000, False)])
def test_conventions_of_17_kb_arrive_whole_or_the_user_is_told(tmp_path, model, context, whole):
    user, said = Frontend(), []
    user.show = notices(said.append)
    model.script(call("read", path="web/a.py"), {"answer": "Nothing."})
    with opened(checkout(tmp_path / "p", FILES), frontend=user, context_tokens=context) as run:
        make_plan(run)
    assert [text in model.requests[-1].text for text in (ROOT, WEB)] == [whole, whole]
    cut = [line.split()[0] for line in said if "does not see its middle" in line]
    assert cut == ([] if whole else ["AGENTS.md", "web/AGENTS.md"])


def test_they_do_not_crowd_the_file_out_of_an_edit(tmp_path):
    code = "".join(f"value_{n} = {n}\n" for n in range(600))
    prompt = Editing(tmp_path, FILES | {"web/a.py": code}).prompt()
    assert all(text in prompt for text in (ROOT, WEB, code))
