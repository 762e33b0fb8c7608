import pytest

from prefect_gitea.verify.runners import detect_test_command

NPM = {"package.json": '\ufeff{"scripts": {"test": "node --test"}}\r\n'}


@pytest.mark.parametrize(
    ("files", "command"),
    [
        ({"tests/test_a.py": ""}, "python3 -m pytest -q"),
        ({"a_test.py": "", ".venv/bin/pytest": ""}, ".venv/bin/python -m pytest -q"),
        (NPM, "npm test"),
        (NPM | {"pnpm-lock.yaml": ""}, "pnpm test"),
        (NPM | {"a.ts": "", "b.js": "", "tools/test_a.py": ""}, "npm test"),
        ({"go.mod": "", "a/a_test.go": ""}, "go test ./..."),
        ({"Cargo.toml": "", "src/lib.rs": "#[test]\nfn a() {}"}, "cargo test"),
        ({"Makefile": "all:\r\ntest: all\r\n\t./run\r\n"}, "make test"),
        ({"Makefile": "test := 1\ncheck:\n"}, "make check"),
        ({"a.py": "", "pyproject.toml": "[tool.pytest]", "Makefile": ".PHONY: test"}, None),
        ({"package.json": '{"scripts": {"test": "echo Error: no test specified"}}'}, None),
        ({"package.json": "[1"}, None),
        ({"go.mod": "", "a.go": "", "Cargo.toml": "", "src/lib.rs": ""}, None),
    ],
)
def test_the_projects_own_command_is_found_where_it_has_tests(root, write, files, command):
    assert detect_test_command(root, write(files)) == command
