"""Long work that no index can slice runs in a process of its own, and holds up nothing else."""

import contextlib
import os
import signal

import pytest
from conftest import Site
from support.cluster import eventually
from test_files import Files

# Stands for a slow query: it lasts for as long as the test holds a lock.
SLOW = """CREATE FUNCTION slow() RETURNS boolean LANGUAGE plpgsql IMMUTABLE AS $$ BEGIN
            WHILE NOT pg_try_advisory_xact_lock_shared(1) LOOP PERFORM pg_sleep(0.01); END LOOP; RETURN true; END $$;
          CREATE FUNCTION slow(text) RETURNS boolean LANGUAGE plpgsql IMMUTABLE AS 'BEGIN RETURN $1 <> ''7'' OR public.slow(); END'"""
COMPUTED = "CREATE VIEW computed AS SELECT 'c' || id AS id, program FROM big WHERE slow(id)"


def helpers(db):
    return db.column(
        "SELECT pid FROM pg_stat_activity WHERE backend_type = 'syncline helper' AND datname = %s", db.name
    )


@contextlib.contextmanager
def slowed(db):
    with db.connect() as holder:
        holder.execute("SELECT pg_advisory_lock(1)")
        yield


def is_stuck(db):
    return eventually(
        lambda: db.value(
            "SELECT pid FROM pg_stat_activity WHERE backend_type = 'syncline helper' AND datname = %s AND wait_event = 'PgSleep'",
            db.name,
        )
    )


def with_computed_source(site, hook):
    """Beside the sync `s`, `c` has a key that no index serves."""
    site.tables(3).start()
    site.db(f"""{SLOW}; CREATE TABLE big AS SELECT n::text AS id, 'BIO' AS program FROM generate_series(1, 5000) n;
                ANALYZE big; {COMPUTED}""")
    site.call("create_destination", "hook", "webhook", hook.url)
    return site.create("computed", "c", destination="hook")


def sent(hook):
    return {request.json["data"]["id"]: request.json["data"].get("program") for request in hook.requests}


def test_a_source_that_must_be_scanned_holds_up_no_other_sync(site, hook):
    with_computed_source(site, hook)
    with slowed(site.db):
        site.call("start", "c")
        is_stuck(site.db)
        assert len(site.do("UPDATE student SET program = 'ART' WHERE id = '1'")) == 1
        assert not site.call("wait", "c", "0.1 s")
        site.db("UPDATE big SET program = 'newer than the scan' WHERE id = '9'")
    site.wait("c")
    assert len(sent(hook)) == 5000 and sent(hook)["c9"] == "newer than the scan"
    assert len(hook.requests) <= 5001
    eventually(lambda: not helpers(site.db))


def with_unindexed_source(site, hook):
    site.tables(3).start()
    site.db(f"""{SLOW}; CREATE TABLE big AS SELECT n::text AS id, 'BIO' AS program FROM generate_series(1, 5000) n;
                ANALYZE big; CREATE VIEW unindexed AS SELECT * FROM big WHERE slow(id)""")
    site.call("create_destination", "hook", "webhook", hook.url)
    return site.start("unindexed", "c", destination="hook")


def test_a_key_that_changes_while_it_is_being_read_is_read_again(site, hook):
    with_unindexed_source(site, hook)
    with slowed(site.db):
        site.db("UPDATE big SET program = 'first' WHERE id = '7'")
        is_stuck(site.db)
        site.db("UPDATE big SET program = 'second' WHERE id = '7'")
        assert len(site.do("UPDATE student SET program = 'ART' WHERE id = '1'")) == 1
    site.wait("c")
    assert sent(hook)["7"] == "second" and len(hook.requests) <= 5002


def test_a_bulk_change_that_undoes_one_being_read_is_not_lost(site, hook):
    with_unindexed_source(site, hook)
    with slowed(site.db):
        site.db("UPDATE big SET program = 'ART' WHERE id = '7'")
        is_stuck(site.db)
        site.db("UPDATE big SET program = CASE id WHEN '7' THEN 'BIO' ELSE 'MUS' END WHERE id::int < 300")
        eventually(lambda: len(helpers(site.db)) == 2)
    site.wait("c")
    assert sent(hook) == dict(site.db("TABLE big"))


def test_long_scans_leave_a_slot_for_live_changes(new_cluster, vendor, hook):
    cluster = new_cluster()
    cluster.configure(max_worker_processes=8)
    site = with_unindexed_source(Site(cluster.start().database(), vendor), hook)
    site.db(f"{COMPUTED}; CREATE TABLE other AS TABLE big; ANALYZE other")
    site.start("other", "live", destination="hook")
    for name in "wxyz":
        site.create("computed", name, destination="hook")
    with slowed(site.db):
        site.db("SELECT syncline.start(name) FROM unnest('{w, x, y, z}'::text[]) name")
        eventually(lambda: len(helpers(site.db)) == 3)
        site.db("UPDATE other SET program = 'ART' WHERE id = '1'")
        site.wait("live")
        site.db("SELECT syncline.pause(name) FROM unnest('{w, x, y, z}'::text[]) name")
    assert sent(hook)["1"] == "ART"


