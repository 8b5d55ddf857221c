"""Large transactions to a vendor that keeps up, whose keys are read without being marked first."""

import os
import signal
import time

import pytest
from conftest import Site
from support.cluster import eventually

ROWS = 4000


@pytest.fixture
def busy(db, hook):
    db(
        f"CREATE TABLE t (id int PRIMARY KEY, n int); INSERT INTO t SELECT n, 0 FROM generate_series(1, {ROWS}) n; ANALYZE t"
    )
    site = Site(db, hook)
    site.call("create_destination", "sms", "webhook", hook.url, max_in_flight=4)
    site.start("t")
    hook.requests.clear()
    return site


def at_vendor(site):
    sent = {request.json["data"]["id"]: request.json["data"].get("n") for request in site.vendor.requests}
    return dict.fromkeys(range(1, ROWS + 1), 0) | sent


def stream(site):
    """Changes many rows as the last calls go out, until their keys are sent from the backlog. Any pause of 20 ms ends that."""
    since = None
    deadline = time.monotonic() + 120
    while time.monotonic() < deadline:
        waiting, marked = site.db(
            "SELECT EXISTS (TABLE syncline.backlog), count(*) FROM syncline.record WHERE stage IS NOT NULL"
        )[0]
        since = (since or len(site.vendor.requests)) if waiting and marked < 50 else None
        if since and len(site.vendor.requests) > since + 8:
            return
        if not waiting and marked < 80:
            site.db("UPDATE t SET n = n + 10 WHERE id <= 600")
        time.sleep(0.005)
    pytest.fail("no keys were streamed")


def interrupt(site, how):
    if how == "stop the worker":
        os.kill(site.worker(), signal.SIGTERM)
    elif how == "pause":
        site.call("pause", "s"), site.call("start", "s")
    elif how == "rewrite the tables":
        site.db("VACUUM FULL syncline.record, syncline.backlog")
    else:
        site.db(how)


@pytest.mark.parametrize(
    "how",
    [
        "stop the worker",
        "pause",
        "rewrite the tables",
        "UPDATE t SET n = 2",
        "UPDATE t SET n = 2 WHERE id % 40 = 0",
        "SELECT syncline.resync_all('s')",
        "ALTER TABLE t DROP CONSTRAINT t_pkey",
    ],
)
def test_every_row_arrives_whatever_happens_midway(busy, how):
    stream(busy)
    interrupt(busy, how)
    assert at_vendor(busy.wait()) == dict(busy.db("TABLE t"))
    assert busy.status()["pending"] == 0


def test_each_row_takes_one_call_and_a_live_change_overtakes_them(busy):
    busy.db("UPDATE t SET n = 1")
    eventually(lambda: len(busy.vendor.requests) > 100)
    busy.db("INSERT INTO t VALUES (0, 0)")
    order = [request.json["data"]["id"] for request in busy.wait().vendor.requests]
    assert sorted(order) == list(range(ROWS + 1)) and order.index(0) < ROWS / 2


def test_the_brake_still_holds_a_mass_delete(busy):
    with busy.db.connection.transaction():
        busy.db(f"UPDATE t SET n = 1 WHERE id <= {ROWS / 2}; DELETE FROM t WHERE id > {ROWS / 2}")
    assert not busy.call("wait", "s", "30 s") and busy.status()["state"] == "held"
    assert {request.json["type"] for request in busy.vendor.requests} == {"s.updated"}
