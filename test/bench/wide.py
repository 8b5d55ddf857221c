"""Every public function and view at three sizes, and sources and vendors that nothing was tuned to."""

import contextlib
import re
import subprocess
import time

from harness import nginx, report, seconds, wait
from support.cluster import ROOT, give_to_server
from support.gateway import gateway
from support.tls import self_signed
from vendors.server import Sink

SIZES = 1000, 100_000, 1_000_000
# In an order in which each works. Those with a star may take longer as there is more.
CALLS = """
plan('s')*; payload('s', '7'); show_request('s', '7'); trace('s', '7'); resync('s', '7'); retry('s'); resync_all('s'); wait('s', '9 min')*;
approve('s'); pause('s'); rekey('s', '8', '0'); alter_sync('s', on_removed => 'keep'); watch('s', 't', NULL); start('s'); wait('s', '9 min')*; forget('s', '7');
check_destination('hook'); ping('hook'); alter_destination('hook', max_in_flight => 64); set_environment('production');
set_secret('x', 'y'); drop_secret('x'); set_credential('hook', 'a benchmark token'); receive('op.v1', '{}', credential => 'a benchmark token');
create_rule('r', 's', query => 'SELECT 7'); alter_rule('r', every => '1 h'); run_rule('r'); drop_rule('r');
create_connector('c', (SELECT definition FROM syncline.connector WHERE name = 'webhook')); drop_connector('c');
create_sync('f', 't', destination => 'out'); start('f'); export('f')*; wait('f', '9 min')*; export_rows('f')*; export_history('f', '7'); redeliver('f', 1);
flatten('dated'); audit('dated'); drop_audit('dated'); create_queue('q'); alter_queue('q', retention => '1 day'); create_operation('ask', 'sync', 'q');
alter_operation('ask', format => 'json'); create_routing('ask', 'ask', 'hook'); alter_routing('ask', log_level => 'status'); request('ask', '{}');
publish('op', '{}'); publish_changes('dated', 'op'); unpublish_changes('dated', 'op'); resume_queue('q'); pause_queue('q');
edit(:last, '{}'); resubmit(:last); cancel(:last); :views; cancel(queue => 'op')*;
drop_credential('hook'); drop_routing('ask')*; drop_operation('ask'); drop_queue('q'); drop_routing('in')*; drop_routing('out')*; drop_operation('op')*;
drop_sync('f')*; drop_sync('s')*; drop_destination('out'); create_destination('x', 'inbound'); drop_destination('hook')*"""
VIEWS = """status sources problems rules quota exports routings queues* responses* records* messages* deliveries*"""
SOURCES = {
    "200 columns": ("SELECT * FROM broad", "{id}"),
    "a key of three columns": ("SELECT * FROM triple", "{a, b, c}"),
    "UNION ALL": (
        "SELECT id, name FROM t WHERE id % 2 = 0 UNION ALL SELECT id, upper(name) FROM t WHERE id % 2 = 1",
        "{id}",
    ),
    "a window over all rows": ("SELECT id, rank() OVER (ORDER BY name) FROM t", "{id}"),
    "a computed key over a join and an aggregate": (
        "SELECT 'k' || id AS id, string_agg(b, ',' ORDER BY b) FROM t JOIN triple ON a = id GROUP BY 1",
        "{id}",
    ),
}


def tables(db, rows):
    db(f"""CREATE TABLE t AS SELECT n AS id, 'Name' || n AS name FROM generate_series(1, {rows}) n; ALTER TABLE t ADD PRIMARY KEY (id);
           CREATE TABLE dated (id int, effdt date, PRIMARY KEY (id, effdt)); ANALYZE""")


def time_calls(db, rows, url):
    """A sync with that many records delivered, and a paused queue with as many messages in a thousand lanes."""
    (outbound := db.cluster.directory / f"out{rows}").mkdir()
    tables(db, rows)
    db(f"""SELECT syncline.create_destination('hook', 'webhook', '{url}'), syncline.create_destination('out', 'csv', '{give_to_server(outbound).as_uri()}');
           SELECT syncline.create_sync('s', 't', destination => 'hook'), syncline.start('s'), syncline.create_operation('op'), syncline.pause_queue('op');
           SELECT syncline.create_routing('out', 'op', 'hook'), syncline.create_routing('in', 'op', sender => 'hook'), syncline.set_credential('hook', 'a benchmark token')""")
    times = {"the first load*": seconds(lambda: wait(db, "s"))}
    last = db.value("SELECT max(syncline.publish('op', '{}', (n %% 1000)::text)) FROM generate_series(1, %s) n", rows)
    while db("SELECT FROM syncline.arrival WHERE message_id = %s AND queue_id = 1", last):
        time.sleep(0.2)
    db("VACUUM ANALYZE")
    with gateway(db) as address:
        posts = [ROOT / "build/bare_loop", address + "op.v1", "1000", "Authorization: Bearer a benchmark token"]
        times["1,000 posts to the gateway"] = seconds(
            lambda: subprocess.run(posts, check=True, stdout=subprocess.DEVNULL)
        )
    for number, call in enumerate(CALLS.replace(":views", "; ".join(VIEWS.split())).split(";")):
        if "rekey" in call:  # a webhook gives no ids
            db(
                "UPDATE syncline.record SET remote_id = 'x' WHERE (sync_id, key) = (1, '8'); UPDATE t SET id = 0 WHERE id = 8"
            )
        query = f"SELECT count(x::text) FROM syncline.{call.strip().rstrip('*').replace(':last', str(last))} x"
        times[f"{re.sub(r'[(].*[)]', '()', call.strip())} {number}"] = seconds(lambda query=query: db(query))
    return times


