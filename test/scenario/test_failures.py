"""Ways in which similar products have failed in production."""

import concurrent.futures
import gzip
import os
import shutil
import threading
import time

import psycopg
import pytest
from conftest import Broker, Site
from support.cluster import ROOT, eventually, private_megabytes
from support.sizes import SANITIZED, size
from vendors.server import Fault, Reply, Sink


@pytest.mark.sized
def test_a_worker_stopped_at_any_point_of_its_start_harms_no_session(own_site):
    site = own_site.tables(3).start()
    bystander = site.db.value("SELECT pg_backend_pid()")
    for n in range(size(12, 100)):
        site.db(f"CREATE DATABASE d{n}")
        other = Broker(site.db.cluster.database(f"d{n}"), site.vendor).begin()
        time.sleep(n % 25 / 1000)
        site.db(
            "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE backend_type = 'syncline worker' AND datname <> 'postgres'"
        )
        site.db(f"DROP DATABASE {other.db.name} WITH (FORCE)")
    assert len(site.do("UPDATE student SET program = 'ART'")) == 3
    assert site.db.value("SELECT pg_backend_pid()") == bystander


ODD_REPLIES = {
    "empty": b"",
    "not HTTP": b"\0\xff\x01garbage",
    "broken header": b"HTTP/1.1 200 OK\r\nno colon\r\n: \0\r\nContent-Length: -1\r\n\r\n",
    "cut short": b"HTTP/1.1 200 OK\r\nContent-Length: 100\r\n\r\n{",
    "endless headers": b"HTTP/1.1 200 OK\r\n" + b"A: b\r\n" * 200_000,
    "endless body": b"HTTP/1.1 200 OK\r\n\r\n" + b"x" * 20_000_000,
    "NUL and Latin-1": Reply(500, b"caf\xe9\0"),
    "gzip": Reply(500, gzip.compress(b"{}"), {"Content-Encoding": "gzip"}),
    "escaped NUL": Reply(500, b'{"detail": "\\u0000"}'),
    "deep": Reply(500, b"[" * 1_000_000),
}


def test_each_odd_reply_is_one_failed_attempt_of_the_same_worker(site, hook, new_db):
    site.tables(1).call("create_destination", "sms", "webhook", hook.url)
    broker = Broker(site.start().db, hook).begin().route()
    worker = site.worker()
    for name, reply in ODD_REPLIES.items():
        for change in (
            (lambda name=name: site.do("UPDATE student SET program = %s", name)),
            (lambda: broker.publish("x") and broker.wait()),
        ):
            before = len(hook.requests)
            hook.fail(1, Fault(reply=reply))
            change()
            assert len(hook.requests) == before + 2, name
    assert site.worker() == worker
    dump = site.db.cluster.directory / f"{site.db.name}.dump"
    site.db.cluster.installation.run("pg_dump", "-Fc", "-f", dump, site.db.dsn)
    site.db.cluster.installation.run("pg_restore", "-e", "-d", new_db(extension=False).dsn, dump)


@pytest.mark.sized
def test_a_burst_with_few_descriptors_arrives_whole_and_never_times_out_in_the_queue(new_cluster, hook):
    cluster = new_cluster()
    cluster.configure(max_files_per_process=100)
    hook.latency, hook.in_flight_limit = 0.05, 1000
    broker = (
        Broker(cluster.start().database(), hook)
        .begin()
        .route(node={"max_in_flight": 1000, "options": {"timeout": "1 s"}})
    )
    burst = size(1000, 100_000)
    broker.db("SELECT syncline.publish('op', n::text, n::text) FROM generate_series(1, %s) n", burst)
    assert len(broker.wait(timeout="10 min").bodies()) == burst and hook.most_in_flight <= 33


@pytest.mark.sized
def test_a_backlog_that_is_released_at_once_keeps_the_limits_and_all_its_records(new_cluster, new_vendor):
    rows, hook = size(5000, 1_000_000), new_vendor(Sink, windows={3: 400}, in_flight=8)
    site = Site(new_cluster().start().database(), hook)
    site.db("CREATE EXTENSION syncline; CREATE TABLE t (id int PRIMARY KEY)")
    site.call("create_destination", "sms", "webhook", hook.url, rate_limits={"3 s": 400}, max_in_flight=8)
    site.start("t").call("pause", "s")
    site.db("INSERT INTO t SELECT generate_series(1, %s)", rows)
    site.call("start", "s")
    memory = []

    def is_all_read():
        memory.append(private_megabytes(site.worker()))
        time.sleep(0.2)
        return len(hook.requests) > 400 and not site.db("SELECT FROM syncline._unread(1)")

    eventually(is_all_read, 600)
    site.call("pause", "s")
    eventually(lambda: site.status()["synced"] == len(hook.requests))
    assert (site.status()["pending"], hook.over_limit) == (rows - len(hook.requests), 0)
    assert max(memory) < 100 or SANITIZED


