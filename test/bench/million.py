"""A million records: rescans, delta files and the console."""

import time

from harness import medians, nginx, peak_megabytes, report, seconds, wait, worker_pid
from support.cluster import eventually, give_to_server

ROWS = 1_000_000
UNREAD = "SELECT FROM syncline.sync s WHERE (SELECT count(*) FROM syncline.record WHERE stage = 1) < 990000 OR EXISTS (SELECT FROM syncline._unread(s.id))"
# As sites do it by hand.
RECIPE = """TRUNCATE fresh; INSERT INTO fresh TABLE person; COPY (TABLE fresh EXCEPT TABLE old ORDER BY 1) TO '{}/by_hand.csv' CSV HEADER;
            TRUNCATE old; INSERT INTO old TABLE fresh"""


def memory_of_exports(db):
    peaks = []
    for rows in 2000, 20_000:
        db(f"""CREATE TABLE long_{rows} AS SELECT n AS id, repeat(md5(n::text), 320) FROM generate_series(1, {rows}) n;
               ALTER TABLE long_{rows} ADD PRIMARY KEY (id); SELECT syncline.create_sync('long_{rows}', 'long_{rows}', destination => 'files')""")
        db.close()

        def export(name=f"long_{rows}"):
            db("SELECT syncline.start(%s), syncline.export(%s)", name, name)
            wait(db, name)

        peaks.append(peak_megabytes([db.value("SELECT pg_backend_pid()"), worker_pid(db)], export))
    sizes = db.column("SELECT bytes / 1e6 FROM syncline.exports WHERE sync ~ '^long' ORDER BY 1")
    (session, worker), (later_session, later_worker) = peaks
    report(
        f"Most memory for files of {sizes[0]:.0f} and {sizes[1]:.0f} MB",
        f"session {session:.0f} and {later_session:.0f} MB, worker {worker:.0f} and {later_worker:.0f}",
        "",
        "level",
        later_session < session + 10 and later_worker < worker + 10,
    )


def all_pending(db):
    """Behind a quota of 5,000 calls an hour."""
    with nginx(db.cluster.directory) as url:
        db("""SELECT syncline.create_destination('slow', 'webhook', %s, rate_limits => '{"1 hour": 5000}')""", url)
        db("SELECT syncline.create_sync('slow', 'person', destination => 'slow'), syncline.start('slow')")
        (memory,) = peak_megabytes([worker_pid(db)], lambda: eventually(lambda: time.sleep(1) or not db(UNREAD), 600))
    pending = db.value("SELECT pending FROM syncline.status")
    report(f"Worker's most memory, up to {pending:,} waiting for quota", f"{memory:.0f} MB", "", "100", memory < 100)
    took = 1000 * medians(3, status=lambda: seconds(lambda: db("TABLE syncline.status")))["status"]
    report("`status` then", f"{took:.0f} ms", "", "50", took <= 50)


def run(db):
    (outbound := db.cluster.directory / "outbound").mkdir()
    give_to_server(outbound)
    db(f"""CREATE TABLE person (emplid text PRIMARY KEY, name text, address text, email text, phone text, n int);
           INSERT INTO person SELECT lpad(n::text, 8, '0'), 'Family' || n || ', Given', n || ' Elm Street, Minneapolis', 'e' || n || '@example.edu', 6122000000 + n, 0
           FROM generate_series(1, {ROWS}) n; CREATE TABLE fresh (LIKE person); CREATE TABLE old AS TABLE person;
           SELECT syncline.create_destination('files', 'csv', '{outbound.as_uri()}')""")
    db("VACUUM ANALYZE")
    db("SELECT syncline.create_sync('s', 'person', destination => 'files'), syncline.start('s')")
    report("First reading of a million rows", f"{seconds(lambda: wait(db, 's')):.0f} s")

    def export():
        db("SELECT syncline.export('s')")
        file = outbound / db.value("SELECT file FROM syncline.exports ORDER BY run DESC LIMIT 1")
        while not file.exists():
            db("SELECT pg_sleep(0.001)")

    report("First export of them", f"{seconds(export):.0f} s")
    wait(db, "s")
    db("VACUUM ANALYZE")

    def rescan():
        db("SELECT syncline.resync_all('s')")
        wait(db, "s")

    before = db.value("SELECT pg_current_wal_insert_lsn()")
    t = medians(
        3,
        ours=lambda: seconds(rescan),
        hashing=lambda: seconds(
            lambda: db("SET max_parallel_workers_per_gather = 0; SELECT max(md5(p::text)) FROM person p")
        ),
    )
    wal = float(db.value("SELECT pg_current_wal_insert_lsn() - %s", before)) / 3 / 1024
    report(
        "Rescan of a million unchanged rows",
        f"{t['ours']:.2f} s, {wal:.0f} kB of WAL",
        f"hashing them {t['hashing']:.2f} s",
        "3 times, 1 MB",
        t["ours"] <= 3 * t["hashing"] and wal < 1024,
    )
    db("RESET max_parallel_workers_per_gather")

    for query, target in [
        ("TABLE syncline.status", 50),
        ("SELECT * FROM syncline.trace('s', '00500000')", None),
        ("SELECT syncline.payload('s', '00500000')", None),
        ("TABLE syncline.problems", None),
        ("SELECT * FROM syncline.records WHERE key = '00500000'", None),
        ("SELECT count(*) FROM syncline.plan('s')", None),
    ]:
        took = 1000 * medians(3, query=lambda query=query: seconds(lambda: db(query)))["query"]
        report(f"`{query}`", f"{took:.0f} ms", "", target or "", target and took <= target)

    def delta(title, times):
        def ours(absorbed):
            db("UPDATE person SET n = n + 1 WHERE emplid LIKE '%00'")
            if absorbed:
                wait(db, "s")
            took = seconds(export)
            wait(db, "s")
            return took

        def by_hand():
            return seconds(lambda: db(RECIPE.format(outbound)))

        t = medians(3, later=lambda: ours(True), at_once=lambda: ours(False), by_hand=by_hand)
        for name, when in ("later", "once the worker has read the change"), ("at_once", "straight after the change"):
            ratio = t["by_hand"] / t[name]
            baseline = f"NEW minus OLD {t['by_hand']:.1f} s"
            report(
                f"{title}, {when}", f"{t[name]:.2f} s ({ratio:.1f} times)", baseline, f"{times} times", ratio >= times
            )

    delta("Export of 1% of a million rows, to the file in place", 40)
    # A system catalog has no triggers, so every export must scan.
    db(
        "CREATE VIEW unwatched AS SELECT * FROM person WHERE EXISTS (SELECT FROM pg_am); SET client_min_messages = warning"
    )
    db("SELECT syncline.alter_sync('s', source => 'unwatched'); SELECT syncline.alter_rule('s_scan', every => '1 day')")
    wait(db, "s")
    delta("The same from a source that must be scanned", 3)
    memory_of_exports(db)
    db("SELECT syncline.drop_sync(sync) FROM syncline.status")
    db("VACUUM")
    all_pending(db)
