"""Delta files."""

import csv
import datetime
import hashlib
import io
import json
import os
import random
import tempfile
from pathlib import Path

import campus
import employees
import psycopg
import pytest
from conftest import Site
from support.cluster import eventually, give_to_server


class Files(Site):
    def __init__(self, db):
        super().__init__(db, None)
        self.directory = give_to_server(Path(tempfile.mkdtemp(dir=db.cluster.directory)))
        db("CREATE EXTENSION IF NOT EXISTS syncline; CREATE TABLE t (id int PRIMARY KEY, a text)")

    def begin(self, source="t", url=None, **arguments):
        if not self.db("TABLE syncline.destination"):
            self.call("create_destination", "sms", "csv", url or self.directory.as_uri())
        self.create(source, **arguments).call("start", "s")
        return self

    def cut(self, arguments=""):
        return self.db(f"SELECT * FROM syncline.export('s' {arguments})")[0]

    def export(self, arguments=""):
        run = self.cut(arguments)[0]
        self.wait()
        return (self.directory / self.db.value("SELECT file FROM syncline.exports WHERE run = %s", run)).read_bytes()

    def names(self):
        return sorted(path.name for path in self.directory.iterdir())


@pytest.fixture
def files(db):
    return Files(db)


def test_the_default_layout_and_its_report(files):
    files.db(
        """INSERT INTO t VALUES (10, NULL), (2, ''), (3, 'a,"b"\nc'), (4, ' é '), (5, '=1+1'), (6, '+1 612 555 0123'), (7, '-5'), (8, '@x')"""
    )
    first = files.begin().export()
    assert (
        first.decode()
        == 'action,id,a\r\nA,2,""\r\nA,3,"a,""b""\nc"\r\nA,4, é \r\nA,5,\'=1+1\r\nA,6,+1 612 555 0123\r\nA,7,-5\r\nA,8,\'@x\r\nA,10,\r\n'
    )
    assert files.db('SELECT file, "full", added, escaped, bytes, checksum, state FROM syncline.exports') == [
        ("s_1.csv", True, 8, 2, len(first), hashlib.sha256(first).hexdigest(), "delivered")
    ]
    assert (files.directory / "s_1.csv").stat().st_mode & 0o777 == 0o640

    files.db("UPDATE t SET a = 'gone' WHERE id = 7")
    files.wait().db(
        "UPDATE t SET a = '-5' WHERE id = 7; UPDATE t SET a = '' WHERE id = 10; DELETE FROM t WHERE id = 4; INSERT INTO t VALUES (1, 'x')"
    )
    assert files.db("SELECT key, action FROM syncline.plan('s')") == [
        ("1", "create"),
        ("10", "update"),
        ("4", "remove"),
    ]
    assert files.export().decode() == 'action,id,a\r\nA,1,x\r\nD,4, é \r\nC,10,""\r\n'
    assert files.export() == b"action,id,a\r\n"
    assert files.db("SELECT * FROM syncline.export_rows('s', 2)")[2] == ("C", "10", {"id": 10, "a": ""})
    assert files.db("SELECT run, action FROM syncline.export_history('s', '4')") == [(1, "A"), (2, "D")]

    files.db("UPDATE t SET a = 'y' WHERE id = 1; DELETE FROM t WHERE id > 3")
    assert files.cut(", full => true") == (4, 3, 0, 5)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        (
            {"delimiter": "tab", "line_end": "lf", "quoting": "all", "header": False},
            b'"A"\t"1"\t"=\xc3\xa9"\t"2027-03-04"\t\n'.replace(b'"=', b"\"'="),
        ),
        (
            {"encoding": "windows-1252", "verbatim": True, "date_format": "MM/DD/YYYY", "header": False},
            b"A,1,=\xe9,03/04/2027,\r\n",
        ),
        (
            {
                "bom": True,
                "order": ["n", "day"],
                "headings": {"id": "Employee ID"},
                "action_column": "op",
                "verbatim": True,
                "trailer": "T,{count}",
            },
            "\ufeffop,n,day,Employee ID,a\r\nA,,2027-03-04,1,=é\r\nT,1\r\n".encode(),
        ),
        (
            {
                "format": "fixed",
                "widths": {"id": 3, "a": 4, "day": 8, "n": 2},
                "date_format": "YYYYMMDD",
                "trailer": "T{count9}",
            },
            "A  1=é  20270304  \r\nT000000001\r\n".encode(),
        ),
        ({"format": "jsonl"}, b'{"action":"A","id":1,"a":"=\\u00e9","day":"2027-03-04","n":null}\n'),
    ],
)
def test_layout_options(files, options, expected):
    files.db(
        "ALTER TABLE t ADD day date, ADD n numeric; INSERT INTO t VALUES (1, '=é', '2027-03-04'); SET datestyle = German"
    )
    assert files.begin(options=options).export() == expected


