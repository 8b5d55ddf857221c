"""The launcher and workers as a DBA meets them."""

import concurrent.futures
import threading
import time

import psycopg
import pytest
from conftest import Site
from support.cluster import eventually
from support.every_call import EveryCall, not_called
from support.sizes import size
from vendors.server import Fault


def workers(db):
    return db.column("SELECT datname FROM pg_stat_activity WHERE backend_type = 'syncline worker' ORDER BY 1")


def stall(site):
    site.vendor.fault = lambda request: Fault(until=threading.Event()) if request.is_write else None
    before = len(site.vendor.writes)
    site.db("UPDATE student SET program = program || 'x'")
    eventually(lambda: len(site.vendor.writes) > before)
    site.vendor.fault = lambda _: None


def test_a_commit_wakes_the_worker(site):
    site.tables(1).start()
    for n in range(5):
        site.db("UPDATE student SET program = %s", str(n))
        eventually(lambda n=n: site.custom() == {"1": str(n)}, seconds=0.4)


@pytest.mark.sized
def test_an_idle_worker_is_silent(new_cluster, vendor):
    cluster = new_cluster()
    cluster.configure(autovacuum="off", bgwriter_delay="10s", wal_level="minimal", max_wal_senders=0)
    site = Site(cluster.start().database(), vendor).tables(3).start()
    snapshot = "SELECT pg_current_wal_insert_lsn(), pg_snapshot_xmax(pg_current_snapshot())"
    time.sleep(0.5)
    before = (site.db(snapshot), len(vendor.requests))
    time.sleep(size(3, 60))
    assert (site.db(snapshot), len(vendor.requests)) == before
    assert site.db.value("SELECT n_tup_ins FROM pg_stat_all_tables WHERE relid = 'syncline.record'::regclass") == 3


def test_without_the_preload_writes_are_captured(new_cluster, vendor):
    cluster = new_cluster()
    site = Site(cluster.start().database(), vendor).tables(2).start()
    cluster.configure(shared_preload_libraries="")
    cluster.restart()
    site.db("UPDATE student SET program = 'CHEM'")
    site.stalls("shared_preload_libraries")
    assert (site.status()["pending"], site.call("wait", "s")) == (2, False)
    cluster.configure(shared_preload_libraries="syncline")
    cluster.restart()
    eventually(lambda: site.custom() == {"1": "CHEM", "2": "CHEM"})


def test_each_database_with_work_has_a_worker_or_says_why_not(new_cluster, new_vendor):
    cluster = new_cluster()
    cluster.configure(max_worker_processes=3, max_logical_replication_workers=0)
    admin = cluster.start().database()
    admin("CREATE SCHEMA syncline; CREATE TABLE syncline.sync (lookalike int)")
    sites = []
    for name in "abc":
        admin(f"CREATE DATABASE {name}")
        sites.append(Site(cluster.database(name), new_vendor()).tables(1))
    sites[0].start()
    sites[1].start()
    sites[2].create().call("start", "s")
    sites[2].stalls("max_worker_processes")
    assert workers(admin) == ["a", "b"]
    sites[0].db("DROP EXTENSION syncline")
    sites[2].wait().assert_equal_to_students()
    assert "ERROR" not in cluster.log()


def test_terminated_and_cancelled_processes_carry_on(own_site):
    site = own_site.tables(1).start()
    for function, kind in [
        ("cancel", "worker"),
        ("terminate", "worker"),
        ("terminate", "launcher"),
        ("cancel", "launcher"),
        ("terminate", "worker"),
    ]:
        query = f"SELECT pg_{function}_backend(pid) FROM pg_stat_activity WHERE backend_type = 'syncline {kind}'"
        assert eventually(lambda query=query: site.db(query)) == [(True,)]
        site.do("UPDATE student SET program = program || 'x'")
        site.assert_equal_to_students()


