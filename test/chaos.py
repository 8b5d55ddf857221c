"""`make chaos`: writers on two syncs, a file sync and a queue, while the server and the vendors misbehave.

FAULTS and SEED set the length and the choices. The timing of the threads is not repeatable.
"""

import collections
import contextlib
import csv
import os
import random
import re
import signal
import sys
import threading
import time

import psycopg
from support.cluster import Cluster, eventually, give_to_server, installation
from vendors.mainstay import Mainstay
from vendors.server import Fault, Reply, Sink

STUDENTS, CROWD, LANES, TIMEOUT, LATENESS = 150, 1500, 12, 0.4, 2
TIMING = f"""options => '{{"timeout": "{TIMEOUT} s", "lateness": "{LATENESS} s"}}'"""
LIMITS = f"""rate_limits => '{{"1 s": 150}}', max_in_flight => 8, {TIMING}"""
SET_UP = """
CREATE EXTENSION syncline;
CREATE TABLE student (id text PRIMARY KEY, first_name text, phone text, email text, program text);
CREATE TABLE lane AS SELECT n AS id, 0 AS sent FROM generate_series(1, {lanes}) n;
CREATE TABLE handled (at serial, lane int, n int);
CREATE FUNCTION handle(m syncline.envelope) RETURNS void LANGUAGE sql AS 'INSERT INTO handled VALUES (DEFAULT, m.partition_key::int, m.body::int)';
SELECT syncline.set_secret('token', '{vendor.token}');
SELECT syncline.create_destination('sms', 'mainstay', '{vendor.url}', 'token', {limits}),
       syncline.create_destination('hook', 'webhook', '{hook.url}', {limits}), syncline.create_destination('out', 'csv', '{outbound}');
SELECT syncline.create_sync('sms', 'student', destination => 'sms', options => '{{"brake": false}}'), syncline.start('sms');
SELECT syncline.create_sync('file', 'student', destination => 'out', options => '{{"brake": false, "verbatim": true}}'), syncline.start('file');
CREATE TABLE crowd AS SELECT n AS id, 0 AS n FROM generate_series(1, {crowd}) n; ALTER TABLE crowd ADD PRIMARY KEY (id);
SELECT syncline.create_destination('fast', 'webhook', '{fast.url}', max_in_flight => 8, {timing});
SELECT syncline.create_sync('crowd', 'crowd', destination => 'fast'), syncline.start('crowd');
SELECT syncline.create_operation('op'), syncline.create_routing('out', 'op', 'hook'), syncline.create_routing('local', 'op', handler => 'handle')"""
UPSERT = """INSERT INTO student SELECT n, 'Name' || n, '612' || 2000000 + n, 'u' || n || '@example.edu', %s FROM CAST(%s AS int) n
            ON CONFLICT (id) DO UPDATE SET program = excluded.program"""


class Mirror(Sink):
    """Has no rate limit, so calls to it are claimed ahead."""

    def __init__(self):
        self.rows = {}
        super().__init__()

    def handle(self, request):
        self.rows[request.json["data"]["id"]] = request.json["data"]["n"]
        return super().handle(request)