def functions_and_views(db, url):
    by_size = []
    for rows in SIZES:
        db(f"CREATE DATABASE d{rows}")
        with contextlib.closing(db.cluster.database(f"d{rows}")) as sized:
            sized("CREATE EXTENSION syncline; SET client_min_messages = error")
            by_size.append(time_calls(sized, rows, url))
        db(f"DROP DATABASE d{rows} WITH (FORCE)")
    public = db.column("SELECT proname FROM pg_proc WHERE pronamespace = 'syncline'::regnamespace AND proname !~ '^_'")
    report("Public functions not timed", ", ".join(name for name in public if f"{name}(" not in CALLS))
    for name in by_size[0]:
        small, middle, large = (1000 * times[name] for times in by_size)
        # Ten times the rows may also have outgrown the shared buffers. Quadratic would be a hundred times.
        met = large < 30 * middle + 50 if "*" in name else large < 2 * small + 50
        report(
            re.sub(r"\*| \d+$", "", name),
            f"{small:,.0f}, {middle:,.0f}, {large:,.0f} ms",
            "",
            "linear" if "*" in name else "level",
            met,
        )


def load(db, source, destination="hook", key="{id}"):
    db("SELECT syncline.create_sync('s', %s, %s, %s), syncline.start('s')", source, key, destination)
    took = seconds(lambda: wait(db, "s"))
    assert db.value("SELECT synced FROM syncline.status WHERE sync = 's'") == db.value(f"SELECT count(*) FROM {source}")
    db("SELECT syncline.drop_sync('s')")
    return took


def shapes(db, url):
    db(f"SELECT syncline.create_destination('hook', 'webhook', '{url}'); SET client_min_messages = error")
    times = {name: [] for name in SOURCES}
    for rows in 2000, 20_000:
        db("DROP TABLE IF EXISTS t, dated, broad, triple CASCADE")
        db(f"""CREATE TABLE broad AS SELECT n AS id, {", ".join(f"'v' || n AS c{c}" for c in range(199))} FROM generate_series(1, {rows}) n;
               CREATE TABLE triple AS SELECT n AS a, 'b' || n % 7 AS b, date '2020-01-01' + n % 300 AS c, n FROM generate_series(1, {rows}) n;
               ALTER TABLE broad ADD PRIMARY KEY (id); ALTER TABLE triple ADD PRIMARY KEY (a, b, c)""")
        tables(db, rows)
        for name, (query, key) in SOURCES.items():
            db(f"DROP VIEW IF EXISTS v; CREATE VIEW v AS {query}")
            times[name].append(load(db, "v", key=key))
    for name, (small, large) in times.items():
        report(
            f"First load of 2,000 and 20,000 rows: {name}",
            f"{small:.2f} and {large:.2f} s",
            "",
            "linear",
            large < 20 * small,
        )

    plain = load(db, "t")
    key, certificate = self_signed(db.cluster.directory / "vendor")
    with nginx(db.cluster.directory / "..", tls=(key, certificate)) as secure:
        db(
            "SELECT syncline.create_destination('tls', 'webhook', %s, options => jsonb_build_object('ca_file', %s))",
            secure,
            str(certificate),
        )
        report("20,000 rows over HTTPS", f"{load(db, 't', 'tls'):.2f} s", f"over HTTP {plain:.2f} s")
    db("CREATE VIEW few AS SELECT * FROM t WHERE id <= 2000")
    with contextlib.closing(Sink(latency=0.2)) as slow:
        db("SELECT syncline.create_destination('slow', 'webhook', %s)", slow.url)
        report("2,000 rows to a vendor that takes 200 ms", f"{load(db, 'few', 'slow'):.1f} s", "64 at a time 6.3 s")
    db(
        "SELECT syncline.create_sync('s' || n, 'few', '{id}', 'hook'), syncline.start('s' || n) FROM generate_series(1, 50) n"
    )
    took = seconds(lambda: [wait(db, f"s{n}") for n in range(1, 51)])
    report(
        "50 syncs of 2,000 rows",
        f"{100_000 / took:,.0f}/s; `status` {1000 * seconds(lambda: db('TABLE syncline.status')):.0f} ms",
        f"one sync {20_000 / plain:,.0f}/s",
    )
    db("SELECT syncline.drop_sync('s' || n) FROM generate_series(1, 50) n")


def run(db):
    with nginx(db.cluster.directory) as url:
        shapes(db, url)
        functions_and_views(db, url)
