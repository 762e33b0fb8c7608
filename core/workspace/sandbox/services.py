"""The servers that can run beside commands: where each comes from, and how it starts empty.

A script here runs in a sandbox of its own, as a user who is not root, with a new /data in memory.
It gets what the repository chose in variables alone, and ends once its server answers.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from ipaddress import IPv4Address
from urllib.parse import quote

from prefect_gitea.errors import ServiceError
from prefect_gitea.workspace.recipe import Service, package_name
from prefect_gitea.workspace.sandbox.toolchains import choices, split_spec

_LOOPBACK = "127.0.0.1"
_SPARE = IPv4Address("127.62.0.1")
PRELUDE = """
set -e
cp -a /template/. /data
chmod 700 /data
await() { until "$@" >/dev/null 2>&1; do kill -0 $! 2>/dev/null; sleep 0.02; done; }
"""


@dataclass(frozen=True)
class Server:
    scheme: str
    port: int
    user: str
    packages: tuple[str, ...]
    """Their names on conda-forge. The first has the server's version."""
    series: int
    start: str
    """It has $PORT, $PASSWORD and $LOGIN, and an $ADDRESS unless it is to listen on all."""
    template: str = ""
    """Makes the /data that every start copies. It runs once for each installation."""
    login: Callable[[Service], Iterator[str]] = lambda _: iter(())
    """Yields the statements of $LOGIN."""


def _quoted(text: str, mark: str) -> str:
    return mark + text.replace(mark, mark * 2) + mark


def _postgresql_login(service: Service) -> Iterator[str]:
    user, database = service.user or "postgres", _database(service)
    role = _quoted(user, '"')
    if user != "postgres":
        yield f"CREATE ROLE {role} SUPERUSER LOGIN;"
    if service.password:
        yield "ALTER ROLE {} PASSWORD {};".format(role, _quoted(service.password, "'"))
    if database != "postgres":
        yield "CREATE DATABASE {} OWNER {};".format(_quoted(database, '"'), role)


def _mysql_login(service: Service) -> Iterator[str]:
    is_root = service.user in (None, "", "root")
    passwords = {"root": service.root_password or (service.password if is_root else None)}
    passwords |= {} if is_root else {str(service.user): service.password}
    database = _quoted(service.database, "`") if service.database else None
    yield "SET sql_mode = 'NO_BACKSLASH_ESCAPES';"
    if database:
        yield f"CREATE DATABASE IF NOT EXISTS {database};"
    for user, password in passwords.items():
        account = _quoted(user, "'") + "@'%'"
        yield "CREATE USER {} IDENTIFIED BY {};".format(account, _quoted(password or "", "'"))
        if user == "root":
            yield f"GRANT ALL ON *.* TO {account} WITH GRANT OPTION;"
        elif database:
            yield f"GRANT ALL ON {database}.* TO {account};"