def test_an_export_does_not_stop_a_rule(db):
    files = Files(db).begin()
    db(SLOW)
    with slowed(db):
        files.call("create_rule", "r", "s", query="SELECT 7 WHERE slow('7' || left(random()::text, 0))", every="1 s")
        running = is_stuck(db)
        files.export()
        assert is_stuck(db) == running


@pytest.mark.parametrize("victim", ["helper", "worker"])
def test_a_scan_whose_process_is_stopped_is_made_again(site, hook, victim):
    with_computed_source(site, hook)
    with slowed(site.db):
        site.call("start", "c")
        first = is_stuck(site.db)
        os.kill(first if victim == "helper" else site.worker(), signal.SIGTERM)
        eventually(lambda: is_stuck(site.db) != first)
        assert first not in helpers(site.db)
    site.wait("c")
    assert len(hook.requests) == len(sent(hook)) == 5000


def test_pause_and_drop_database_stop_a_helper(site, hook):
    with_computed_source(site, hook)
    admin = site.db.cluster.database()
    site.db(
        "CREATE OR REPLACE FUNCTION slow() RETURNS boolean LANGUAGE sql IMMUTABLE AS 'SELECT pg_sleep(600) IS NULL'"
    )
    site.call("start", "c")
    is_stuck(site.db)
    site.call("pause", "c")
    eventually(lambda: not helpers(site.db))
    site.call("start", "c")
    is_stuck(site.db)
    site.db.close()
    admin(f"DROP DATABASE {site.db.name}")
    assert not hook.requests


def test_status_says_when_there_is_no_slot_for_a_helper(new_cluster, vendor, hook):
    cluster = new_cluster()
    cluster.configure(max_worker_processes=2, max_logical_replication_workers=0)
    site = with_computed_source(Site(cluster.start().database(), vendor), hook)
    site.call("start", "c")
    site.stalls("Raise max_worker_processes", "c")
    assert len(site.do("UPDATE student SET program = 'ART' WHERE id = '1'")) == 1


def test_a_slow_rule_holds_up_no_live_change(site):
    site.tables(9).start().db(SLOW)
    with slowed(site.db):
        site.call("create_rule", "r", "s", query="SELECT id FROM student WHERE slow(id)", every="1 s")
        is_stuck(site.db)
        assert len(site.do("UPDATE student SET program = 'ART' WHERE id = '1'")) == 1
    eventually(lambda: site.db.value("SELECT last_count FROM syncline.rules WHERE rule = 'r'") == 9)


def test_a_scheduled_run_holds_up_no_other_sync(site):
    site.tables(3).start().db(SLOW)
    files = Files(site.db)
    site.db("CREATE FUNCTION opaque() RETURNS boolean LANGUAGE plpgsql AS 'BEGIN RETURN true; END'")
    site.db(
        "INSERT INTO t SELECT generate_series(1, 9); CREATE VIEW v AS SELECT * FROM t WHERE slow(id::text) AND opaque()"
    )
    site.call("create_destination", "out", "csv", files.directory.as_uri())
    site.start("v", "f", destination="out", options={"every": "3 s", "when_empty": "skip"})
    with slowed(site.db):
        is_stuck(site.db)
        assert len(site.do("UPDATE student SET program = 'ART' WHERE id = '1'")) == 1
    eventually(lambda: "f_1.csv" in files.names())
    assert (files.directory / "f_1.csv").read_text().count("\n") == 10


def test_create_sync_names_the_index_that_a_correlated_subquery_lacks(site):
    site.destination().db("""CREATE TABLE job AS SELECT (n / 3)::text AS id, date '2020-01-01' + n % 3 AS effdt, 'x' AS program FROM generate_series(1, 9000) n;
        ANALYZE job; CREATE VIEW v AS SELECT id, program FROM job j WHERE effdt = (SELECT max(effdt) FROM job m WHERE m.id = j.id)""")
    notices = []
    site.db.connection.add_notice_handler(lambda notice: notices.append(notice.message_primary))
    site.db("SELECT syncline.create_destination('hook', 'webhook', 'http://127.0.0.1:9/')")
    site.create("v", destination="hook")
    assert any("scans all of job for (id = j.id)" in notice for notice in notices)
    notices.clear()
    site.db("CREATE INDEX ON job (id, effdt)")
    site.create("v", "indexed", destination="hook")
    assert notices == []
