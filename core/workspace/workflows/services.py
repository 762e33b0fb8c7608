"""A job's servers: those of its `services`, and those that it starts with Docker Compose."""

import posixpath
import re
from collections.abc import Mapping
from typing import Any

from pydantic import ValidationError

from prefect_gitea.workspace.recipe import Service
from prefect_gitea.workspace.tree import Tree
from prefect_gitea.workspace.workflows.document import Table, load
from prefect_gitea.workspace.workflows.expressions import as_text, unknown_in

_IMAGES = {
    "postgres": ("postgresql", 5432),
    "mysql": ("mysql", 3306),
    "mariadb": ("mariadb", 3306),
    "redis": ("redis", 6379),
}
_IMAGE = re.compile(r"(?:[^@]*/)?([\w.-]+)(?::(\d+(?:\.\d+)?)?[^@]*)?(?:@.*)?")
_MAIL_CATCHERS = ("mailpit", "mailhog", "maildev", "mailcatcher")
"""They only swallow mail, so a job is tried without them."""
_LOGIN = {
    "user": ("POSTGRES_USER", "MARIADB_USER", "MYSQL_USER"),
    "password": ("POSTGRES_PASSWORD", "MARIADB_PASSWORD", "MYSQL_PASSWORD"),
    "database": ("POSTGRES_DB", "MARIADB_DATABASE", "MYSQL_DATABASE"),
    "root_password": ("MARIADB_ROOT_PASSWORD", "MYSQL_ROOT_PASSWORD"),
}
_COMPOSE = re.compile(r"docker[ -]compose((?: (?:-f|--file) \S+)*) (up|down|stop|logs|ps|pull)(.*)")
_COMPOSE_FILES = [f"{a}compose{{}}.{b}" for a in ("", "docker-") for b in ("yaml", "yml")]
_VARIABLE = re.compile(r"\$\{(\w+)(?::?-([^}]*)|:?\?[^}]*)?\}|\$(\w+)")


class LeftToCiError(Exception):
    """A step cannot run here. The message says why, and begins with "it"."""


def read_services(described: Mapping[str, Any]) -> list[Service]:
    """Read containers by their names, as a job's `services` has them."""
    services = []
    for host, given in described.items():
        container = given if isinstance(given, dict) else {"image": given}
        if unknown := unknown_in([container.get(key) for key in ("image", "env", "ports")]):
            raise LeftToCiError(f"it needs `{unknown.what}`")
        image = as_text(container.get("image"))
        found = _IMAGE.fullmatch(image)
        if not image or (found and found[1] in _MAIL_CATCHERS):
            continue
        if not found or found[1] not in _IMAGES:
            raise LeftToCiError(f"it needs a container of {image}")
        name, port = _IMAGES[found[1]]
        ports, env = container.get("ports"), container.get("env")
        listed = " ".join(map(as_text, ports)) if isinstance(ports, list) else ""
        published = re.search(rf"(\d+):{port}\b", listed)
        variables = env if isinstance(env, dict) else {}
        login = {
            field: next(filter(None, (as_text(variables.get(key)) for key in keys)), None)
            for field, keys in _LOGIN.items()
        }
        spec = f"{name}={found[2]}" if found[2] else name
        place = {"host": host, "port": published[1] if published else port}
        try:
            services.append(Service.model_validate({"spec": spec, **place, **login}))
        except ValidationError:
            raise LeftToCiError(f"it needs the container {host}") from None
    return services


def job_context(services: list[Service]) -> dict[str, Any]:
    """Build `job`, in which a step looks up a service's port."""
    ports = {s.host: {"ports": {str(p): s.port for _, p in _IMAGES.values()}} for s in services}
    return {"status": "success", "services": ports}


def composed(line: str, folder: str, tree: Tree) -> list[Service] | None:
    """List the servers that a command of Docker Compose starts. None for any other command."""
    if not (found := _COMPOSE.fullmatch(line)):
        return None
    if found[2] != "up":
        return []
    defaults = (name for name in _COMPOSE_FILES if _in(folder, name.format("")) in tree.paths)
    default = next(defaults, "")
    files = found[1].split()[1::2] or [default.format(""), default.format(".override")]
    lines = re.findall(r"^(\w+)=(.*)", tree.read(_in(folder, ".env")), re.MULTILINE)
    values = {name: value.strip().strip("'\"") for name, value in lines}

    def filled(text: Any) -> str:
        return _VARIABLE.sub(lambda m: values.get(m[1] or m[3]) or m[2] or "", as_text(text))

    containers: dict[str, dict[str, Any]] = {}
    for path in (_in(folder, name) for name in files):
        for name in (listed := load(tree.read(path), path).table("services")):
            given = listed.table(name)
            ports = given.get("ports")
            container = containers.setdefault(name, {"image": name, "env": {}, "ports": []})
            container["image"] = filled(given.text("image")) or container["image"]
            container["ports"] += map(filled, ports) if isinstance(ports, list) else ()
            container["env"] |= {key: filled(value) for key, value in _environment(given).items()}
    names = [word for word in found[3].split() if not re.match(r"-|\d+$", word)] or list(containers)
    if not names or not set(names) <= set(containers):
        raise LeftToCiError("it needs a container")
    return read_services({name: containers[name] for name in names})


def _environment(container: Table) -> Mapping[str, Any]:
    if isinstance(container.get("environment"), Table):
        return container.table("environment")
    return dict(entry.partition("=")[::2] for entry in container.texts("environment"))


def _in(folder: str, name: str) -> str:
    return posixpath.normpath(f"{folder}/{name}")
