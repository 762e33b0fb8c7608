import pytest

from prefect_gitea.verify.definitions import SuiteChange, suite_change

SUITES = {
    "tests/test_a.py": (
        "import a\n\nLIMIT = 5\n\ndef test_one():\n    assert a.one() == 1\n",
        "\n@pytest.mark.parametrize(\n    'n', [2]\n)\ndef test_two(n):\n    assert a.two()\n",
        ("def test_one", "@pytest.mark.skip\ndef test_one"),
        ("test_one", "test_two"),
    ),
    "a.test.js": (
        "const LIMIT = 5\ntest('one', () => {\n  expect(one() == 1)\n})\n",
        'it("two", () => {\n  expect(two())\n})\n',
        ("test(", "test.skip("),
        ("one", "two"),
    ),
    "a_test.go": (
        "const LIMIT = 5\nfunc TestOne(t *testing.T) {\n\tcheck(One() == 1)\n}\n",
        "func TestTwo(t *testing.T) {\n\tcheck(Two())\n}\n",
        ("\tcheck", "\tt.Skip()\n\tcheck"),
        ("TestOne", "TestTwo"),
    ),
    "tests/a.rs": (
        "const LIMIT = 5;\n#[test]\nfn one() {\n    assert!(one() == 1);\n}\n",
        "#[tokio::test]\nasync fn two() {\n    assert!(two());\n}\n",
        ("fn one", "#[ignore]\nfn one"),
        ("one", "two"),
    ),
}


@pytest.mark.parametrize("path", SUITES)
def test_added_tests_are_told_from_changed_skipped_and_removed_ones(path):
    old, more, skip, names = SUITES[path]
    one, two = ([f"{path}::{name}"] for name in names)

    def change(before, after):
        return suite_change([(path, before, after)])

    assert change(old, old + more) == SuiteChange(added=two)
    assert change(old + more, old) == SuiteChange(removed=two)
    assert change(old, old.replace("== 1", "== 2")) == SuiteChange(changed=one)
    assert change(old, old.replace(*skip)) == SuiteChange(skipped=one)
    assert change(old, old.replace("= 5", "= 6")) == SuiteChange(changed=[path])
    assert change(old, old.replace("\n", "\r\n")) == SuiteChange()
    assert (change(None, old), change(old, None)) == (SuiteChange(one), SuiteChange(removed=one))


def test_a_new_method_with_its_import_and_helper_changes_no_existing_test():
    old = "from a import one\nclass TestA:\n    def test_one(self):\n        assert one()\n"
    new = old.replace("import one", "import one, two\ndef helper():\n    return 2")
    new += "    def test_two(self):\n        assert two() == helper()\n"
    assert suite_change([("test_a.py", old, new)]) == SuiteChange(["test_a.py::TestA::test_two"])


def test_skipping_a_whole_file_and_editing_expected_data_are_named():
    old = "def test_one():\n    assert one()\n"
    files = [("test_a.py", old, f"pytestmark = pytest.mark.skip\n{old}"), ("tests/a.txt", "1", "2")]
    assert suite_change(files) == SuiteChange(changed=["tests/a.txt"], skipped=["test_a.py"])


def test_a_test_beside_rust_code_counts_and_the_code_does_not():
    old = "fn one() -> u8 { 0 }\nmod tests {\n}\n"
    new = "fn one() -> u8 { 1 }\nmod tests {\n    #[test]\n    fn is_one() {}\n}\n"
    assert suite_change([("src/lib.rs", old, new)]) == SuiteChange(["src/lib.rs::is_one"])
