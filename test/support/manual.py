"""Runs the SQL of a page of the manual, against stand-ins."""

import os
import re
from pathlib import Path

from support.cluster import Database


def run_page(db: Database, page: Path, replacements: dict[str, str]) -> None:
    script = "\n".join(re.findall(r"```sql\n(.*?)```", page.read_text(), re.DOTALL))
    for old, new in replacements.items():
        if old not in script:
            raise ValueError(f"{page.name} no longer has {old}")
        script = script.replace(old, new)
    if strays := set(re.findall(r"\w+://[^']*", script)) - set(replacements.values()):
        raise ValueError(f"{page.name} would call {strays}")
    (file := db.cluster.directory / f"{db.name}.sql").write_text(script)
    db.psql("-o", os.devnull, "-f", file)
