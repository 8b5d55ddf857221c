"""Runs syncline-gateway on loopback."""

import contextlib
import subprocess
from collections.abc import Iterator

from support.cluster import ROOT, Database


@contextlib.contextmanager
def gateway(db: Database, *options: object, megabytes: int | None = None) -> Iterator[str]:
    """Yields its URL. It connects as a role that has nothing but syncline_gateway, and may have a cap on its memory."""
    if not db.value("SELECT to_regrole('gateway')"):
        db("CREATE ROLE gateway LOGIN IN ROLE syncline_gateway")
    command = [str(ROOT / "build/syncline-gateway"), "--port", "0", *map(str, options), f"{db.dsn} user=gateway"]
    if megabytes:
        command = ["prlimit", f"--data={megabytes << 20}", *command]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            assert process.stdout
            yield process.stdout.readline().split()[-1]
        finally:
            process.terminate()
        if process.wait() != 0:
            raise RuntimeError(f"the gateway ended with {process.returncode}")
