import pytest

from prefect_gitea.errors import UsageError
from prefect_gitea.reviews.config import ReviewConfig
from prefect_gitea.reviews.findings import Finding
from prefect_gitea.settings import Settings

FILE = """
[review]
skip = ["vendor/", "*.snap"]
lowest-severity = "Bug"

[[review.instructions]]
paths = "db/*.sql"
text = "It must be reversible."
"""


@pytest.mark.parametrize("saved", [FILE, "\ufeff" + FILE.replace("\n", "\r\n")])
def test_the_table_gives_paths_to_skip_a_severity_and_instructions(saved):
    config = ReviewConfig.read(saved.encode(), Settings(), "acme/api")
    assert list(filter(config.skips, ["vendor/a/b.py", "ui/a.snap", "vendors.py"])) == [
        "vendor/a/b.py",
        "ui/a.snap",
    ]
    assert config.lowest_severity == "bug" and config.instructions_for(["a.py"]) == []
    assert config.instructions_for(["db/1.sql"]) == ["For db/*.sql: It must be reversible."]


def test_the_operators_table_counts_where_the_file_has_none():
    settings = Settings(repository=[{"match": "acme/*", "review": {"skip": "docs"}}])
    assert ReviewConfig.read(b"", settings, "acme/api").skip == ("docs",)
    assert ReviewConfig.read(b"", settings, "other/api").skip == ()
    assert ReviewConfig.read(b"[review]", settings, "acme/api").skip == ()


@pytest.mark.parametrize("wrong", ["review = 3", "[review]\nskips = []"])
def test_a_wrong_table_is_named(wrong):
    with pytest.raises(UsageError, match=r"\[review\] in .gitea/agent.toml is wrong"):
        ReviewConfig.read(wrong.encode(), Settings(), "acme/api")


def test_a_finding_with_no_known_severity_is_always_posted():
    findings = [Finding(path="a", body="b", severity=s) for s in ("BUG", "risk", "major", None)]
    assert [each.reaches("bug") for each in findings] == [True, False, True, True]