def test_no_action_column_no_removals_names_and_empty_runs(files):
    files.db("INSERT INTO t VALUES (1, 'x'), (2, 'y')")
    files.begin(
        on_removed="keep",
        time_zone="UTC",
        options={"action_column": False, "file_name": "HR_{date}_{run6}.dat", "when_empty": "skip"},
    )
    assert files.export() == b"id,a\r\n1,x\r\n2,y\r\n"
    files.db("DELETE FROM t WHERE id = 2")
    assert files.cut() == (2, 0, 0, 0)
    day = files.db.value("SELECT to_char(cut_at, 'YYYYMMDD') FROM syncline.exports")
    assert (files.wait().names(), files.db.column("SELECT state FROM syncline.exports")) == (
        [f"HR_{day}_000001.dat"],
        ["delivered", "skipped"],
    )
    files.call("alter_sync", "s", options={"when_empty": "empty"})
    assert files.export() == b""


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"options": {"action_column": False}}, "on_removed"),
        ({"options": {"file_name": "../{run}"}}, "no slash"),
        ({"options": {"file_name": "same.csv"}}, "different for each run"),
        ({"options": {"format": "fixed"}}, "no width"),
        ({"options": {"encoding": "EBCDIC"}}, "LATIN1"),
        ({"options": {"prefix": "x"}}, "unknown key"),
        ({"options": {"daily_at": "noon"}}, "type time"),
        ({"options": {"headings": {"a": "action"}}}, "both be headed"),
        ({"on_removed": "clear"}, "cannot clear"),
    ],
)
def test_bad_options_are_refused(files, arguments, words):
    with pytest.raises(psycopg.Error, match=words):
        files.begin(**arguments)


@pytest.mark.parametrize(
    ("options", "value", "words"),
    [
        ({"encoding": "LATIN1"}, "李", "LATIN1 lacks"),
        ({"format": "fixed", "widths": {"id": 1, "a": 3}}, "four", "longer than its width of 3"),
        ({"quoting": "none"}, "a,b", "has the delimiter"),
    ],
)
def test_a_value_that_does_not_fit_is_named_and_never_cut(files, options, value, words):
    files.db("INSERT INTO t VALUES (1, 'ok'), (2, %s)", value)
    with pytest.raises(psycopg.errors.DataException, match=f'(?s)1 are rejected.*Key "2": column a "{value}".*{words}'):
        files.begin(options=options).cut()
    assert files.cut(", allow_partial => true") == (1, 1, 0, 0)
    assert files.db.value("SELECT omitted FROM syncline.exports") == 1
    files.db("UPDATE t SET a = 'ok'")
    assert files.cut() == (2, 1, 0, 0)


def test_the_brake_fails_an_export_until_approved(files):
    files.db("INSERT INTO t SELECT generate_series(1, 100)")
    files.begin().export()
    with pytest.raises(psycopg.errors.DataException, match="holds 100 rows"):
        files.db("TRUNCATE t; SELECT syncline.export('s')")
    files.db("TRUNCATE t")
    assert not files.call("wait", "s")
    assert files.cut(", allow_partial => true") == (2, 0, 0, 0)
    files.call("approve", "s")
    assert files.cut() == (3, 0, 0, 100)


def test_export_is_transactional(files):
    files.begin().export()
    files.db("INSERT INTO t VALUES (1, 'committed')")
    with files.db.connect(autocommit=False) as open_writer:
        open_writer.execute("INSERT INTO t VALUES (9, 'later')")
        files.db("BEGIN; INSERT INTO t VALUES (2, 'own'); SAVEPOINT p")
        assert files.cut() == (2, 2, 0, 0)
        files.db("ROLLBACK TO p; COMMIT")
        assert files.wait().names() == ["s_1.csv"]
        assert files.export() == b"action,id,a\r\nA,1,committed\r\nA,2,own\r\n"
    assert files.export() == b"action,id,a\r\nA,9,later\r\n"
    with pytest.raises(psycopg.Error, match="READ COMMITTED"):
        files.db("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT syncline.export('s')")


def test_each_run_is_one_snapshot_under_steady_writes(files):
    files.db("INSERT INTO t SELECT n, 0 FROM generate_series(1, 3000) n")
    files.begin(options={"verbatim": True})
    balances = {}
    with files.db.connect() as writer:
        writer.pgconn.send_query(b"""DO $$ BEGIN FOR n IN 1..1000000 LOOP
            UPDATE t SET a = a::int + 1 WHERE id = 1 + n % 1500; UPDATE t SET a = a::int - 1 WHERE id = 3000 - n % 1400; COMMIT; END LOOP; END $$""")
        for _ in range(8):
            balances |= {row["id"]: int(row["a"]) for row in csv.DictReader(io.StringIO(files.export().decode()))}
            assert sum(balances.values()) == 0
        files.db("SELECT pg_terminate_backend(%s)", writer.info.backend_pid)
        writer.close()
    assert any(balances.values())