def test_the_workers_own_writes_set_off_autovacuum(new_cluster, hook):
    cluster = new_cluster()
    cluster.configure(autovacuum_naptime="1s")
    site = Site(cluster.start().database(), hook).tables(200)
    site.db("CREATE EXTENSION syncline")
    site.call("create_destination", "sms", "webhook", hook.url)
    site.start()
    eventually(lambda: site.db.value("SELECT pg_stat_get_autovacuum_count('syncline.record'::regclass) > 0"), 60)


@pytest.mark.parametrize(
    "fault",
    [None, Fault(reply=Reply(429, headers={"Retry-After": "60"})), Fault(until=threading.Event())],
    ids=["idle", "throttled", "in mid-call"],
)
def test_another_database_is_dropped_at_once(own_site, fault):
    site = own_site.tables(1).start()
    site.db("CREATE DATABASE other")
    site.vendor.fault = lambda _: fault
    site.db("UPDATE student SET program = 'ART'")
    eventually(lambda: len(site.vendor.writes) == 2)
    site.db("CHECKPOINT")  # the drop makes one too, which should not be what is timed
    started = time.monotonic()
    site.db("DROP DATABASE other")
    assert time.monotonic() - started < 2


def test_a_missing_standby_and_a_stalled_vendor_do_not_hold_up_shutdown(own_site):
    site = own_site.tables(3).start()
    site.vendor.fault = lambda _: Fault(until=threading.Event())
    site.db("UPDATE student SET program = 'ART' WHERE id = '1'")
    eventually(lambda: len(site.vendor.writes) == 4)
    site.db("ALTER SYSTEM SET synchronous_standby_names = 'absent'")
    site.db("SELECT pg_reload_conf(); SET synchronous_commit = local")
    time.sleep(0.3)
    site.db("UPDATE student SET program = 'ART' WHERE id = '2'")
    eventually(lambda: site.db("SELECT FROM pg_stat_activity WHERE wait_event = 'SyncRep'"))
    started = time.monotonic()
    site.db.cluster.stop()
    assert time.monotonic() - started < 5
    site.db.cluster.directory.joinpath("log").write_text(
        site.db.cluster.log().replace("WARNING:  canceling the wait for sync", "")
    )


@pytest.fixture
def cluster(new_cluster):
    """With a resolver of our own."""
    cluster = new_cluster()
    resolver = shutil.copy(ROOT / "build/slow_resolver.so", cluster.directory)
    cluster.environment["LD_PRELOAD"] = f"{os.environ.get('SYNCLINE_TEST_PRELOAD', '')} {resolver}"
    return cluster


def test_each_kind_of_network_failure_has_its_own_name(cluster, new_vendor):
    db = cluster.start().database()
    slow, down = new_vendor(Sink, latency=2), new_vendor(Sink)
    down.go_down()
    urls = {
        "DNS": "https://absent.invalid/",
        "connect": down.url,
        "timeout": slow.url,
    }
    db("CREATE EXTENSION syncline")
    for kind, url in urls.items():
        db("""SELECT syncline.create_destination(%s, 'webhook', %s, options => '{"timeout": "1 s"}')""", kind, url)
        assert db.value("SELECT problem FROM syncline.ping(%s)", kind).startswith(kind + ": ")


def test_a_stalled_lookup_delays_neither_others_nor_shutdown(cluster, vendor):
    site = Site(cluster.start().database(), vendor).tables(1).start()
    broker = (
        Broker(site.db, vendor).begin().route(node={"url": "https://stalled.invalid/", "options": {"timeout": "0.3 s"}})
    )
    broker.publish("x")
    eventually(lambda: site.db.value("SELECT attempts > 1 AND error LIKE '%Resolving%' FROM syncline.deliveries"))
    started = time.monotonic()
    assert len(site.do("UPDATE student SET program = 'ART'")) == 1
    cluster.stop()
    assert time.monotonic() - started < 3


