"""Steady churn with mixed outcomes: memory, table sizes, and a snapshot that is held for five minutes."""

import time

from delivery import start
from harness import nginx, report, seconds, worker_megabytes
from support.cluster import private_megabytes

ROWS = 100_000
MIXED = {
    "http": "split_clients $request_id $fate { 3% 400; 0.2% 503; * 204; }",
    "answer": "if ($fate = 400) { return 400; } if ($fate = 503) { return 503; } return 204;",
}
SIZE = "SELECT sum(pg_total_relation_size(oid)) / 1e6 FROM pg_class WHERE relnamespace = 'syncline'::regnamespace AND relkind = 'r'"


def run(db):
    db.cluster.configure(autovacuum_naptime="5s")  # as the history's retention is, it is scaled to a run of minutes
    db.cluster.restart()
    with nginx(db.cluster.directory, **MIXED) as url:
        start(db, "churn", url, ROWS)
        db("""SELECT syncline.alter_destination('churn', options => '{"history": "10 s"}')""")

        def one_round():
            """Not with `wait`, which holds a snapshot itself."""
            db("UPDATE churn SET n = n + 1")
            while db.value("SELECT pending FROM syncline.status") > 0:
                time.sleep(0.2)

        rounds = [(seconds(one_round), worker_megabytes(db), float(db.value(SIZE))) for _ in range(10)]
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
        usual = sum(took for took, *_ in rounds[5:]) / 5
        with db.connect(autocommit=False) as holder:
            holder.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ; SELECT 1")
            held = []
            while sum(held) < 300:
                held.append(seconds(one_round))
        report(
            "Throughput in the fifth minute of a held snapshot",
            f"{usual / held[-1]:.0%}, after {len(held)} changes of each record",
            f"{ROWS / usual:,.0f}/s without",
            "80%",
            usual / held[-1] >= 0.8,
        )

    db("SELECT syncline.pause('churn')")
    peaks = {}
    db(
        "CREATE TABLE plain (LIKE churn); CREATE FUNCTION nothing() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NULL; END'"
    )
    db("CREATE TRIGGER t AFTER INSERT ON plain FOR EACH ROW EXECUTE FUNCTION nothing()")
    for table in "plain", "churn":
        with db.connect() as writer:
            writer.execute(f"BEGIN; INSERT INTO {table} SELECT -n FROM generate_series(1, 5000000) n")
            peaks[table] = private_megabytes(writer.info.backend_pid)
            writer.execute("ROLLBACK")
    report(
        "A writer's memory in a five-million-row transaction",
        f"{peaks['churn']:.0f} MB",
        f"with an empty trigger {peaks['plain']:.0f}",
        "10 more at most",
        peaks["churn"] < peaks["plain"] + 10,
    )
