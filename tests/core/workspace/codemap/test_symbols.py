import pytest

from prefect_gitea.workspace.codemap.symbols import dropped

# A path, a definition named `lost`, and the same with another signature.
CASES = [
    ("a.py", "def lost(a):\n    pass\n", "async def lost(a, b) -> int:\n    pass\n"),
    ("a.py", "class lost:\n    pass\n", "class lost(Base):\n    pass\n"),
    ("a.js", "function lost(a) {}\n", "const lost = (a, b) => a;\n"),
    ("a.ts", "export class lost {}\n", "export class lost extends Base {}\n"),
    ("a.go", "func (r *T) lost() {}\n", "func lost(r *T) error { return nil }\n"),
    ("a.go", "type lost struct {}\n", "type lost interface {}\n"),
    ("a.rs", "fn lost() {}\n", "pub fn lost<T>(a: T) {}\n"),
    ("a.java", "class lost {}\n", "public class lost implements Base {}\n"),
    ("a.c", "int lost(void) { return 0; }\n", "char *lost(int a) { return 0; }\n"),
]


@pytest.mark.parametrize(("path", "before", "changed"), CASES)
def test_a_definition_is_dropped_when_its_name_goes_and_not_when_it_changes(path, before, changed):
    assert [s.name for s in dropped(path, before, changed.replace("lost", "other"))] == ["lost"]
    assert not dropped(path, before, changed)


def test_prose_defines_nothing():
    assert not dropped("a.md", "def shown():\n    pass\n", "")
