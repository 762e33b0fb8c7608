"""The examples in the manual's pages on runs and plans do what the pages say."""

import re
from pathlib import Path

from prefect_gitea.plan.parse import read_plan
from prefect_gitea.workspace.config import RepositoryConfig
from tests.support.runs import BUGS, checkout, fixing

ROOT = Path(__file__).parent.parent


def example(page, language):
    return re.search(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)[1]


def test_the_plan_and_the_repository_settings_load(tmp_path):
    files = {
        "p.yaml": example("docs/plans.md", "yaml"),
        ".gitea/agent.toml": example("docs/run.md", "toml"),
    }
    checkout(tmp_path, files)
    assert read_plan(tmp_path / "p.yaml").parents()["link"] == ("note",)
    assert "migrations/" in RepositoryConfig.load(tmp_path).protected


def test_the_nightly_flow_opens_a_pull_request(prefect, gitea_env, make_repo, model):
    model.respond, repo, names = fixing, make_repo(BUGS), {}
    exec(example("docs/run.md", "python").replace("acme/api", repo), names)
    assert names["nightly"]() == f"{gitea_env.url}/{repo}/pulls/1"


def test_every_link_between_pages_leads_somewhere():
    for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]:
        for target in re.findall(r"\]\((?!http|#)([^)#]+)", page.read_text()):
            assert (page.parent / target).exists(), f"{page.name} links to {target}"
