import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from prefect_gitea.llm.messages import estimate_tokens
from prefect_gitea.workspace.codemap.conventions import Skill, conventions, skills_in

PATH = ".agents/skills/ship/SKILL.md"
SKILL = "---\nname: release\ndescription: Cut a café release\n---\nTag it.\n"


def test_a_folders_rules_are_given_only_for_the_files_below_it(root, write):
    write({"AGENTS.md": "Root.\n", "web/AGENTS.md": "Web.", "web/ui/AGENTS.md": "UI."})
    write({"db/AGENTS.md": "DB.", "docs/agents.md": "A page about agents."})
    assert conventions(root, 500) == conventions(root, 500, ["docs/a.md", "../x"]) == "Root."
    told = conventions(root, 500, ["web/ui/new.ts", "web/"])
    assert [line for line in told.split("\n") if line.endswith(".")] == ["Root.", "Web.", "UI."]
    assert "below web/ui/" in told


def test_long_rules_do_not_crowd_out_short_ones_or_the_skills(root, write):
    write({"AGENTS.md": "Root. " * 9000, "web/AGENTS.md": "Web.", PATH: SKILL})
    told = conventions(root, 400, ["web/a.ts"])
    assert "Web." in told and f"- release ({PATH}): Cut a café release" in told
    assert estimate_tokens(told) < 450 and "Tag it" not in told
    assert "release" not in conventions(root, 400, skills=False)


@pytest.mark.parametrize(
    "saved",
    [
        SKILL.encode(),
        SKILL.encode("utf-8-sig"),
        SKILL.replace("\n", "\r\n").encode("utf-8-sig"),
        SKILL.replace("\n", "\r").encode(),
        SKILL.replace("\n", "\r\n").encode("utf-16"),
        ("\n\n" + SKILL.replace("\n", "  \n\n")).encode(),
        SKILL.replace("name", "Name").replace(": ", ":\t").encode(),
        SKILL.replace("Cut a ", ">\n  Cut a\n  ").encode(),
        SKILL.replace("---\nTag", "when: asked: twice\n---\nTag").encode(),
    ],
)
def test_a_skill_is_read_however_it_was_saved(root, write, saved):
    write({PATH: ""})
    (root / PATH).write_bytes(saved)
    assert skills_in(root) == [Skill("release", "Cut a café release", PATH)]


def test_a_skill_without_front_matter_has_its_folders_name(root, write):
    (path,) = write({".claude/skills/ship/skill.md": "Tag it."})
    assert skills_in(root) == [Skill("ship", "", path)]


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], derandomize=True)
@given(st.lists(st.sampled_from([*"\n :[]{}&*!|>-?'\"#\0", "name", "description", "a"])))
def test_any_front_matter_gives_one_skill_on_one_line(root, write, parts):
    write({PATH: f"---\n{''.join(parts)}\n---\n"})
    assert len(conventions(root, 2000).split("\n")) == 2


def test_a_link_out_of_the_workspace_is_not_read(root, tmp_path):
    (tmp_path / "ship").mkdir()
    (tmp_path / "ship/SKILL.md").write_text(SKILL)
    (root / "AGENTS.md").symlink_to(tmp_path / "ship/SKILL.md")
    (root / ".agents").mkdir()
    (root / ".agents/skills").symlink_to(tmp_path)
    assert conventions(root, 500) == ""


def test_without_agents_md_its_like_is_read_and_the_guide_is_named(root, write):
    write({".github/copilot-instructions.md": "Copilot.", "docs/CONTRIBUTING.md": "Long."})
    write({"web/CLAUDE.md": "Web.", "docs/claude.md": "A page."})
    told = conventions(root, 500, ["web/a.ts", "docs/a.md"])
    assert "Copilot." in told and "below web/" in told and "below .github" not in told
    assert "read docs/CONTRIBUTING.md" in told and "Long." not in told and "page" not in told
    write({"CLAUDE.md": "Claude.", "AGENTS.md": "\n"})
    assert conventions(root, 500, skills=False) == "Here they are in CLAUDE.md:\nClaude."
    write({"AGENTS.md": "Root."})
    assert conventions(root, 500, skills=False) == "Root."
