"""What triggers cost the transactions that fire them."""

import re

from harness import medians, report, seconds

ROWS, TRANSACTIONS = 300_000, 20_000
BASELINES = """
CREATE TABLE changed (id int, at timestamptz DEFAULT now()); CREATE INDEX ON changed (at);
CREATE TABLE audit_by_hand (audit_oprid text, audit_stamp timestamptz, audit_actn char(1), id int, name text, n int);
CREATE FUNCTION by_statement() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN INSERT INTO changed SELECT id FROM fresh; RETURN NULL; END';
CREATE FUNCTION by_row() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN INSERT INTO changed VALUES (NEW.id); RETURN NULL; END';
CREATE FUNCTION audit_by_hand() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
  IF OLD IS DISTINCT FROM NEW THEN
    INSERT INTO audit_by_hand VALUES (current_user, clock_timestamp(), 'K', OLD.*), (current_user, clock_timestamp(), 'N', NEW.*);
  END IF; RETURN NULL; END $$;
CREATE EXTENSION pgq; SELECT pgq.create_queue('q');
SELECT syncline.create_destination('nowhere', 'webhook', 'http://127.0.0.1:9/')"""
TRIGGER = "CREATE TRIGGER t AFTER UPDATE ON {0} "
CONTENDERS = {
    "none": "SELECT",
    "statement": TRIGGER + "REFERENCING NEW TABLE AS fresh EXECUTE FUNCTION by_statement()",
    "row": TRIGGER + "FOR EACH ROW EXECUTE FUNCTION by_row()",
    "pgq": TRIGGER + "FOR EACH ROW EXECUTE FUNCTION pgq.jsontriga('q')",
    "capture": "SELECT syncline.create_sync('s', '{0}', destination => 'nowhere')",
    "by_hand": TRIGGER + "FOR EACH ROW EXECUTE FUNCTION audit_by_hand()",
    "audit": "SELECT syncline.audit('{0}')",
}


def run(db):
    db(BASELINES)
    for name, attach in CONTENDERS.items():
        db(
            f"CREATE TABLE t_{name} (id int PRIMARY KEY, name text, n int) WITH (fillfactor = 45, autovacuum_enabled = off)"
        )
        db(
            f"INSERT INTO t_{name} SELECT n, 'Name' || n, 0 FROM generate_series(1, {ROWS}) n; {attach.format('t_' + name)}"
        )

    def added(statement, count, rounds, names):
        def timed(name):
            db(f"VACUUM t_{name}")
            db("TRUNCATE changed, audit_by_hand, audit_t_audit")
            return seconds(lambda: db(statement.format(f"t_{name}")))

        times = medians(rounds, **{name: lambda name=name: timed(name) for name in ["none", *names]})
        return {name: (times[name] - times["none"]) / count * 1e6 for name in names}

    def wal(name):
        before = db.value("SELECT pg_current_wal_insert_lsn()")
        db(f"UPDATE t_{name} SET n = n + 1")
        return float(db.value("SELECT pg_current_wal_insert_lsn() - %s", before)) / ROWS

    # With no worker, whose own work would count in the WAL and take the other core from some contenders only.
    db.cluster.configure(shared_preload_libraries="", max_wal_size="8GB")
    db.cluster.restart()
    t = added("UPDATE {} SET n = n + 1", ROWS, 7, [name for name in CONTENDERS if name != "none"])
    report(
        "Capture, a row of a 300,000-row UPDATE",
        f"{t['capture']:.2f} µs",
        f"statement trigger {t['statement']:.2f}, row trigger {t['row']:.1f}, PgQ {t['pgq']:.1f}",
        "half of the first",
        t["capture"] <= t["statement"] / 2,
    )
    report(
        "`audit`, the same",
        f"{t['audit']:.2f} µs",
        f"in PL/pgSQL {t['by_hand']:.1f}",
        "half",
        t["audit"] <= t["by_hand"] / 2,
    )
    bytes_added = wal("capture") - wal("none")
    report("Capture, WAL a row", f"{bytes_added:.0f} bytes", "", "30", bytes_added <= 30)

    db("TRUNCATE syncline.change_log")
    db.cluster.configure(shared_preload_libraries="syncline", max_wal_size="1GB")
    db.cluster.restart()
    db("SET synchronous_commit = off")  # or the disk would hide the difference
    loop = (
        f"DO $$ BEGIN FOR i IN 1..{TRANSACTIONS} LOOP UPDATE {{}} SET n = n + 1 WHERE id = i; COMMIT; END LOOP; END $$"
    )
    t = added(loop, TRANSACTIONS, 7, ["row", "pgq", "capture"])
    report(
        "Capture, a one-row transaction",
        f"{t['capture']:.1f} µs",
        f"row trigger {t['row']:.1f}, PgQ {t['pgq']:.1f}",
        "half of the first",
        t["capture"] <= t["row"] / 2,
    )

    def rate(name):
        script = db.cluster.directory / "script.sql"
        script.write_text(f"\\set id random(1, {ROWS})\nUPDATE t_{name} SET n = n + 1 WHERE id = :id;\n")
        output = db.cluster.installation.run("pgbench", "-n", "-M", "prepared", "-c", 32, "-T", 2, "-f", script, db.dsn)
        return float(re.search(r"tps = ([\d.]+)", output)[1])

    r = medians(3, **{name: lambda name=name: rate(name) for name in ("none", "row", "capture")})
    report(
        "32 writers, with the worker absorbing",
        f"{r['capture']:,.0f}/s",
        f"no trigger {r['none']:,.0f}, row trigger {r['row']:,.0f}",
    )
    db.cluster.configure(shared_preload_libraries="")
    db.cluster.restart()
    r = medians(5, **{name: lambda name=name: rate(name) for name in ("none", "row", "capture")})
    report(
        "32 writers, with the cores to themselves",
        f"{r['capture']:,.0f}/s",
        f"no trigger {r['none']:,.0f}, row trigger {r['row']:,.0f}",
        "no slower than the second",
        r["capture"] >= r["row"],
    )