def test_status_names_the_holder_of_an_old_snapshot(own_site):
    site = own_site.tables(1).start()
    with site.db.connect(autocommit=False) as holder:
        holder.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ; SELECT 1")
        site.db("DO $$ BEGIN FOR i IN 1..100001 LOOP PERFORM pg_current_xact_id(); COMMIT; END LOOP; END $$")
        assert (
            site.status()["state"] == "running"
            and f"process {holder.info.backend_pid} has held" in site.status()["reason"]
        )


def test_twenty_sessions_apply_the_same_definition(site, hook):
    site.tables(1)
    script = f"""SELECT syncline.create_destination('hook', 'webhook', '{hook.url}');
                 SELECT syncline.create_sync('s', 'student', destination => 'hook'); SELECT syncline.start('s');
                 SELECT syncline.create_operation('op'); SELECT syncline.create_routing('out', 'op', 'hook')"""

    def apply(_):
        with site.db.connect() as session:
            for statement in script.split(";"):
                session.execute(statement)

    with concurrent.futures.ThreadPoolExecutor(20) as pool:
        list(pool.map(apply, range(20)))
    assert len(site.wait().db("TABLE syncline.routings")) == len(hook.requests) == 1


def test_a_sessions_memory_stays_flat_over_calls_and_errors(site, hook):
    site.tables(1).start()
    Broker(site.db, hook).begin(format="xml")

    def megabytes_after(calls):
        site.db(f"""DO $$ BEGIN FOR i IN 1..{calls} LOOP
            PERFORM syncline.publish('op', '<a/>'); PERFORM syncline.payload('s', '1') WHERE i % 20 = 0;
            BEGIN PERFORM syncline.publish('op', '<a>'); EXCEPTION WHEN invalid_xml_document THEN END;
            UPDATE student SET program = i; ROLLBACK; END LOOP; END $$""")
        return private_megabytes(site.db.value("SELECT pg_backend_pid()"))

    first = megabytes_after(2000)
    assert megabytes_after(20_000) < first + 2 or SANITIZED


def test_input_past_the_limits_is_refused_under_a_memory_cap(own_site, hook):
    site = own_site.tables(1)
    site.db(
        "CREATE EXTENSION syncline; ALTER TABLE student ADD extra jsonb; SELECT syncline.create_destination('sms', 'webhook', %s)",
        hook.url,
    )
    broker = Broker(site.start().db, hook).begin(format="json")
    worker = site.worker()
    for pid in () if SANITIZED else (worker, site.db.value("SELECT pg_backend_pid()")):
        site.db.cluster.installation.run("prlimit", f"--pid={pid}", f"--data={400 << 20}")
    started = time.monotonic()
    site.db("""INSERT INTO student (id, program, extra) VALUES ('large', repeat('x', 17000000), NULL), (repeat('k', 1001), '', NULL),
                                                               ('deep', '', (repeat('[', 5000) || repeat(']', 5000))::jsonb)""")
    assert site.wait().problems() == {"large": "invalid value", "deep": "invalid value", None: "null key"}
    for body in "repeat('[', 16000000)", "repeat(' ', 50000000)", "repeat(' ', 250000000 + (random() * 0)::int)":
        with pytest.raises(psycopg.errors.ProgramLimitExceeded):
            broker.db(f"SELECT syncline.publish('op', {body})")
    hook.fail(1, Fault(reply=Reply(400, b"[" + b"[]," * 5_000_000 + b"[]]")))
    site.db("UPDATE student SET program = 'ART' WHERE id = '1'")
    assert site.wait().problems()["1"] == "refused by the vendor"
    assert time.monotonic() - started < 15 and site.worker() == worker


def test_answers_past_the_limits_fail_their_calls_under_a_memory_cap(own_site):
    site = own_site.tables(16).start()
    worker = site.worker()
    if not SANITIZED:
        site.db.cluster.installation.run("prlimit", f"--pid={worker}", f"--data={400 << 20}")
    for count, body in (
        (1, b"[" + b"{}," * 5_000_000 + b"{}]"),
        (1, b"[" * 1_000_000),
        (1, b'{"id": "\\u0000"'),
        (16, b" " * 20_000_000),
    ):
        site.vendor.fail(count, Fault(reply=Reply(200, body), apply=True), lambda request: request.method == "GET")
        first = site.db.value("SELECT count(*) + 1 FROM student")
        site.add(first, first + count - 1)
        site.wait().assert_equal_to_students()
    assert site.worker() == worker and "out of memory" not in site.db.cluster.log()
    assert site.db.value("SELECT count(*) FROM syncline.call WHERE error LIKE 'response: %'") > 0
