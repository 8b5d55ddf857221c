"""A vendor that keeps up has more calls claimed than may be in flight. It must never notice."""

import threading
import time

import psycopg
import pytest
from conftest import Broker, Site
from support.cluster import eventually
from vendors.server import Fault, Reply

IN_FLIGHT, AT_ONCE = 4, 2000


class Records:
    CLAIMED = "SELECT count(*) FROM syncline.record WHERE stage = 4"
    ATTEMPTS = "SELECT count(*) FROM syncline.record WHERE attempts > 0 OR last_error IS NOT NULL"
    LANES = None

    def __init__(self, db, hook, name="s", in_flight=IN_FLIGHT, connector="webhook"):
        self.site, self.table = Site(db, hook), name
        db(f"CREATE TABLE {name} (id int PRIMARY KEY)")
        self.site.call("create_destination", name, connector, hook.url, max_in_flight=in_flight)
        self.site.start(name, name, destination=name)

    def add(self, first, last):
        self.site.db(f"INSERT INTO {self.table} SELECT generate_series(%s::int, %s)", first, last)


class Messages:
    CLAIMED = "SELECT count(*) FROM syncline.deliveries WHERE status = 'working'"
    ATTEMPTS = "SELECT count(*) FROM syncline.deliveries WHERE status NOT IN ('working', 'done') AND attempts > 0"
    LANES = 100

    def __init__(self, db, hook):
        self.site = Broker(db, hook).begin().route(node={"max_in_flight": IN_FLIGHT})

    def add(self, first, last):
        self.site.db(
            """SELECT syncline.publish('op', format('{"data": {"id": %%s}}', n), (n %% 100)::text)
               FROM generate_series(%s::int, %s) n""",
            first,
            last,
        )


def stall_with_calls_at_the_gate(work, in_flight=IN_FLIGHT):
    """The bulk calls in flight go unanswered until `work.release`. More wait at the gate, for a quarter of a second."""
    db, hook = work.site.db, work.site.vendor
    hook.latency, work.added = 0.001, 0
    deadline = time.monotonic() + 120
    while time.monotonic() < deadline:
        if work.added - len(hook.requests) < AT_ONCE:
            work.add(work.added + 1, work.added + AT_ONCE)
            work.added += AT_ONCE
        if db.value(work.CLAIMED) <= 2 * in_flight:
            continue
        work.release = threading.Event()
        work.held = Fault(until=work.release)
        hook.fault = lambda request: work.held if request.json.get("data", {}).get("id", 0) > 0 else None
        time.sleep(0.04)
        if db.value(work.CLAIMED) > 2 * in_flight:
            return work
        work.release.set()
    pytest.fail("nothing was claimed ahead")


@pytest.fixture(params=[Records, Messages])
def work(request, db, hook):
    return stall_with_calls_at_the_gate(request.param(db, hook))


def assert_each_arrives_once(work):
    work.site.vendor.fault = lambda _: None
    work.release.set()
    hook = work.site.wait(timeout="2 min").vendor
    accepted = [n for request in hook.requests if request.status == 200 and (n := request.json["data"]["id"]) > 0]
    assert sorted(accepted) == list(range(1, work.added + 1))
    if work.LANES:
        assert sorted(accepted, key=lambda n: n % work.LANES) == sorted(accepted, key=lambda n: (n % work.LANES, n))
    assert work.site.db.value("SELECT sum(calls) FROM syncline.responses") == len(hook.requests)
    assert IN_FLIGHT - 1 <= hook.most_in_flight <= IN_FLIGHT


def test_calls_stop_when_the_vendor_asks(work, hook):
    before = len(hook.requests)
    work.held.reply = Reply(429, headers={"Retry-After": "2"})
    work.release.set()
    time.sleep(1)
    assert len(hook.requests) <= before + IN_FLIGHT  # which may have been on their way
    assert_each_arrives_once(work)


def test_a_vendor_that_stalls_keeps_no_more_claimed_than_are_in_flight(work):
    eventually(lambda: 0 < work.site.db.value(work.CLAIMED) <= IN_FLIGHT)
    assert work.site.db.value(work.ATTEMPTS) == 0
    assert_each_arrives_once(work)


def holds_in_some_stall(db, hook, check):
    """A busy machine may take the gate's quarter of a second by itself."""

    def holds(name):
        work = stall_with_calls_at_the_gate(Records(db, hook, name))
        result = check(work)
        work.release.set()
        work.site.call("drop_sync", name)
        eventually(lambda: all(request.status for request in hook.requests))
        hook.requests.clear()
        return result

    return any(holds(f"t{attempt}") for attempt in range(8))


def test_a_live_change_does_not_wait_for_the_calls_at_the_gate(db, hook):
    def overtakes(work):
        before = len(hook.requests)
        work.add(0, 0)
        eventually(lambda: any(request.json["data"]["id"] == 0 for request in hook.requests[before:]))
        return db.value(work.CLAIMED) > 2 * IN_FLIGHT

    assert holds_in_some_stall(db, hook, overtakes)


@pytest.mark.parametrize("change", ["pause(%s)", """alter_destination(%s, rate_limits => '{"1 hour": 4}')"""])
def test_a_change_of_definitions_stops_the_calls_at_the_gate(db, hook, change):
    def stops(work):
        before = len(hook.requests)
        db(f"SELECT syncline.{change}", work.table)
        time.sleep(0.08)
        work.release.set()
        time.sleep(0.3)
        return len(hook.requests) <= before + IN_FLIGHT

    assert holds_in_some_stall(db, hook, stops)


def test_throttling_that_is_told_in_a_success_stops_the_calls_too(db, hook):
    db(
        """SELECT syncline.create_connector('odd', definition || '{"outcomes": [{"status": [200], "body_contains": "LIMIT", "is": "throttled"}]}')
           FROM syncline.connector WHERE name = 'webhook'"""
    )
    over = threading.Event()
    limit = Fault(until=over, reply=Reply(200, {"error": "LIMIT"}, {"Retry-After": "60"}))
    hook.latency, hook.fault = 0.001, lambda _: limit if len(hook.requests) > 1000 else None
    Records(db, hook, connector="odd").add(1, AT_ONCE)
    eventually(lambda: len(hook.requests) > 1000, 60)
    time.sleep(0.04)
    over.set()
    time.sleep(0.5)
    assert len(hook.requests) <= 1000 + IN_FLIGHT


def test_a_request_that_is_cancelled_at_the_gate_never_leaves(db, hook):
    work = Records(db, hook, in_flight=1)
    db("SELECT syncline.create_operation('ask', 'sync'), syncline.create_routing('ask', 'ask', 's')")
    stall_with_calls_at_the_gate(work, in_flight=1)
    with db.connect() as session, pytest.raises(psycopg.errors.QueryCanceled):
        session.execute("SET statement_timeout = '500 ms'; SELECT syncline.request('ask', '{}')")
    time.sleep(0.3)
    work.release.set()
    assert all("data" in request.json for request in work.site.wait(timeout="2 min").vendor.requests)