# The official image sorts as en_US does. If the machine lacks that locale, ICU has it from 15 on.
_POSTGRESQL = Server(
    scheme="postgresql",
    port=5432,
    user="postgres",
    packages=("postgresql",),
    series=1,
    template="""
make() { initdb -D /data -U postgres -E UTF8 -A trust --no-sync "$@"; }
make --locale=en_US.UTF-8 || make --locale=C.UTF-8 --locale-provider=icu --icu-locale=en-US ||
  make --locale=C.UTF-8
""",
    start="""
method=${PASSWORD:+md5}
printf 'local all all trust\\nhost all all all %s\\n' "${method:-trust}" >/data/pg_hba.conf
postgres -D /data -k /tmp -p "$PORT" -h "${ADDRESS:-*}" -F &
await pg_isready -h /tmp -p "$PORT" -U postgres
printf %s "$LOGIN" | psql -Xq -v ON_ERROR_STOP=1 -h /tmp -p "$PORT" -U postgres
""",
    login=_postgresql_login,
)
_MYSQLD = (
    "mysqld --no-defaults --datadir=/data --skip-log-bin --performance-schema=OFF"
    " --innodb-use-native-aio=OFF --innodb-flush-method=nosync --innodb-doublewrite=OFF"
    " --loose-mysqlx=OFF --loose-innodb-redo-log-capacity=16M"
)
_MYSQL = Server(
    scheme="mysql",
    port=3306,
    user="root",
    packages=("mysql-server", "mysql-client", "tzdata", "tzcode"),
    series=2,
    template=f"""
# MySQL reads only the old part of a zone's file, which the packaged ones leave empty.
zic -b fat -d /tmp/zones "$PREFIX/share/zoneinfo/tzdata.zi"
{{ echo 'USE mysql;'; mysql_tzinfo_to_sql /tmp/zones; }} >/tmp/zones.sql 2>/dev/null
{_MYSQLD} --initialize-insecure --init-file=/tmp/zones.sql
""",
    start=f"""
{_MYSQLD} --socket=/tmp/socket --skip-name-resolve --port="$PORT" --bind-address="${{ADDRESS:-*}}" &
await mysqladmin --no-defaults -S /tmp/socket -u root ping
printf %s "$LOGIN" | mysql --no-defaults --default-character-set=utf8mb4 -S /tmp/socket -u root
""",
    login=_mysql_login,
)
_REDIS = Server(
    scheme="redis",
    port=6379,
    user="",
    packages=("redis-server",),
    series=2,
    start="""
redis-server --dir /data --save '' --protected-mode no --unixsocket /tmp/socket --port "$PORT" \\
  ${ADDRESS:+--bind "$ADDRESS"} &
await redis-cli -s /tmp/socket ping
printf %s "$PASSWORD" | redis-cli -s /tmp/socket -x config set requirepass
""",
)
_SERVERS = {"postgresql": _POSTGRESQL, "mysql": _MYSQL, "mariadb": _MYSQL, "redis": _REDIS}
STAND_INS = {"mariadb": "mysql=8.0"}
"""conda-forge has no server of MariaDB's."""


@dataclass(frozen=True)
class Placed:
    """A service with its place in a network."""

    service: Service
    server: Server
    port: int
    address: str
    """What its host name leads to."""
    shares_port: bool

    @property
    def variables(self) -> dict[str, str]:
        return {
            "PORT": str(self.port),
            "ADDRESS": self.address if self.shares_port else "",
            "PASSWORD": self.service.password or "",
            "LOGIN": "\n".join(self.server.login(self.service)),
        }


def place(services: Sequence[Service]) -> list[Placed]:
    """Give each an address. Of several with one port, only the first answers on loopback."""
    services = sorted(dict.fromkeys(services), key=lambda service: service.host != "localhost")
    ports = [service.port or server_of(service).port for service in services]
    return [
        Placed(
            service,
            server_of(service),
            port,
            _LOOPBACK if ports.index(port) == number else str(_SPARE + number),
            ports.count(port) > 1,
        )
        for number, (service, port) in enumerate(zip(services, ports, strict=True))
    ]


def server_of(service: Service) -> Server:
    if (name := package_name(service.spec)) not in _SERVERS:
        raise ServiceError(f"{name[:100]} is not among the services {', '.join(_SERVERS)}.")
    if not re.fullmatch(r"[\w.-]{1,253}", service.host, re.ASCII):
        raise ServiceError(f"{service.host[:100]!r} is not a host name.")
    return _SERVERS[name]


def packages(service: Service) -> list[tuple[str, ...]]:
    """List the sets of packages that would do, best first."""
    _, wanted = split_spec(STAND_INS.get(package_name(service.spec), service.spec))
    own, *others = (server := server_of(service)).packages
    return [(own + version, *others) for version in choices(wanted, server.series)]


def address(service: Service) -> str:
    """Return the URL at which commands reach a service."""
    server = server_of(service)
    login = quote(service.user or server.user, safe="")
    if password := service.password or (service.root_password if login == "root" else None):
        login += f":{quote(password, safe='')}"
    where = f"{login and login + '@'}{service.host}:{service.port or server.port}"
    return f"{server.scheme}://{where}/{quote(_database(service), safe='')}"


def _database(service: Service) -> str:
    default = service.user or "postgres" if server_of(service) is _POSTGRESQL else ""
    return service.database or default