class Chaos:
    def __init__(self, cluster, vendor, hook, fast, seed):
        self.cluster, self.vendor, self.hook, self.fast, self.seed = cluster, vendor, hook, fast, seed
        self.random = random.Random(seed)
        self.db = cluster.database()
        self.outbound = cluster.directory / "outbound"
        self.outbound.mkdir()
        self.killed = set()
        self.errors = []
        self.over = threading.Event()
        self.db(
            SET_UP.format(
                lanes=LANES,
                crowd=CROWD,
                fast=fast,
                timing=TIMING,
                vendor=vendor,
                hook=hook,
                limits=LIMITS,
                outbound=give_to_server(self.outbound).as_uri(),
            )
        )

    def repeat(self, name, step, pause):
        choices = random.Random(f"{self.seed} {name}")
        while not self.over.is_set():
            try:
                with self.db.connect(autocommit=False) as session:
                    while not self.over.wait(pause):
                        step(session, choices)
                        session.rollback() if choices.random() < 0.1 else session.commit()
            except psycopg.OperationalError:  # the server is down, or two writers deadlocked
                time.sleep(0.05)
            except psycopg.Error as error:
                self.errors.append(f"{name} failed: {error}")

    @staticmethod
    def write(session, choices):
        key = choices.randint(1, STUDENTS)
        if choices.random() < 0.15:
            session.execute("DELETE FROM student WHERE id = %s::text", [key])
        else:
            session.execute(UPSERT, [choices.choice(["ART", "BIO", "MUS", None]), key])
        session.execute(
            "WITH l AS (UPDATE lane SET sent = sent + 1 WHERE id = %s RETURNING *) SELECT syncline.publish('op', sent::text, id::text) FROM l",
            [choices.randint(1, LANES)],
        )

    def kill(self, kind, number):
        for pid in self.db.column(
            "SELECT pid FROM pg_stat_activity WHERE backend_type = %s LIMIT 1", f"syncline {kind}"
        ):
            self.killed.add(pid)
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, number)
            if number == signal.SIGKILL:
                time.sleep(0.1)
                eventually(self.is_up)

    def is_up(self):
        self.db.close()
        with contextlib.suppress(psycopg.OperationalError):
            return self.db.value("SELECT true")

    def outage(self, vendor):
        vendor.go_down()
        time.sleep(self.random.uniform(0.1, 0.6))
        vendor.listen()

    def strike(self):
        vendor = self.random.choice([self.vendor, self.hook, self.fast])

        def spoil(fault):
            return lambda: vendor.fail(self.random.randint(1, 3), fault, lambda _: True)

        self.random.choice(
            [
                lambda: self.cluster.restart("immediate"),
                lambda: self.kill("worker", signal.SIGKILL),
                lambda: self.kill("worker", signal.SIGTERM),
                lambda: self.kill("helper", signal.SIGTERM),
                lambda: self.outage(vendor),
                spoil(Fault(reply=b"", apply=True)),  # the reply is lost
                spoil(Fault(delay=TIMEOUT + LATENESS / 2)),  # the call is applied late
                spoil(Fault(reply=self.random.randbytes(200), apply=self.random.random() < 0.5)),
                spoil(Fault(reply=Reply(200, b"\xff<html>\0"), apply=True)),
                spoil(Fault(reply=Reply(503))),
            ]
        )()

    def run(self, faults):
        jobs = [(f"writer {n}", self.write, 0.05) for n in range(3)]
        jobs.append(("export", lambda session, _: session.execute("SELECT syncline.export('file')"), 0.5))
        # Between two values, so that a change that is taken for no change would show.
        jobs.append(("crowd", lambda session, _: session.execute("UPDATE crowd SET n = 1 - n"), 1.5))
        threads = [threading.Thread(target=self.repeat, args=job) for job in jobs]
        for thread in threads:
            thread.start()
        try:
            for _ in range(faults):
                time.sleep(self.random.uniform(0.2, 0.8))
                self.strike()
        finally:
            self.over.set()
            for thread in threads:
                thread.join()
        self.vendor.fault = self.hook.fault = self.fast.fault = lambda _: None

    def settle(self):
        self.db("SELECT syncline.export('file')")
        for name in ("file", "op", "sms", "crowd"):
            assert self.db.value("SELECT syncline.wait(%s, '3 minutes')", name), self.db(
                "TABLE syncline.status"
            ) + self.db("TABLE syncline.queues")
        time.sleep(TIMEOUT + LATENESS)  # `wait` does not wait for what is sent again after a late call
        eventually(lambda: not self.db("SELECT FROM syncline.record WHERE stage IS NOT NULL"), 60)

    def violations(self):
        self.settle()
        found = list(self.errors)
        students = {row[0]: row[1:] for row in self.db("SELECT id, first_name, phone, email, program FROM student")}
        contacts = {
            k: (c["first_name"], c["phone"], c["email"], c["custom"].get("program"))
            for k, c in self.vendor.by_key.items()
        }
        for key in students.keys() | contacts.keys():
            if contacts.get(key) != students.get(key) and (key in students or contacts[key][3] is not None):
                found.append(f"the vendor has {contacts.get(key)} for {students.get(key)}")
        if self.fast.rows != dict(self.db("TABLE crowd")):
            found.append("the fast vendor differs from its table")
        if len(self.vendor.contacts) != len(contacts):
            found.append("a contact is doubled")
        if self.vendor.over_limit or self.hook.over_limit:
            found.append("a limit was broken")

        replayed = {}
        runs = self.db.column("SELECT file FROM syncline.exports ORDER BY run")
        for name in runs:
            for action, key, *values in list(csv.reader((self.outbound / name).read_text().splitlines()))[1:]:
                if (key in replayed) == (action == "A"):
                    found.append(f"{name} has {action} for {key}")
                replayed[key] = tuple(value or None for value in values)
                if action == "D":
                    del replayed[key]
        if replayed != students or sorted(runs) != sorted(path.name for path in self.outbound.iterdir()):
            found.append("the files do not replay to the source")

        arrived = collections.defaultdict(dict)
        for request in self.hook.requests:
            arrived[int(request.headers["subqueue"])][int(request.body)] = None
        for lane, sent in self.db("TABLE lane"):
            if list(arrived[lane]) != list(range(1, sent + 1)):
                found.append(f"lane {lane} arrived out of order, or not whole")
            if self.db.column("SELECT n FROM handled WHERE lane = %s ORDER BY at", lane) != list(range(1, sent + 1)):
                found.append(f"lane {lane} was not handled once and in order")

        log = self.cluster.log()
        stopped = self.killed | {int(pid) for pid in re.findall(r"\[(\d+)\] .*FATAL:  terminating", log)}
        deaths = re.findall(r'(?:"syncline \w+"|server process) \(PID (\d+)\) (?:was terminated|exited)', log)
        return found + [f"process {pid} died" for pid in deaths if int(pid) not in stopped]


@contextlib.contextmanager
def chaos(staged, seed):
    with (
        Cluster(staged) as cluster,
        contextlib.closing(Mainstay({"program": "text"}, windows={1: 150})) as vendor,
        contextlib.closing(Sink(windows={1: 150})) as hook,
        contextlib.closing(Mirror()) as fast,
    ):
        cluster.configure(fsync="off")  # only processes crash, so the kernel's cache is as good as the disk
        yield Chaos(cluster.start(), vendor, hook, fast, seed)


if __name__ == "__main__":
    faults, seed = int(os.environ.get("FAULTS", 200)), int(os.environ.get("SEED", 1))
    with installation() as staged, chaos(staged, seed) as run:
        run.run(faults)
        violations = run.violations()
        messages, runs = run.db("SELECT sum(sent), (SELECT count(*) FROM syncline.exports) FROM lane")[0]
        print(
            f"Seed {seed}, {faults} faults: {messages} commits, {len(run.vendor.requests) + len(run.fast.requests)} vendor calls, {runs} files"
        )
        print("\n".join(violations) or "Every invariant held.")
        sys.exit(bool(violations))
