"""The manual's SQL runs, and its reference is the catalog's."""

import re
import tempfile
from pathlib import Path

import psycopg
import pytest
from support.cluster import ROOT, give_to_server
from support.manual import run_page
from support.readme import run_readme

REFERENCE = (ROOT / "docs/reference.md").read_text()


def test_the_readme(new_db):
    assert run_readme(new_db(extension=False))


def test_the_tutorial(new_db, hook):
    db = new_db(extension=False)
    outbound = give_to_server(Path(tempfile.mkdtemp(dir=db.cluster.directory)))
    run_page(db, ROOT / "docs/tutorial.md", {"http://127.0.0.1:8000/": hook.url, "file:///tmp/": outbound.as_uri()})
    assert sorted(
        (request.json["type"], request.json["data"]["emplid"], request.json["data"].get("program"))
        for request in hook.requests[:-1]
    ) == [
        ("students.created", "1", "BIO"),
        ("students.created", "2", "ART"),
        ("students.deleted", "2", None),
        ("students.updated", "1", "MUS"),
    ]
    assert hook.requests[-1].json == {"emplid": "1"}
    assert (outbound / "roster_1.csv").read_text().splitlines() == ["action,emplid,name,program", "A,1,Ada,MUS"]


def test_the_reference_has_every_function_with_its_arguments(db):
    catalog = db.column("""SELECT format('%s(%s)', proname, array_to_string(proargnames[1:pronargs], ', '))
                           FROM pg_proc WHERE pronamespace = 'syncline'::regnamespace AND proname !~ '^_'""")
    first_cells = " ".join(re.findall(r"^\| (.*?) \|", REFERENCE, re.MULTILINE))
    assert sorted(re.findall(r"`(\w+\(.*?\))`", first_cells)) == sorted(catalog)


def test_the_reference_has_every_view_with_its_columns_and_every_setting(db):
    catalog = db("""SELECT relname::text, array_agg(attname::text ORDER BY attnum) FROM pg_class c JOIN pg_attribute ON attrelid = c.oid
                    WHERE relnamespace = 'syncline'::regnamespace AND relkind = 'v' AND relname !~ '^_' GROUP BY 1""")
    rows = re.findall(r"^\| `(\w+)` \| .*? \| (.*) \|$", REFERENCE.split("## Views")[1].split("## ")[0], re.MULTILINE)
    assert {view: re.findall(r"`(\w+)`", re.sub(r"\(.*?\)", "", columns)) for view, columns in rows} == dict(catalog)
    assert sorted(re.findall(r"^\| `(syncline\.\w+)`", REFERENCE, re.MULTILINE)) == db.column(
        "SELECT name FROM pg_settings WHERE name LIKE 'syncline.%' ORDER BY 1"
    )


def test_the_manual_has_every_option(site):
    site.tables().destination().call("create_destination", "out", "csv", "file:///nowhere/")
    documented = set(
        re.findall(
            r"`(\w+)`", "".join((ROOT / f"docs/{page}.md").read_text() for page in ("reference", "files", "operations"))
        )
    )
    for call in [
        """alter_destination('sms', options => '{"?": 1}')""",
        """alter_destination('out', options => '{"?": 1}')""",
        """create_sync('s', 'student', destination => 'sms', options => '{"?": 1}')""",
        """create_sync('s', 'student', destination => 'sms', options => '{"brake": {"?": 1}}')""",
        """create_sync('s', 'student', destination => 'out', options => '{"?": 1}')""",
    ]:
        with pytest.raises(psycopg.Error, match="Known keys") as refusal:
            site.db(f"SELECT syncline.{call}")
        assert set(re.findall(r"\w+", refusal.value.diag.message_hint.removeprefix("Known keys"))) <= documented
