"""Throw-away PostgreSQL clusters that load this checkout's build, with nothing installed on the machine."""

import contextlib
import os
import pwd
import shutil
import socket
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import psycopg

ROOT = Path(__file__).resolve().parents[2]
PG_CONFIG = os.environ.get("PG_CONFIG", "pg_config")
# PostgreSQL refuses to run as root.
ACCOUNT = pwd.getpwnam("nobody") if os.geteuid() == 0 else None


def pg_config(option: str, program: str = PG_CONFIG) -> str:
    return subprocess.check_output([program, option], text=True).strip()


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])


def private_megabytes(pid: int) -> float:
    with open(f"/proc/{pid}/status") as status:
        return next(int(line.split()[1]) for line in status if line.startswith("RssAnon")) / 1024


def give_to_server(path: Path) -> Path:
    if ACCOUNT:
        os.chown(path, ACCOUNT.pw_uid, ACCOUNT.pw_gid)
    return path


def eventually(condition: Callable[[], Any], seconds: float = 20) -> Any:
    """Polls for what syncline.wait() cannot tell, and returns the first true value."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"still {value!r} after {seconds} s")
        time.sleep(0.02)
    return value


class Installation:
    """A private copy of PostgreSQL with the extension in it. The server finds its files relative to itself."""

    def __init__(self, directory: Path, checkout: Path, program: str) -> None:
        self.directory, self._checkout, self._program = directory, checkout, program
        self.bin = Path(f"{directory}/stage{pg_config('--bindir', program)}")
        self.environment = {k: v for k, v in os.environ.items() if not k.startswith("PG")}
        self.environment |= {"LD_LIBRARY_PATH": pg_config("--libdir", program), "LC_ALL": "C"}
        self.environment["LD_PRELOAD"] = os.environ.get("SYNCLINE_TEST_PRELOAD", "")  # a sanitizer's run-time library

    def stage(self) -> None:
        stage = self.directory / "stage"
        subprocess.run(
            ["make", "-s", "install", f"DESTDIR={stage}", f"PG_CONFIG={self._program}"], cwd=self._checkout, check=True
        )
        for option in ("--sharedir", "--pkglibdir", "--bindir"):
            path = pg_config(option, self._program)
            self._link(Path(path), Path(f"{stage}{path}"))
        for program in ("postgres", "initdb", "pg_ctl"):  # these resolve their own symbolic links
            (self.bin / program).unlink()
            shutil.copy(Path(pg_config("--bindir", self._program), program), self.bin)
        subprocess.run(["chmod", "-R", "a+rX", stage], check=True)
        self.run("initdb", "-D", self.directory / "empty", "-U", "postgres", "-A", "trust", "-E", "UTF8", "-N")

    def _link(self, source: Path, target: Path) -> None:
        target.mkdir(parents=True, exist_ok=True)
        for entry in source.iterdir():
            if not (target / entry.name).exists():
                (target / entry.name).symlink_to(entry)
            elif entry.is_dir() and not (target / entry.name).is_symlink():
                self._link(entry, target / entry.name)

    def run(self, program: str, *arguments: object, environment: Mapping[str, str] | None = None) -> str:
        """Runs a program as the account that owns the clusters."""
        result = subprocess.run(
            [self.bin / program if (self.bin / program).exists() else program, *map(str, arguments)],
            env=self.environment | dict(environment or {}),
            user=ACCOUNT.pw_uid if ACCOUNT else None,
            group=ACCOUNT.pw_gid if ACCOUNT else None,
            cwd=self.directory,
            capture_output=True,
            text=True,
            errors="replace",
        )
        if result.returncode != 0:
            raise RuntimeError(f"{program} failed:\n{result.stdout}{result.stderr}")
        return result.stdout


@contextlib.contextmanager
def installation(checkout: Path = ROOT, program: str = PG_CONFIG) -> Iterator[Installation]:
    with tempfile.TemporaryDirectory(prefix="syncline-") as directory:
        os.chmod(directory, 0o755)
        staged = Installation(give_to_server(Path(directory)), checkout, program)
        staged.stage()
        yield staged


class Database:
    def __init__(self, cluster: "Cluster", name: str, user: str = "postgres") -> None:
        self.cluster, self.name, self.user = cluster, name, user
        self.dsn = f"host={cluster.directory} port={cluster.port} dbname={name} user={user}"
        self._connection: psycopg.Connection[Any] | None = None

    def connect(self, autocommit: bool = True) -> psycopg.Connection[Any]:
        return psycopg.connect(
            self.dsn,
            autocommit=autocommit,
            client_encoding="UTF8",
            prepare_threshold=None,
            cursor_factory=psycopg.ClientCursor,
        )

    @property
    def connection(self) -> psycopg.Connection[Any]:
        if self._connection is None or self._connection.closed:
            self._connection = self.connect()
        return self._connection

    def close(self) -> None:
        if self._connection is not None:
            self._connection.close()

    def rows(self, query: str, *parameters: object) -> list[tuple[Any, ...]]:
        cursor = self.connection.execute(query, parameters or None)
        return cursor.fetchall() if cursor.description is not None else []

    __call__ = rows

    def value(self, query: str, *parameters: object) -> Any:
        rows = self.rows(query, *parameters)
        return rows[0][0] if rows else None

    def column(self, query: str, *parameters: object) -> list[Any]:
        return [row[0] for row in self.rows(query, *parameters)]

    def psql(self, *arguments: object) -> None:
        psql = Path(pg_config("--bindir"), "psql")
        subprocess.run(
            [psql, "-X", "-q", "-v", "ON_ERROR_STOP=1", "-P", "pager=off", self.dsn, *map(str, arguments)],
            check=True,
        )


class Cluster:
    """Listens only on a socket in its own directory."""

    def __init__(self, staged: Installation, copy_of: "Cluster | None" = None, standby: bool = False) -> None:
        self.installation = staged
        self.directory = give_to_server(Path(tempfile.mkdtemp(dir=staged.directory)))
        self.data = self.directory / "data"
        self.port = 5432
        self.environment: dict[str, str] = {}
        self._databases: list[Database] = []
        if copy_of:
            options = ["-R"] if standby else []
            staged.run(
                "pg_basebackup",
                "-h",
                copy_of.directory,
                "-U",
                "postgres",
                "-D",
                self.data,
                "-c",
                "fast",
                "-N",
                *options,
            )
        else:
            staged.run("cp", "-r", staged.directory / "empty", self.data)
            self.configure(shared_preload_libraries="syncline", listen_addresses="", timezone="UTC")
        self.configure(unix_socket_directories=self.directory)

    def configure(self, **settings: object) -> None:
        with open(self.data / "postgresql.conf", "a") as file:
            file.writelines(f"{name.replace('__', '.')} = '{value}'\n" for name, value in settings.items())

    def control(self, *arguments: object) -> None:
        self.installation.run(
            "pg_ctl", "-D", self.data, "-l", self.directory / "log", *arguments, environment=self.environment
        )

    def start(self) -> "Cluster":
        self.control("start")
        return self

    def stop(self, mode: str = "fast") -> None:
        for database in self._databases:
            database.close()
        if (self.data / "postmaster.pid").exists():
            self.control("stop", "-m", mode)

    def restart(self, mode: str = "fast") -> None:
        self.stop(mode)
        self.start()

    def log(self) -> str:
        return (self.directory / "log").read_text(errors="replace")

    def database(self, name: str = "postgres", user: str = "postgres") -> Database:
        self._databases.append(Database(self, name, user))
        return self._databases[-1]

    def __enter__(self) -> "Cluster":
        return self

    def __exit__(self, *_: object) -> None:
        self.stop("immediate")
        shutil.rmtree(self.directory)
