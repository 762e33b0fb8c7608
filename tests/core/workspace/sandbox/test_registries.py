import pytest

from prefect_gitea.workspace.sandbox.registries import configured_registries, default_registries

pytestmark = pytest.mark.commands

FILES = {
    ".config/pip/pip.conf": (
        "[global]\nproxy = http://no.test:3128\n# index-url = https://no.test\n"
        "index-url=https://me:word@pip.test/simple?a=b\nextra-index-url =\n    http://[::1]:3141/a\n"
    ),
    ".config/uv/uv.toml": '[[index]]\nname = "own"\nurl = "https://UV.test:8443/simple"\n',
    ".npmrc": "@acme:registry=https://npm.test/\ninit-author-url=https://no.test\n",
    ".yarnrc": 'registry "https://yarn.test"\nhttps-proxy "http://no.test"\n',
    ".yarnrc.yml": "npmRegistryServer: https://berry.test\nhttpsProxy: http://no.test\n",
    ".cargo/config.toml": '[source.own]\nregistry = "sparse+https://cargo.test/index/"\n',
}


@pytest.fixture
def user(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    return tmp_path


def ours(hosts):
    return {str(host) for host in hosts if host.name.endswith((".test", "::1"))}


@pytest.mark.parametrize(("start", "end"), [("", "\n"), ("\ufeff", "\r\n")])
def test_the_operators_variables_and_files_name_the_registries(user, monkeypatch, start, end):
    for name, text in FILES.items():
        (user / name).parent.mkdir(parents=True, exist_ok=True)
        (user / name).write_text(start + text, newline=end)
    monkeypatch.setenv("GOPROXY", "https://go.test,http://two.test|direct")
    monkeypatch.setenv("npm_config_proxy", "http://no.test")
    assert ours(configured_registries(user / "work")) == {
        *(f"{name}.test:443" for name in ("pip", "npm", "yarn", "berry", "cargo", "go")),
        *("uv.test:8443", "[::1]:3141", "two.test:80"),
    }


def test_nothing_in_the_workspace_is_read_or_run(user, monkeypatch):
    (root := user / "work").mkdir()
    (root / "npmrc").write_text("registry=https://planted.test\n")
    (root / "npm").write_text("#!/bin/sh\necho https://planted.test\n")
    (root / "npm").chmod(0o755)
    monkeypatch.setenv("NPM_CONFIG_USERCONFIG", str(root / "npmrc"))
    monkeypatch.setenv("PATH", str(root))
    assert not ours(configured_registries(root) | default_registries(root))


def test_a_package_manager_is_asked_which_registry_it_uses(user, monkeypatch):
    (folder := user / "bin").mkdir()
    (folder / "npm").write_text("#!/bin/sh\necho https://built-in.test/\n")
    (folder / "npm").chmod(0o755)
    monkeypatch.setenv("PATH", str(folder), prepend=":")
    monkeypatch.setenv("PIP_INDEX_URL", "https://pip.test/simple")
    assert ours(default_registries(user / "work")) == {"built-in.test:443", "pip.test:443"}
