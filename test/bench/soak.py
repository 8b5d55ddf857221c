"""Steady churn with mixed outcomes: memory, table sizes, and a snapshot that is held for five minutes."""

import functools
import statistics
import time

from delivery import start
from harness import nginx, peak_megabytes, report, worker_megabytes
from support.cluster import private_megabytes

ROWS = 100_000
MIXED = {
    "http": "split_clients $request_id $fate { 3% 400; 0.2% 503; * 204; }",
    "answer": "if ($fate = 400) { return 400; } if ($fate = 503) { return 503; } return 204;",
}
BUSY = "SELECT EXISTS (TABLE syncline.change_log) OR EXISTS (TABLE syncline.backlog) OR (SELECT sum(pending) > 0 FROM syncline.tally)"
SIZE = "SELECT sum(pg_total_relation_size(oid)) / 1e6 FROM pg_class WHERE relnamespace = 'syncline'::regnamespace AND relkind = 'r'"


def session_memory(db):
    """Half of the calls raise an error."""
    loop = """DO $$ BEGIN FOR i IN 1..{} LOOP PERFORM syncline.publish('op', '{{}}'); PERFORM syncline.payload('churn', i::text) WHERE i % 200 = 0;
              BEGIN PERFORM syncline.publish('op', '{{'); RAISE 'it was taken'; EXCEPTION WHEN data_exception THEN END; END LOOP; END $$"""
    db("SELECT syncline.create_operation('op', format => 'json')")
    sizes = []
    for calls in 10_000, 1_000_000:
        for _ in range(calls // 10_000):
            db(loop.format(5000))
        sizes.append(private_megabytes(db.value("SELECT pg_backend_pid()")))
    report(
        "A session's memory after 10,000 and a million calls",
        f"{sizes[0]:.1f} and {sizes[1]:.1f} MB",
        "",
        "flat",
        sizes[1] < sizes[0] + 2,
    )


def one_round(db):
    """From the commit. Not with `wait`, which holds a snapshot itself."""
    db("UPDATE churn SET n = n + 1")
    started = time.perf_counter()
    while db.value(BUSY):
        time.sleep(0.2)
    return time.perf_counter() - started


def held_snapshot(db):
    one_round(db)  # with the first load
    usual = statistics.mean(one_round(db) for _ in range(5))
    with db.connect(autocommit=False) as holder:
        holder.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ; SELECT 1")
        rounds, until = [], time.monotonic() + 300
        while time.monotonic() < until:
            rounds.append((one_round(db), time.monotonic()))
    overall = usual / statistics.mean(took for took, _ in rounds)
    late = usual / statistics.mean(took for took, ended in rounds if ended > until - 60)
    report(
        "Throughput in the fifth minute of a held snapshot",
        f"{late:.0%}, after {len(rounds)} changes of each record; {overall:.0%} over all five",
        f"{ROWS / usual:,.0f}/s without",
        "80%",
        late >= 0.8,
    )


def steady_churn(db):
    """Retention and autovacuum are scaled to a run of minutes."""
    db.cluster.configure(autovacuum_naptime="5s")
    db.cluster.restart()
    db("""SELECT syncline.alter_destination('churn', options => '{"history": "10 s"}')""")
    rounds = [(one_round(db), worker_megabytes(db), float(db.value(SIZE))) for _ in range(10)]
    _, memory, sizes = zip(*rounds, strict=True)
    report(
        "Worker's memory after 200,000 and a million mixed outcomes",
        f"{memory[1]:.1f} and {memory[-1]:.1f} MB",
        "",
        "flat",
        memory[-1] < memory[1] + 2,
    )
    report(
        "Our tables after 600,000 and a million",
        f"{sizes[5]:.0f} and {sizes[-1]:.0f} MB",
        "",
        "level",
        sizes[-1] < 1.2 * sizes[5],
    )


def run(db):
    with nginx(db.cluster.directory, **MIXED) as url:
        for part in held_snapshot, steady_churn:
            db("DROP EXTENSION syncline; DROP TABLE IF EXISTS churn; CREATE EXTENSION syncline")
            start(db, "churn", url, ROWS)
            part(db)

    db("SELECT syncline.pause('churn')")
    session_memory(db)
    peaks = {}
    db(
        "CREATE TABLE plain (LIKE churn); CREATE FUNCTION nothing() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NULL; END'"
    )
    db("CREATE TRIGGER t AFTER INSERT ON plain FOR EACH ROW EXECUTE FUNCTION nothing()")
    for table in "plain", "churn":
        with db.connect() as writer:
            insert = f"BEGIN; INSERT INTO {table} SELECT -n FROM generate_series(1, 5000000) n; ROLLBACK"
            (peaks[table],) = peak_megabytes([writer.info.backend_pid], functools.partial(writer.execute, insert))
    report(
        "A writer's most memory in a five-million-row transaction",
        f"{peaks['churn']:.0f} MB",
        f"with an empty trigger {peaks['plain']:.0f}",
        "10 more at most",
        peaks["churn"] < peaks["plain"] + 10,
    )
