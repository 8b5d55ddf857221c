"""Delta files when the sync, the clock or the source changes under them."""

import datetime
import time

import psycopg
import pytest
from test_files import files as files


def test_a_volatile_source_has_each_key_once(files):
    files.db("INSERT INTO t VALUES (1, 'x'); CREATE VIEW v AS SELECT *, clock_timestamp() AS extracted FROM t")
    files.begin("v").export()
    files.db("BEGIN; UPDATE t SET a = 'y'; INSERT INTO t VALUES (2, 'z')")
    assert files.cut() == (2, 1, 1, 0)
    files.db("COMMIT")
    assert files.db("SELECT action, key FROM syncline.export_rows('s')") == [("C", "1"), ("A", "2")]


def test_a_new_date_format_and_a_new_scale_are_changes(files):
    files.db("ALTER TABLE t ADD d date, ADD n numeric; INSERT INTO t VALUES (1, 'x', '2027-03-04', 1.5)")
    files.begin().export()
    files.call("alter_sync", "s", options={"date_format": "DD/MM/YYYY"})
    assert files.export().endswith(b"\r\nC,1,x,04/03/2027,1.5\r\n")
    files.db("UPDATE t SET n = 1.50")
    assert files.export().endswith(b"\r\nC,1,x,04/03/2027,1.50\r\n")


def test_a_kept_row_that_a_full_run_left_out_is_added_when_it_returns(files):
    files.db("INSERT INTO t VALUES (1, 'x'), (2, 'x')")
    files.begin(on_removed="keep").export()
    files.db("DELETE FROM t WHERE id = 2")
    assert files.export(", full => true") == b"action,id,a\r\nA,1,x\r\n"
    files.db("INSERT INTO t VALUES (2, 'x')")
    assert files.export() == b"action,id,a\r\nA,2,x\r\n"


def test_values_that_cannot_be_written_are_named(files):
    files.db("""ALTER TABLE t ADD m money, ADD j jsonb; INSERT INTO t VALUES (1, '"=1+1"', 0, NULL), (2, 'x', -5, NULL),
                (3, 'x', 0, (repeat('[', 64) || repeat(']', 64))::jsonb)""")
    written = files.begin(options={"quoting": "none"}).export(", allow_partial => true")
    assert written == b"action,id,a,m,j\r\nA,2,x,-$5.00,\r\n"
    assert files.db("SELECT key FROM syncline.problems ORDER BY 1") == [("1",), ("3",)]


def test_changes_that_would_break_the_history_are_refused(files):
    files.db("INSERT INTO t VALUES (1, 'x')")
    files.begin(key_columns=["a"]).export()
    with pytest.raises(psycopg.Error, match="cannot change its type"):
        files.call("alter_sync", "s", key_columns=["id"])
    with pytest.raises(psycopg.Error, match="has no tenant"):
        files.call("alter_destination", "sms", new_tenant=True)
    with pytest.raises(psycopg.Error, match="different for each run"):
        files.call("alter_sync", "s", options={"file_name": "{time}.csv"})
    files.call("alter_sync", "s", options={"file_name": "{date}{time}.csv"})
    with pytest.raises(psycopg.Error, match="already has the file name"):
        files.db("SELECT syncline.export('s') FROM generate_series(1, 20)")


def test_an_export_begun_before_midnight_does_not_lose_the_new_day(files):
    now = datetime.datetime.now(datetime.UTC)
    midnight = (now + datetime.timedelta(seconds=64)).replace(second=0, microsecond=0)
    zone = f"X+{midnight:%H:%M}"
    files.db("ALTER TABLE t ADD d date; CREATE VIEW v AS SELECT id FROM t WHERE d <= current_date")
    files.db("INSERT INTO t VALUES (1, 'hire', (%s AT TIME ZONE %s)::date)", midnight, zone)
    files.begin("v", time_zone=zone).export()
    files.db("BEGIN; SELECT 1")
    time.sleep(max(0, midnight.timestamp() - time.time()) + 1)
    files.cut()
    files.db("COMMIT")
    assert files.export(", full => true") == b"action,id\r\nA,1\r\n"


def test_a_removed_row_that_the_new_layout_cannot_hold_is_a_problem_like_any_other(files):
    files.db("INSERT INTO t VALUES (1, '李'), (2, '李')")
    files.begin().export()
    files.db("DELETE FROM t WHERE id = 1")
    files.wait().call("alter_sync", "s", options={"encoding": "LATIN1"})
    files.db("DELETE FROM t; INSERT INTO t VALUES (3, 'a')")
    assert files.export(", allow_partial => true") == b"action,id,a\r\nA,3,a\r\n"
    assert files.problems() == {"1": "invalid value", "2": "invalid value"}
    files.call("forget", "s", "1")
    files.call("alter_sync", "s", options={"encoding": "UTF8"})
    assert files.export().decode() == "action,id,a\r\nD,2,李\r\n"


def test_numbers_and_phones_are_not_taken_for_formulas(files):
    plain = ["+1 612-555-0111 x12", "+1 612 555 0111 Ext. 5", "+5.5e3", "-1.5E-3", "-5%", "-Infinity"]
    formulas = ["-x12", "+1+x12", "-1 x12|cmd", "+e1", "-2+3", "-SUM(1)"]
    files.db("INSERT INTO t SELECT n, a FROM unnest(%s::text[]) WITH ORDINALITY u(a, n)", plain + formulas)
    cells = [line.split(",")[2] for line in files.begin().export().decode().splitlines()[1:]]
    assert cells == plain + ["'" + text for text in formulas]


def test_a_paused_sync_and_a_strftime_pattern_are_named(files):
    files.begin().call("pause", "s")
    with pytest.raises(psycopg.Error, match='"s" is not running\n'):
        files.cut()
    with pytest.raises(psycopg.Error, match="a pattern of to_char"):
        files.call("alter_sync", "s", options={"date_format": "%Y%m%d"})
