import json
import re
import shlex
from pathlib import Path

import pytest
from prefect import flow

from prefect_gitea import LLM, GiteaCredentials, GiteaError, gitea_action
from prefect_gitea.cli.app import main
from prefect_gitea.settings import Settings
from tests.support.gitea import unique
from tests.support.model import call


def test_the_same_call_twice_is_two_writes_and_a_refusal_fails_the_task(
    prefect, gitea_env, make_repo
):
    repo = make_repo({})

    @flow(persist_result=True)
    def twice():
        made = [gitea_action("issue_create_issue", {"title": "Same"}, repo=repo) for _ in range(2)]
        with pytest.raises(GiteaError, match="404"):
            gitea_action("issue_get_issue", {"index": 3}, repo=repo)
        return [issue["number"] for issue in made]

    assert twice() == [1, 2]


@pytest.mark.slow
def test_the_examples_in_the_manual_run(prefect, gitea_env, model, capsys, tmp_path):
    GiteaCredentials(url=gitea_env.url, token=gitea_env.token).save(block := unique("forge"))
    LLM.resolve(Settings.load()).save(block)
    again = call("issue_create_issue", title="Crash on start", labels=["urgent"])
    model.script([call("issue_create_label", name="urgent", color="#ff0000"), again], "Done.")
    _, page = (Path(__file__).parents[2] / "docs/tools.md").read_text().split("\n## Call Gitea\n")
    page = re.sub('"(forge|helper)"', f'"{block}"', page).replace("acme", unique("acme"))
    script = tmp_path / "examples.py"
    script.write_text("\n".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL)))
    exec(compile(script.read_text(), script, "exec"), {"__name__": "examples"})
    for command in re.findall(r"^gitea-agent (.*)", page, re.MULTILINE):
        capsys.readouterr()
        assert main(shlex.split(command)) == 0
    titles = {issue["title"] for issue in json.loads(capsys.readouterr().out)}
    assert titles == {"Add a changelog", "Crash on start"}
