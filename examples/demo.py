"""`make demo`: a throw-away server and a stand-in Mainstay, with the campus example between them."""

import contextlib
import json
import signal
import subprocess
import sys
import time
from pathlib import Path

import campus
import employees
import messages
from support.cluster import Cluster, Database, eventually, give_to_server, installation, pg_config
from support.gateway import gateway
from vendors.mainstay import Mainstay
from vendors.server import Sink

STUDENTS = 1000
EMPLOYEES = 500
STUDENT = "0000011"
# Mainstay's limits, with a minute passing in two seconds.
WINDOWS: dict[float, int] = {120: 5000, 2: 300}


def show(db: Database, title: str, query: str) -> None:
    print(f"\n== {title}\n{query}")
    db.psql("-c", query)


def show_contact(vendor: Mainstay) -> None:
    contact = vendor.by_key[STUDENT]
    print(
        "The vendor has:",
        json.dumps({name: contact[name] for name in ("crm_id", "phone", "custom")}, indent=2),
    )


def first_load(db: Database, vendor: Mainstay) -> None:
    print("\n== First load\nSELECT syncline.start('students')")
    db("SELECT syncline.start('students')")
    done = False
    while not done:
        done = db.value("SELECT syncline.wait('students', '1 second')")
        pending, synced, rejected, eta = db("SELECT pending, synced, rejected, eta FROM syncline.status")[0]
        bar = "#" * (30 * (synced + rejected) // STUDENTS)
        print(
            f"[{bar:30}] {synced:4} synced, {pending:4} pending, {rejected} rejected, {len(vendor.requests):4} calls, eta {eta or '-'}"
        )


def change(db: Database, vendor: Mainstay, title: str, statement: str) -> None:
    print(f"\n== {title}\n{statement}")
    before = len(vendor.requests)
    db(statement)
    committed = time.monotonic()
    db("SELECT syncline.wait('students')")
    calls = vendor.requests[before:]
    first = f", the first {max(calls[0].at - committed, 0) * 1000:.0f} ms after commit" if calls else ""
    print(f"-> calls to the vendor: {len(calls)}{first}")


def tour(db: Database, vendor: Mainstay) -> None:
    show(db, "What syncline watches, worked out from the view", "SELECT source, method FROM syncline.sources")
    first_load(db, vendor)
    show(db, "Who needs a person", "SELECT DISTINCT ON (kind) key, kind, detail FROM syncline.problems")
    show_contact(vendor)
    change(
        db,
        vendor,
        "A student changes program",
        f"""INSERT INTO ps_acad_prog (emplid, acad_career, stdnt_car_nbr, effdt, effseq, acad_prog, prog_status, prog_action)
VALUES ('{STUDENT}', 'UGRD', 0, current_date, 1, 'MUSIC', 'AC', 'PRGC')""",
    )
    show_contact(vendor)
    change(
        db,
        vendor,
        "A class moves, and its students follow",
        "UPDATE ps_class_tbl SET start_dt = current_date + 3 WHERE strm = '1273' AND class_nbr = 1005",
    )
    change(
        db,
        vendor,
        "A column that the view does not read changes for everyone",
        "UPDATE ps_names SET lastupdoprid = 'BATCH'",
    )
    show(db, "Status", "TABLE syncline.status")


def delta_files(db: Database, outbound: Path) -> None:
    def export(title: str) -> None:
        show(db, title, "SELECT * FROM syncline.export('employees')")
        db("SELECT syncline.wait('employees')")
        file = outbound / db.value("SELECT file FROM syncline.exports ORDER BY run DESC")
        print(f"{file.name} begins:", *file.read_text().splitlines()[:4], sep="\n")

    employees.load(db, EMPLOYEES, outbound)
    export(f"Delta files: the first run has every active job of {EMPLOYEES} employees")
    db("""UPDATE ps_personal_phone SET phone = '612/555-0199' WHERE emplid = 'E0000001';
          UPDATE ps_job SET effdt = current_date WHERE effdt > current_date AND emplid < 'E0000100'""")
    export("A phone changes, and the day comes for a hire and a termination")


def messaging(db: Database) -> None:
    db("CREATE DATABASE registrar")
    registrar = db.cluster.database("registrar")
    registrar("CREATE EXTENSION syncline")
    with gateway(db) as ours, gateway(registrar) as theirs, contextlib.closing(Sink()) as crm:
        messages.load(db, "opt_out.sql", vendor_token=messages.VENDOR_TOKEN, crm_url=crm.url)
        print("\n== Messages: a student texts STOP, and the vendor posts that to the gateway")
        print(messages.opt_out(ours, STUDENT))
        db("SELECT syncline.wait('opt_out')")
        show(
            db,
            "It is stored, and routed onward",
            "SELECT routing, status, transformed_body FROM syncline.deliveries; TABLE sms_opt_out",
        )
        messages.connect(db, ours, registrar, theirs)
        show(
            db,
            "A request to another database",
            f"""SELECT syncline.publish('transcript', '{{"emplid": "{STUDENT}"}}')""",
        )
        eventually(lambda: db("TABLE transcript"))
        show(db, "Its reply", "TABLE transcript")


def prompt(db: Database, vendor: Mainstay) -> None:
    print(
        f"\nTry TABLE syncline.status; or change a ps_ table. To see the vendor's side:\n"
        f"  \\! curl -s -H 'Authorization: APIToken {vendor.token}' {vendor.url}contacts/{STUDENT}/\n"
        "Everything is removed when you leave with \\q.\n"
    )
    signal.signal(signal.SIGINT, lambda *_: None)  # Ctrl-C is psql's
    subprocess.run([Path(pg_config("--bindir"), "psql"), db.dsn], check=False)


def main() -> int:
    with (
        installation() as staged,
        Cluster(staged) as cluster,
        contextlib.closing(Mainstay(campus.CUSTOM_FIELDS, windows=WINDOWS, latency=0.002)) as vendor,
    ):
        db = cluster.start().database()
        print(
            f"Loading {STUDENTS} invented students. The vendor is a stand-in at {vendor.url},\n"
            "which enforces Mainstay's rules and limits, with a minute passing in two seconds."
        )
        campus.load(db, STUDENTS)
        campus.define_sync(db, vendor)
        tour(db, vendor)
        wrong = campus.differences(db, vendor)
        print("\n".join(wrong) or f"The vendor equals the view. Calls over its limits: {vendor.over_limit}.")
        (outbound := cluster.directory / "outbound").mkdir()
        delta_files(db, give_to_server(outbound))
        messaging(db)
        if "--psql" in sys.argv:
            prompt(db, vendor)
        return 1 if wrong or vendor.over_limit else 0


if __name__ == "__main__":
    sys.exit(main())