@pytest.mark.parametrize(
    "command",
    ["DROP DATABASE busy", "ALTER DATABASE busy RENAME TO other", "CREATE DATABASE other TEMPLATE busy"],
)
def test_a_busy_worker_gives_way(new_cluster, vendor, command):
    cluster = new_cluster().start()
    admin = cluster.database()
    admin("CREATE DATABASE busy")
    site = Site(cluster.database("busy"), vendor).tables(3).start()
    stall(site)
    site.db.close()
    started = time.monotonic()
    admin(command)
    assert time.monotonic() - started < 3
    if "TEMPLATE" in command:
        site.wait().assert_equal_to_students()


def test_a_fast_shutdown_does_not_wait_for_the_vendor(own_site):
    site = own_site.tables(3).start()
    stall(site)
    started = time.monotonic()
    site.db.cluster.restart()
    assert time.monotonic() - started < 3
    site.wait().assert_equal_to_students()


def test_a_pause_survives_a_restart(own_site):
    site = own_site.tables(1).start()
    site.db("SELECT syncline.pause('s'); UPDATE student SET program = 'CHEM'")
    site.db.cluster.restart()
    site.worker()
    assert (site.status()["state"], site.call("wait", "s"), site.custom()) == ("paused", False, {"1": "BIO"})
    assert len(site.do("SELECT syncline.start('s')")) == 1


def test_drop_extension_under_load_leaves_no_trigger(site):
    site.db("""CREATE TABLE student (id text, first_name text, phone text, email text, program text) PARTITION BY HASH (id);
               CREATE TABLE part PARTITION OF student FOR VALUES WITH (MODULUS 1, REMAINDER 0)""")
    site.add(1, 50)
    stall(site.start())
    site.db(
        "BEGIN; UPDATE student SET program = 'LAST'; DROP EXTENSION syncline; COMMIT; UPDATE student SET program = 'AFTER'"
    )
    assert site.db("SELECT tgname FROM pg_trigger") == []
    eventually(lambda: site.db.name not in workers(site.db))
    site.start().assert_equal_to_students()


def test_drop_extension_fails_no_concurrent_write(site):
    site.tables(
        3
    ).start().db("""CREATE TABLE audited (n int); CREATE TABLE published (n int); SELECT syncline.audit('audited');
                                 SELECT syncline.create_operation('op'), syncline.publish_changes('published', 'op')""")
    writes = [
        "UPDATE student SET program = random() WHERE id = '{}'",
        "INSERT INTO audited VALUES ({})",
        "INSERT INTO published VALUES ({})",
    ]
    over = threading.Event()
    log_start = len(site.db.cluster.log())

    def write(n):
        with site.db.connect(autocommit=False) as session:
            while not over.is_set():
                for statement in writes[n:] + writes[:n]:
                    session.execute(statement.format(n + 1) + "; SELECT pg_sleep(0.005)")
                session.commit()
                time.sleep(0.02)

    with concurrent.futures.ThreadPoolExecutor(3) as pool:
        writers = [pool.submit(write, n) for n in range(3)]
        try:
            eventually(lambda: site.db.value("SELECT count(*) > 9 FROM published"))
            site.db("SET statement_timeout = '60 s'; DROP EXTENSION syncline")
        finally:
            over.set()
        assert [writer.exception() for writer in writers] == [None] * 3
    assert site.db("SELECT tgname FROM pg_trigger") == []
    eventually(lambda: site.db.name not in workers(site.db))
    assert not [line for line in site.db.cluster.log()[log_start:].splitlines() if "syncline: error" in line]


def test_drop_extension_waits_for_a_publisher_and_passes_a_foreign_partition(broker):
    broker.begin().db("""CREATE EXTENSION file_fdw; CREATE SERVER files FOREIGN DATA WRAPPER file_fdw;
        CREATE TABLE t (n int) PARTITION BY LIST (n); CREATE TABLE here PARTITION OF t DEFAULT;
        CREATE FOREIGN TABLE there PARTITION OF t FOR VALUES IN (0) SERVER files OPTIONS (filename '/dev/null');
        SELECT syncline.publish_changes('t', 'op')""")
    with broker.db.connect(autocommit=False) as writer, concurrent.futures.ThreadPoolExecutor(1) as pool:
        writer.execute("SELECT syncline.publish('op', 'x'); COMMIT; BEGIN; SELECT syncline.publish('op', 'x')")
        drop = pool.submit(broker.db, "DROP EXTENSION syncline")
        time.sleep(1.5)  # past the dropper's one look for a deadlock
        writer.execute("INSERT INTO t VALUES (1)")
        writer.commit()
        drop.result()
    assert broker.db("TABLE t") == [(1,)]


