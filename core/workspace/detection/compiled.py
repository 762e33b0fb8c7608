"""Go modules and Rust crates."""

import re
from collections.abc import Iterator

from prefect_gitea.workspace.detection.folder import Folder, Part, table, texts, with_members
from prefect_gitea.workspace.detection.make import TESTS, find_target
from prefect_gitea.workspace.recipe import CheckSpec

_RUST_TEST = re.compile(r"#\[(?:\w+::)?(?:rs)?test\b|//[/!] ```")
MOST_FILES_READ = 30


def go_parts(root: Folder) -> Iterator[Part]:
    for folder in root.projects("go.mod"):
        tested = any(path.endswith("_test.go") for path in folder.paths)
        tests = [_tests(folder, "go test ./...")] if tested else []
        yield Part(folder, "go", ["go mod download"], tests)


def rust_parts(root: Folder) -> Iterator[Part]:
    for folder, members in with_members(root.projects("Cargo.toml"), _crates):
        whole = " --workspace" if members else ""
        tests = [_tests(folder, f"cargo test{whole}")] if _has_rust_tests(folder) else []
        linters = []
        if folder.has("rustfmt.toml", ".rustfmt.toml"):
            linters.append(folder.check("cargo fmt", "cargo fmt --all --check"))
        if folder.has("clippy.toml", ".clippy.toml") or "lints.clippy" in folder.read("Cargo.toml"):
            linters.append(folder.check("cargo clippy", f"cargo clippy{whole}"))
        yield Part(folder, "rust", ["cargo fetch"], tests, linters)


def _crates(folder: Folder) -> list[Folder]:
    workspace = table(folder.toml("Cargo.toml"), "workspace")
    left_out = [f"!{glob}" for glob in texts(workspace.get("exclude"))]
    return folder.members("Cargo.toml", [*texts(workspace.get("members")), *left_out])


def _has_rust_tests(folder: Folder) -> bool:
    """A large crate is taken to have some."""
    files = sorted(path for path in folder.paths if path.endswith(".rs"))
    return len(files) > MOST_FILES_READ or any(_RUST_TEST.search(folder.read(f)) for f in files)


def _tests(folder: Folder, usual: str) -> CheckSpec:
    target = find_target(folder, TESTS)
    command = target.command if target and " ".join(usual.split()[:2]) in target.text else usual
    return folder.check(command, command)
