"""Calls that a session waits for, and the protocols of outbound messages."""

import concurrent.futures
import os
import signal
import threading
import time
from xml.etree import ElementTree

import psycopg
import pytest
from support.cluster import eventually
from vendors.server import Fault, Reply

SOAP = '<s:Envelope xmlns:s="http://schemas.xmlsoap.org/soap/envelope/"><s:Body>{}</s:Body></s:Envelope>'


def test_a_request_is_answered_counted_and_logged_though_it_rolls_back(broker, hook):
    hook.fault = lambda request: Fault(reply=Reply(200, request.body[::-1]))
    broker.db("CREATE FUNCTION loud(text) RETURNS text LANGUAGE sql RETURN upper($1)")
    broker.begin("sync").route(node={"rate_limits": {"1 hour": 2}}, reply_transform="loud")
    broker.db("BEGIN READ ONLY")
    assert broker.call("request", "op", "abc") == "CBA"
    broker.db("ROLLBACK")
    large = "ab" * 2_000_000
    assert broker.call("request", "op", large) == "BA" * 2_000_000
    with pytest.raises(psycopg.Error, match="quota is spent"):
        broker.call("request", "op", "over")
    assert broker.db("SELECT used FROM syncline.quota") == [(2,)] and len(hook.requests) == 2
    assert broker.db("SELECT status, body, response FROM syncline.deliveries ORDER BY message_id")[0] == (
        "done",
        "abc",
        "cba",
    )


def test_a_failed_request_raises_and_blocks_nothing(broker, hook):
    broker.begin("sync").route()
    hook.fail(1, Fault(reply=Reply(409, {"why": "taken"})))
    with pytest.raises(psycopg.Error, match=r"HTTP 409.*taken"):
        broker.call("request", "op", "1")
    assert broker.call("request", "op", "2") == "{}"
    assert broker.statuses() == ["error", "done"] and broker.status()["state"] == "running"
    assert broker.call("resubmit", status="error") == 0


def test_a_request_honours_cancel_and_statement_timeout(broker, hook):
    broker.begin("sync").route(node={"max_in_flight": 1})
    hook.fail(1, Fault(until=(release := threading.Event())))
    threading.Timer(0.3, broker.db.connection.cancel).start()
    started = time.monotonic()
    with pytest.raises(psycopg.errors.QueryCanceled, match="user request"):
        broker.call("request", "op", "under way")
    broker.db.close()  # a cancel is signalled twice, and the second may come late
    with pytest.raises(psycopg.errors.QueryCanceled, match="statement timeout"):
        broker.db("SET statement_timeout = '0.2s'; SELECT syncline.request('op', 'never sent')")
    assert time.monotonic() - started < 3
    release.set()
    broker.call("request", "op", "next")
    assert broker.bodies() == ["under way", "next"] and broker.statuses() == ["done", "done"]


def test_many_sessions_each_get_their_own_answer(broker, hook):
    hook.fault = lambda request: Fault(delay=0.01, reply=Reply(200, request.body))
    broker.begin("sync").route()

    def ask(n):
        with broker.db.connect() as session:
            return [session.execute("SELECT syncline.request('op', %s)", [f"{n} {i}"]).fetchone()[0] for i in range(5)]

    with concurrent.futures.ThreadPoolExecutor(30) as pool:
        assert list(pool.map(ask, range(30))) == [[f"{n} {i}" for i in range(5)] for n in range(30)]


def test_a_request_whose_worker_stops_says_that_its_outcome_is_unknown(broker, hook):
    broker.begin("sync").route()
    worker = broker.worker()
    hook.fault = lambda _: os.kill(worker, signal.SIGTERM) or Fault(delay=5)
    with pytest.raises(psycopg.Error, match="may or may not"):
        broker.call("request", "op", "1")


def test_a_request_may_go_to_a_local_handler(broker):
    broker.begin("sync").route().handle("RETURN $1 || '!'", returns="text")
    with pytest.raises(psycopg.Error, match="several routings"):
        broker.call("request", "op", "hi")
    assert broker.call("request", "op", "hi", routing="local") == "hi!"


def test_ping(broker, hook):
    broker.call("create_destination", "node", "webhook", hook.url)
    assert broker.db("SELECT ok, status, problem FROM syncline.ping('node')") == [(True, 200, None)]
    assert hook.requests[0].headers["operationtype"] == "ping"
    hook.go_down()
    for _ in range(5):
        ((ok, problem),) = broker.db("SELECT ok, problem FROM syncline.ping('node')")
        assert not ok and problem.startswith("connect")
    hook.listen()
    assert broker.db.value("SELECT ok AND duration < '0.2 s' FROM syncline.ping('node')")


def test_soap_with_a_username_token(broker, hook):
    password = 'p&ss<word> "long enough"'
    broker.call("set_secret", "password", password)
    broker.begin().route(node={"secret_name": "password", "options": {"protocol": "SOAP", "user": "campus"}})
    fault = "<s:Fault><faultcode>s:{}</faultcode><faultstring>{}</faultstring></s:Fault>"
    answers = iter(
        [fault.format("Server", "busy"), fault.format("Client", 'p&amp;ss&lt;word&gt; "long enough" is known')]
    )
    hook.fault = lambda _: Fault(reply=Reply(500, SOAP.format(next(answers)).encode()))
    broker.publish('<?xml version="1.0"?><p:a xmlns:p="urn:p">é</p:a>')
    broker.becomes("error")
    envelope = ElementTree.fromstring(hook.requests[1].body)
    assert [envelope.findtext(f".//{{*}}{name}") for name in ("Username", "Password")] == ["campus", password]
    assert envelope.findtext("{*}Body/{urn:p}a") == "é"
    assert hook.requests[1].headers["soapaction"] == '"op.v1"' and "authorization" not in hook.requests[1].headers
    assert "[secret] is known" in broker.db.value("SELECT error FROM syncline.deliveries")
    assert "long enough" not in str(
        broker.db("SELECT d::text FROM syncline.delivery d UNION ALL SELECT c::text FROM syncline.call c")
    )


def test_a_listener_that_says_error_under_status_200(broker, hook):
    broker.call("set_secret", "password", "node password")
    broker.begin().route(node={"secret_name": "password", "options": {"protocol": "listener", "user": "CAMPUS"}})
    hook.fail(1, Fault(reply=Reply(200, b'<IBResponse type="error"><StatusCode>20</StatusCode></IBResponse>')))
    broker.publish("<a/>")
    eventually(lambda: broker.statuses() == ["error"])
    assert [hook.requests[0].headers.get(name) for name in ("from", "password", "authorization")] == [
        "CAMPUS",
        "node password",
        None,
    ]
