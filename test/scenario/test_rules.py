"""Rules, on tables that only rules can see: writes go to `hidden`, which the source reads through a function."""

import psycopg
import pytest
from support.cluster import eventually


@pytest.fixture
def blind(site):
    site.tables(6).db("""CREATE TABLE hidden AS SELECT id, program FROM student;
        CREATE FUNCTION program_of(who text) RETURNS text LANGUAGE plpgsql STABLE
          AS 'BEGIN RETURN (SELECT program FROM public.hidden WHERE id = who); END';
        CREATE VIEW v AS SELECT id, phone, program_of(id) AS program FROM student;
        CREATE TABLE "PS_AUDIT" ("AUDIT_STAMP" timestamp, "EMPLID" text)""")
    return site.start("v", time_zone="UTC")


def run(site, rule):
    taken = site.call("run_rule", rule)
    site.wait()
    return taken


def changed(site):
    return sorted(key for key, program in site.custom().items() if program != "BIO")


def test_every_sync_has_a_stale_rule_and_an_opaque_one_a_scan_rule(blind):
    assert blind.db("SELECT rule, kind, every::text, stale_after::text FROM syncline.rules ORDER BY 1") == [
        ("s_scan", "scan", "00:05:00", None),
        ("s_stale", "stale", "01:00:00", "7 days"),
    ]
    blind.db(
        "UPDATE hidden SET program = 'X' WHERE id = '2'; UPDATE syncline.rules SET every = '1 s' WHERE kind = 'scan'"
    )
    eventually(lambda: changed(blind) == ["2"])
    blind.call("alter_rule", "s_scan", enabled=False)
    blind.stalls("no rule looks for its changes")
    blind.do("CREATE OR REPLACE VIEW v AS SELECT id, phone, program FROM student")
    assert blind.db.column("SELECT kind FROM syncline.rules") == ["stale"]


def test_what_a_limit_cuts_from_a_scan_is_taken_next_time(blind):
    blind.db("UPDATE hidden SET program = 'X' WHERE id <> '3'")
    blind.call("alter_rule", "s_scan", adhoc_limit=2)
    for count, total in [(2, 2), (2, 4), (2, 5), (0, 5)]:
        run(blind, "s_scan")
        if total == 2:  # changes again, but has had its turn
            blind.db("UPDATE hidden SET program = 'Y' WHERE id = '1'")
        assert (blind.db.value("SELECT last_count FROM syncline.rules WHERE kind = 'scan'"), len(changed(blind))) == (
            count,
            total,
        )


def test_an_audit_rule_loses_neither_equal_stamps_nor_late_commits(blind):
    def change(keys, stamp):
        blind.db("UPDATE hidden SET program = program || 'x' WHERE id = ANY (%s)", keys)
        blind.db('INSERT INTO "PS_AUDIT" SELECT %s, unnest(%s::text[])', stamp, keys)

    blind.call(
        "create_rule",
        "r",
        "s",
        source='"PS_AUDIT"',
        key_columns=["emplid"],
        overlap="1 hour",
        adhoc_limit=2,
        enabled=False,
    )
    change(["1", "2", "3"], "2020-01-01 12:00")
    assert (run(blind, "r"), changed(blind)) == (2, ["1", "2"])
    assert blind.db.value("SELECT waiting FROM syncline.rules WHERE rule = 'r'") == 1
    assert [run(blind, "r"), run(blind, "r")] == [1, 0]

    change(["1"], "2020-01-01 12:00")
    change(["4"], "2020-01-01 11:30")
    change(["5"], "2020-01-01 10:00")
    assert (run(blind, "r"), changed(blind), blind.custom()["1"]) == (2, ["1", "2", "3", "4"], "BIOxx")

    change(["6"], "2999-01-01")  # a wrong stamp must not move the watermark past all others
    assert run(blind, "r") == 1
    change(["2"], "2020-01-02")
    assert (run(blind, "r"), blind.custom()["2"]) == (1, "BIOxx")

    blind.call("alter_rule", "s_stale", stale_after="0")
    run(blind, "s_stale")
    assert "5" in changed(blind)


def test_a_query_rule_takes_turns_under_its_scheduled_limit(blind):
    blind.db("UPDATE hidden SET program = 'X'")
    blind.call("create_rule", "r", "s", query="SELECT id FROM hidden WHERE id < '6';", every="1 s", row_limit=2)
    eventually(lambda: len(changed(blind)) == 5)
    assert blind.db("SELECT last_count, last_run IS NOT NULL FROM syncline.rules WHERE rule = 'r'") == [(2, True)]
    assert run(blind, "r") == 5

    blind.db("ALTER TABLE hidden RENAME TO elsewhere")
    blind.stalls('rule "r" fails')
    blind.call("alter_rule", "r", enabled=False)
    assert blind.status()["state"] == "running"


def test_the_stale_rule_takes_the_oldest_under_its_limit(blind):
    blind.db("UPDATE hidden SET program = 'X'")
    assert (run(blind, "s_stale"), changed(blind), blind.db.value("SELECT bool_or(stale) FROM syncline.records")) == (
        0,
        [],
        False,
    )
    blind.call("alter_rule", "s_stale", stale_after="1 ms", adhoc_limit=4)
    assert blind.db.value("SELECT bool_and(stale) FROM syncline.records")
    assert (run(blind, "s_stale"), len(changed(blind))) == (4, 4)
    assert (run(blind, "s_stale"), len(changed(blind))) == (4, 6)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"kind": "cron"}, "audit, query, scan, stale"),
        ({"kind": "scan", "query": "SELECT 1"}, "has no query"),
        ({"query": "SELECT 1, 2"}, "returns 2 columns"),
        ({"query": "DELETE FROM hidden RETURNING id"}, "syntax error"),
        ({"source": '"PS_AUDIT"'}, "key_columns"),
        ({"source": "hidden"}, "stamp_column"),
        ({"kind": "scan", "every": "0"}, "at least a second"),
    ],
)
def test_a_bad_rule_is_refused(blind, arguments, words):
    with pytest.raises(psycopg.Error, match=words):
        blind.call("create_rule", "r", "s", **arguments)


def test_audit_retention_needs_no_sync(db):
    db("CREATE TABLE t (n int); SELECT syncline.audit('t', retention => '1 day'); INSERT INTO t VALUES (1), (2)")
    db(
        "UPDATE audit_t SET audit_stamp = now() - interval '2 days' WHERE n = 1; SELECT syncline.audit('t', retention => '25 hours')"
    )
    eventually(lambda: db.column("SELECT n FROM audit_t") == [2])
