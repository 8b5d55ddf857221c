"""Every public function and view at three sizes, and sources and vendors that nothing was tuned to."""

import contextlib
import functools
import re
import subprocess

from harness import medians, nginx, report, seconds, wait
from support.cluster import ROOT
from support.every_call import TOKEN, EveryCall
from support.gateway import gateway
from support.tls import self_signed
from vendors.server import Sink

SIZES = {"narrow": (1000, 100_000, 1_000_000), "200 columns and a key of two": (1000, 10_000, 100_000)}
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


def time_calls(db, url, rows, is_broad):
    every_call = EveryCall(db, url, rows, is_broad)
    times = {"the first load*": seconds(lambda: wait(db, "s"))}
    every_call.fill_queue()
    db("VACUUM ANALYZE")
    with gateway(db) as address:
        posts = [ROOT / "build/bare_loop", address + "op.v1", "1000", f"Authorization: Bearer {TOKEN}"]
        times["1,000 posts to the gateway"] = seconds(
            lambda: subprocess.run(posts, check=True, stdout=subprocess.DEVNULL)
        )
    return times | {name: seconds(functools.partial(db, query)) for name, query in every_call.queries()}


def functions_and_views(db, url, shape):
    by_size = []
    for rows in SIZES[shape]:
        name = f"d{rows}_{len(shape)}"
        db(f"CREATE DATABASE {name}")
        with contextlib.closing(db.cluster.database(name)) as sized:
            sized("CREATE EXTENSION syncline; SET client_min_messages = error")
            by_size.append(time_calls(sized, url, rows, shape != "narrow"))
        db(f"DROP DATABASE {name} WITH (FORCE)")
    report(f"**{shape}**", ", ".join(f"{rows:,}" for rows in SIZES[shape]) + " rows")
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
        db("DROP TABLE IF EXISTS t, broad, triple CASCADE")
        db(f"""CREATE TABLE broad AS SELECT n AS id, {", ".join(f"'v' || n AS c{c}" for c in range(199))} FROM generate_series(1, {rows}) n;
               CREATE TABLE triple AS SELECT n AS a, 'b' || n % 7 AS b, date '2020-01-01' + n % 300 AS c, n FROM generate_series(1, {rows}) n;
               ALTER TABLE broad ADD PRIMARY KEY (id); ALTER TABLE triple ADD PRIMARY KEY (a, b, c);
               CREATE TABLE t AS SELECT n AS id, 'Name' || n AS name FROM generate_series(1, {rows}) n; ALTER TABLE t ADD PRIMARY KEY (id); ANALYZE""")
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
    report("50 syncs of 2,000 rows", f"{100_000 / took:,.0f}/s", f"one sync {20_000 / plain:,.0f}/s")
    took = 1000 * medians(3, status=lambda: seconds(lambda: db("TABLE syncline.status")))["status"]
    report("`status` then", f"{took:.0f} ms", "", "50", took <= 50)
    db("SELECT syncline.drop_sync('s' || n) FROM generate_series(1, 50) n")


def run(db):
    with nginx(db.cluster.directory) as url:
        shapes(db, url)
        for shape in SIZES:
            functions_and_views(db, url, shape)
