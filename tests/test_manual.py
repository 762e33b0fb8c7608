"""The examples in the manual's pages on runs and plans do what the pages say."""

import re
import subprocess
from pathlib import Path

import pytest

from prefect_gitea.cli import reference
from prefect_gitea.deployments.definitions import configured_schedules
from prefect_gitea.flows.served.campaign import campaign
from prefect_gitea.runs.plan.parse import read_plan
from prefect_gitea.settings import Settings, flag
from prefect_gitea.workspace.config import RepositoryConfig
from tests.support.runs import BUGS, checkout, fixing

ROOT = Path(__file__).parent.parent


def example(page, language):
    return re.search(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)[1]


def test_the_plan_and_the_repository_settings_load(tmp_path):
    files = {
        "p.yaml": example("docs/run.md", "yaml"),
        ".gitea/agent.toml": example("docs/verification.md", "toml"),
    }
    checkout(tmp_path, files)
    assert read_plan(tmp_path / "p.yaml").parents()["link"] == ("note",)
    assert "migrations/" in RepositoryConfig.load(tmp_path).protected


@pytest.mark.slow
def test_the_nightly_flow_opens_a_pull_request(prefect, gitea_env, make_repo, model):
    model.respond, repo, names = fixing, make_repo(BUGS), {}
    exec(example("docs/run.md", "python").replace("acme/api", repo), names)
    assert names["nightly"]() == f"{gitea_env.url}/{repo}/pulls/1"


def test_the_campaigns_plan_and_schedule_load(tmp_path):
    (tmp_path / "p.yaml").write_text(example("docs/campaigns.md", "yaml"))
    subprocess.run(read_plan(tmp_path / "p.yaml").nodes[0].command, shell=True, cwd=tmp_path)
    assert (tmp_path / ".editorconfig").read_text().startswith("root = true\n\n[*]\n")

    (tmp_path / "c.toml").write_text(example("docs/campaigns.md", "toml"))
    found = configured_schedules(Settings.load({"config_file": tmp_path / "c.toml"}).schedule)
    [weekly] = found["campaign"]
    assert campaign.validate_parameters(weekly.parameters)["max_open"] == 10
    assert (weekly.parameters["schedule"], found["solve"]) == ("lock-files", [])


def test_the_reference_has_a_row_for_each_option():
    rows = re.findall(r"^\| `(--[a-z-]+)`", reference.page(), re.MULTILINE)
    assert sorted(rows) == sorted(map(flag, Settings.model_fields))


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_every_link_between_pages_leads_somewhere():
    patterns = ["*.md", "docs/*.md", "benchmarks/**/README.md", "deployments/**/README.md"]
    for page in (page for pattern in patterns for page in ROOT.glob(pattern)):
        for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / path if path else page
            assert target.exists(), f"{page} links to {path}"
            assert not anchor or anchor in anchors(target), f"{page} links to {path}#{anchor}"
