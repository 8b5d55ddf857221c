"""A vendor that keeps up has more calls claimed than may be in flight. It must never notice."""

import collections
import threading
import time

import pytest
from conftest import Broker, Site
from support.cluster import eventually
from vendors.server import Fault, Reply

IN_FLIGHT, AT_ONCE = 4, 1000


class Records:
    CLAIMED = "SELECT count(*) FROM syncline.record WHERE stage = 4"
    ATTEMPTS = "SELECT count(*) FROM syncline.record WHERE attempts > 0 OR last_error IS NOT NULL"

    def __init__(self, db, hook):
        self.site = Site(db, hook)
        db("CREATE TABLE t (id int PRIMARY KEY)")
        self.site.call("create_destination", "sms", "webhook", hook.url, max_in_flight=IN_FLIGHT)
        self.site.start("t")

    def add(self, first, last):
        self.site.db("INSERT INTO t SELECT generate_series(%s::int, %s)", first, last)


class Messages:
    CLAIMED = "SELECT count(*) FROM syncline.deliveries WHERE status = 'working'"
    ATTEMPTS = "SELECT count(*) FROM syncline.deliveries WHERE status NOT IN ('working', 'done') AND attempts > 0"

    def __init__(self, db, hook):
        self.site = Broker(db, hook).begin().route(node={"max_in_flight": IN_FLIGHT})

    def add(self, first, last):
        self.site.db(
            """SELECT syncline.publish('op', format('{"data": {"id": %%s}}', n), (n %% 100)::text)
               FROM generate_series(%s::int, %s) n""",
            first,
            last,
        )


@pytest.fixture(params=[Records, Messages])
def work(request, db, hook):
    """Has just had calls claimed ahead, and has hundreds more to make."""
    work = request.param(db, hook)
    work.added = 0
    deadline = time.monotonic() + 120
    while work.added - len(hook.requests) < AT_ONCE / 2 or db.value(work.CLAIMED) <= 3 * IN_FLIGHT:
        assert time.monotonic() < deadline, "nothing was claimed ahead"
        if work.added - len(hook.requests) < AT_ONCE:
            work.add(work.added + 1, work.added + AT_ONCE)
            work.added += AT_ONCE
    return work


def assert_each_arrives_once(work):
    hook = work.site.wait(timeout="2 min").vendor
    accepted = collections.Counter(request.json["data"]["id"] for request in hook.requests if request.status == 200)
    assert accepted == dict.fromkeys(range(1, work.added + 1), 1)
    assert work.site.db.value("SELECT sum(calls) FROM syncline.responses") == len(hook.requests)
    assert hook.most_in_flight <= IN_FLIGHT


def test_calls_stop_when_the_vendor_asks(work, hook):
    hook.fault = lambda _: Fault(reply=Reply(429, headers={"Retry-After": "2"}))
    eventually(lambda: any(request.status == 429 for request in hook.requests))
    time.sleep(1)
    hook.fault = lambda _: None
    # Those in flight, and those that the worker claimed before it heard.
    assert sum(request.status == 429 for request in hook.requests) <= 2 * IN_FLIGHT
    assert_each_arrives_once(work)


def test_a_vendor_that_stalls_keeps_no_more_claimed_than_are_in_flight(work, hook):
    over = threading.Event()
    hook.fault = lambda _: Fault(until=over)
    eventually(lambda: hook.most_in_flight >= IN_FLIGHT - 1 and 0 < work.site.db.value(work.CLAIMED) <= IN_FLIGHT)
    assert work.site.db.value(work.ATTEMPTS) == 0
    over.set()
    assert_each_arrives_once(work)