def test_a_slow_audit_retention_holds_up_no_sync(site):
    site.tables(1).start().db("""CREATE TABLE t (n int); SELECT syncline.audit('t', retention => '1 ms');
        CREATE FUNCTION slow() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN PERFORM pg_sleep(60); RETURN OLD; END';
        CREATE TRIGGER slow BEFORE DELETE ON audit_t FOR EACH ROW EXECUTE FUNCTION slow(); INSERT INTO t VALUES (1)""")
    eventually(
        lambda: site.db("SELECT FROM pg_stat_activity WHERE wait_event = 'PgSleep' AND datname = current_database()")
    )
    assert len(site.do("UPDATE student SET program = 'ART'")) == 1


def test_a_change_that_no_worker_has_seen_has_an_age(own_site):
    site = own_site.tables(1).start()
    site.db.cluster.configure(shared_preload_libraries="")
    site.db.cluster.restart()
    site.db("UPDATE student SET program = 'ART'")
    eventually(lambda: site.db.value("SELECT oldest_pending >= '1 s' FROM syncline.status"))


@pytest.mark.parametrize("call", ["wait('s')", "check_destination('sms')", "ping('sms')", "wait('op')"])
def test_a_session_that_waits_for_the_worker_can_be_cancelled(site, call):
    site.tables(1).start().db("SELECT syncline.create_operation('op'), syncline.create_routing('out', 'op', 'sms')")
    site.vendor.fault = lambda _: Fault(until=threading.Event())
    site.db("UPDATE student SET program = 'ART'; SELECT syncline.publish('op', 'x'); SET statement_timeout = '300ms'")
    started = time.monotonic()
    with pytest.raises(psycopg.errors.QueryCanceled):
        site.db(f"SELECT syncline.{call}")
    assert time.monotonic() - started < 3


def test_every_table_is_dumped_but_those_with_secrets(db):
    assert db.column("""SELECT relname::text FROM pg_class, pg_extension WHERE extname = 'syncline' AND relnamespace = extnamespace
                        AND relkind IN ('r', 'S') AND pg_class.oid <> ALL (extconfig) ORDER BY 1""") == [
        "credential",
        "secret",
    ]


def test_keys_that_the_databases_encoding_sorts_otherwise_all_arrive(new_db, vendor):
    site = Site(new_db("ENCODING 'WIN1252' TEMPLATE template0 LOCALE 'C'"), vendor).tables(1).start()
    site.do("INSERT INTO student (id, phone) VALUES ('Öberg', '6125550101'), ('Šimek', '6125550102')")
    assert set(vendor.by_key) == {"1", "Öberg", "Šimek"}


@pytest.mark.parametrize("is_broad", [False, True])
def test_every_function_and_view_works_with_an_empty_search_path(db, hook, is_broad):
    db(f"ALTER DATABASE {db.name} SET search_path = ''; SET search_path = ''")
    every_call = EveryCall(db, hook.url, 20, is_broad)
    assert db.value("SELECT syncline.wait('s')") and len(hook.requests) == 20
    every_call.fill_queue()
    for _, query in every_call.queries():
        db(query)
    assert not_called(db) == []


def test_hostile_defaults_and_lookalikes_change_nothing(site):
    site.tables(2).db(f"""ALTER DATABASE {site.db.name} SET default_transaction_isolation = 'serializable';
        ALTER DATABASE {site.db.name} SET default_transaction_read_only = on;
        ALTER DATABASE {site.db.name} SET statement_timeout = 1; ALTER DATABASE {site.db.name} SET datestyle = 'German';
        ALTER TABLE student ADD a date DEFAULT '2027-01-02'; CREATE TEMP TABLE sync (); CREATE TEMP TABLE record (); SET search_path = ''""")
    site.start("public.student").do("UPDATE public.student SET program = 'CHEM'")
    assert (site.custom()["1"], site.custom("a")["1"]) == ("CHEM", "2027-01-02")