@pytest.mark.parametrize("seed", range(4))
def test_replaying_the_runs_rebuilds_the_source(files, seed):
    rng = random.Random(seed)
    texts = [None, "", " ", "x", '"', ",", "\r\n", "\n", "=A1", "\\.", "é李", "NULL", "\\N"]
    files.db("""CREATE TABLE kind (k int PRIMARY KEY, name text); ALTER TABLE t ADD k int; CREATE TABLE copy (id int, half int, a text, name text);
                CREATE FUNCTION name_of(wanted int) RETURNS text LANGUAGE plpgsql STABLE AS 'BEGIN RETURN (SELECT name FROM public.kind WHERE k = wanted); END'""")
    files.db(
        "CREATE VIEW v AS SELECT "
        + [
            "id, id / 2 AS half, a, name FROM t LEFT JOIN kind USING (k)",
            "id, id AS half, a, name FROM t LEFT JOIN kind USING (k)",
            "id, id AS half, a, name_of(k) AS name FROM t",
            "id, k AS half, a, name FROM t JOIN kind USING (k)",
        ][seed]
    )
    files.begin("v", key_columns=["id", "half"], options={"verbatim": True, "brake": False})
    for _ in range(12):
        for _ in range(rng.randint(0, 8)):
            key, kind, text = rng.randint(1, 15), rng.randint(1, 3), rng.choice(texts)
            files.db(
                *rng.choice(
                    [
                        (
                            "INSERT INTO t VALUES (%s, %s, %s) ON CONFLICT (id) DO UPDATE SET a = excluded.a, k = excluded.k",
                            key,
                            text,
                            kind,
                        )
                    ]
                    * 4
                    + [
                        (
                            "INSERT INTO kind VALUES (%s, %s) ON CONFLICT (k) DO UPDATE SET name = excluded.name",
                            kind,
                            text,
                        ),
                        ("DELETE FROM t WHERE id = %s", key),
                        ("BEGIN; SELECT syncline.export('s'); ROLLBACK",),
                        ("SELECT syncline.wait('s')",),
                    ]
                )
            )
        content = files.export(rng.choice(["", "", "", ", full => true"]))
        files.db("CREATE TEMP TABLE run (action text, LIKE copy)")
        with files.db.connection.cursor().copy("COPY run FROM STDIN (FORMAT csv, HEADER)") as copy:
            copy.write(content)
        files.db("""DELETE FROM copy c USING run r WHERE (c.id, c.half) = (r.id, r.half);
                    INSERT INTO copy SELECT id, half, a, name FROM run WHERE action <> 'D'; DROP TABLE run""")
        assert files.db("TABLE copy ORDER BY 1") == files.db("TABLE v ORDER BY 1")


def test_schedules_and_retention(files):
    files.db("INSERT INTO t VALUES (1, 'x')")
    soon = datetime.datetime.now(datetime.UTC) + datetime.timedelta(seconds=3)
    files.begin(time_zone="X+5", options={"daily_at": f"{soon - datetime.timedelta(hours=5):%H:%M:%S}"}).wait()
    assert files.names() == []
    eventually(lambda: files.names() == ["s_1.csv"])
    files.call("alter_sync", "s", options={"daily_at": None, "every": "1 s", "retention": "1500 ms"})
    eventually(lambda: "s_4.csv" in files.names())
    eventually(lambda: files.db.value("SELECT min(run) FROM syncline.exports") > 2)
    with pytest.raises(psycopg.Error, match="no kept run 1"):
        files.db("SELECT syncline.export_rows('s', 1)")
    files.db("INSERT INTO t VALUES (2, 'y'); ALTER TABLE t DISABLE TRIGGER syncline_capture")
    files.stalls("disabled")


def test_forget_erases_a_key_from_kept_runs(files):
    files.db("INSERT INTO t VALUES (1, 'private'), (2, 'other')")
    files.begin().export()
    files.db("DELETE FROM t WHERE id = 1")
    files.export()
    files.call("forget", "s", "1")
    dump = files.db.cluster.installation.run("pg_dump", files.db.dsn)
    assert ("private" in dump, b"private".hex() in dump) == (False, False)
    assert files.db.column("SELECT key FROM syncline.export_rows('s', 1)") == ["2"]


def test_changes_that_the_worker_has_read_stay_pending_and_net_out_until_the_export(files):
    files.db("INSERT INTO t VALUES (1, 'a'), (2, 'a'), (3, 'a'), (6, 'a')")
    files.begin(options={"brake": False}).export()
    for change in (
        "UPDATE t SET a = 'b' WHERE id < 3; INSERT INTO t VALUES (4, 'a'), (5, 'a'); DELETE FROM t WHERE id IN (3, 6)",
        "UPDATE t SET a = CASE id WHEN 1 THEN 'a' ELSE 'c' END; DELETE FROM t WHERE id = 4; INSERT INTO t VALUES (3, 'a')",
    ):
        files.db(change)
        files.wait()
    assert files.db("SELECT key, action, changes -> 'a' FROM syncline.plan('s')") == [
        ("2", "update", {"old": "a", "new": "c"}),
        ("5", "create", {"old": None, "new": "c"}),
        ("6", "remove", None),
    ]
    assert files.db("SELECT key, state, synced_at IS NULL FROM syncline.records ORDER BY 1") == [
        ("1", "synced", False),
        ("2", "pending", False),
        ("3", "synced", False),
        ("5", "pending", True),
        ("6", "pending", False),
    ]
    assert (files.status()["pending"], files.status()["synced"]) == (3, 2)
    assert files.export() == b"action,id,a\r\nC,2,c\r\nA,5,c\r\nD,6,a\r\n"
    assert (files.status()["pending"], files.status()["synced"]) == (0, 4)


def test_a_key_left_out_after_the_worker_read_it_is_not_exported(files):
    files.db("INSERT INTO t VALUES (1, 'a'), (2, 'a')")
    files.begin().wait().call("alter_sync", "s", options={"only_keys": ["2"]})
    assert files.export() == b"action,id,a\r\nA,2,a\r\n"


def test_a_forced_row_goes_out_once_however_often_it_is_read(files):
    files.db("INSERT INTO t VALUES (1, 'a'), (2, 'a')")
    files.begin().export()
    files.db("DELETE FROM t WHERE id = 1; SELECT syncline.resync_all('s', force => true)")
    files.wait().call("resync", "s", "2")
    assert files.wait().export() == b"action,id,a\r\nD,1,a\r\nC,2,a\r\n"
    files.call("alter_sync", "s", options={"delimiter": ";"})
    assert files.export() == b"action;id;a\r\n"


def test_the_first_load_of_a_limited_sync_is_not_a_mass_create(files):
    files.db("INSERT INTO t SELECT generate_series(1, 30)")
    files.begin(options={"only_keys": [str(n) for n in range(1, 31)], "brake": {"creates": True}}).wait()
    assert files.cut() == (1, 30, 0, 0)


def test_the_key_may_change_its_type_before_the_first_export(files):
    files.db("INSERT INTO t VALUES (1, 'a')")
    files.begin(key_columns=["a"]).wait().call("alter_sync", "s", key_columns=["id"])
    assert files.export() == b"action,id,a\r\nA,1,a\r\n"


def test_leaving_out_a_column_changes_no_row(files):
    files.db("ALTER TABLE t ADD b text; INSERT INTO t VALUES (1, 'a', 'b'), (2, 'a', 'b')")
    files.begin().export()
    files.call("alter_sync", "s", columns=["id", "a"])
    files.db("DELETE FROM t WHERE id = 2")
    assert files.export() == b"action,id,a\r\nD,2,a\r\n"
    files.call("alter_sync", "s", columns=["id", "a", "b"])
    assert files.export() == b"action,id,a,b\r\nC,1,a,b\r\n"


def test_rows_that_fail_an_export_can_be_approved_though_no_trigger_saw_them(files):
    files.db("INSERT INTO t SELECT generate_series(1, 100)")
    files.db("CREATE FUNCTION opaque() RETURNS SETOF t LANGUAGE plpgsql AS 'BEGIN RETURN QUERY TABLE public.t; END'")
    files.db("CREATE VIEW v AS SELECT * FROM opaque()")
    files.begin("v").export()
    files.db("DELETE FROM t WHERE id > 50")
    with pytest.raises(psycopg.Error, match="the brake holds 50 rows"):
        files.cut()
    assert not files.call("wait", "s")
    assert files.call("approve", "s") == 50
    assert files.cut() == (2, 0, 0, 50)


def test_the_employees_example_on_the_day_of_a_hire_and_a_termination(files):
    campus.load(files.db, 1)
    os.environ["PGTZ"] = "X+12"
    try:
        employees.load(files.db, 99, files.directory)
    finally:
        del os.environ["PGTZ"]
    assert files.db("SELECT added FROM syncline.export('employees')") == [(107,)]
    # A day later, as far as the sync can tell.
    files.db("SELECT syncline.alter_sync('employees', time_zone => 'X-12'), syncline.export('employees')")
    assert [
        (action, json.loads(key)[0]) for action, key, _ in files.db("SELECT * FROM syncline.export_rows('employees')")
    ] == [("A", "E0000002"), ("D", "E0000003")]
