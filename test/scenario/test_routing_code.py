"""A routing's filters, transforms and handlers."""

import json
import os
import signal
import time

import psycopg
import pytest
from conftest import Broker
from support.cluster import eventually
from vendors.server import Sink

XSLT = """<xsl:stylesheet version="1.0" xmlns:xsl="http://www.w3.org/1999/XSL/Transform">
            <xsl:output omit-xml-declaration="yes" encoding="ISO-8859-1"/><xsl:template match="/">{}</xsl:template></xsl:stylesheet>"""


def test_filters_and_transforms(broker):
    broker.db("""CREATE FUNCTION is_big(m syncline.envelope) RETURNS boolean LANGUAGE sql RETURN m.partition_key::int > 1;
                 CREATE FUNCTION loud(text) RETURNS text LANGUAGE sql RETURN upper($1)""")
    broker.begin().route(filter="is_big", transform="loud(text)", log_level="status")
    broker.route("xslt", xslt=XSLT.format('<b><xsl:value-of select="/a"/></b>'))
    broker.publish("<a>é</a>", "1"), broker.publish("<a>x</a>", "2")
    assert sorted(body.strip() for body in broker.wait().bodies()) == ["<A>X</A>", "<b>x</b>", "<b>é</b>"]
    assert broker.db.column(
        "SELECT btrim(transformed_body, E'\\n') FROM syncline.deliveries ORDER BY message_id, routing"
    ) == ["<b>é</b>", None, "<b>x</b>"]
    failing = broker.publish("not XML", "not a number")
    broker.becomes("done", "done", "done", "error", "error")
    errors = broker.db.column("SELECT error FROM syncline.deliveries WHERE message_id = %s ORDER BY routing", failing)
    assert "invalid input syntax" in errors[0] and "XML is malformed" in errors[1]
    broker.db("CREATE OR REPLACE FUNCTION is_big(m syncline.envelope) RETURNS boolean LANGUAGE sql RETURN false")
    broker.call("alter_routing", "xslt", xslt="")
    broker.call("resubmit", failing)
    assert broker.wait().bodies()[3:] == ["not XML"]


def test_slow_filters_and_transforms_keep_their_order_and_hold_up_no_sync(site, hook):
    site.tables(1).start()
    site.db("""CREATE FUNCTION is_odd(text) RETURNS boolean LANGUAGE sql AS 'SELECT pg_sleep(0.3); SELECT $1::int % 2 = 1';
               CREATE FUNCTION tenfold(text) RETURNS text LANGUAGE sql AS 'SELECT pg_sleep(CASE $1 WHEN ''3'' THEN 3 ELSE 0.3 END); SELECT $1 || 0'""")
    broker = Broker(site.db, hook).begin().route(filter="is_odd", transform="tenfold").handle(filter="is_odd")
    site.db("SELECT syncline.publish('op', n::text) FROM generate_series(1, 5) n")
    eventually(lambda: hook.requests)
    eventually(
        lambda: site.db("SELECT FROM syncline.deliveries WHERE (message_id, routing, status) = (3, 'out', 'working')")
    )
    assert len(site.do("UPDATE student SET program = 'ART'")) == 1 and broker.bodies() == ["10"]
    assert (broker.wait().bodies(), broker.handled()) == (["10", "30", "50"], ["1", "3", "5"])
    assert site.db(
        "SELECT message_id, status, attempts, transformed_body FROM syncline.deliveries WHERE routing = 'out' ORDER BY 1"
    ) == [(n, "done", 1, f"{n}0") for n in (1, 3, 5)]


def test_a_slow_transform_keeps_to_the_limits_and_to_its_timeout(db, new_vendor):
    vendor = new_vendor(Sink, windows={1: 2})
    db("CREATE FUNCTION nap(text) RETURNS text LANGUAGE sql AS 'SELECT pg_sleep($1::float); SELECT $1'")
    broker = (
        Broker(db, vendor)
        .begin()
        .route(node={"rate_limits": {"1 s": 2}}, transform="nap", timeout="0.5 s", max_attempts=1)
    )
    db("SELECT syncline.publish('op', CASE n WHEN 1 THEN '60' ELSE '0.05' END, n::text) FROM generate_series(1, 6) n")
    broker.becomes("timeout", *["done"] * 5)
    assert (broker.bodies(), vendor.over_limit) == (["0.05"] * 5, 0)


def test_a_slow_transform_gets_its_share_of_a_spent_quota(db, new_vendor):
    db("CREATE FUNCTION nap(text) RETURNS text LANGUAGE sql AS 'SELECT pg_sleep(0.05); SELECT $1'")
    broker = (
        Broker(db, new_vendor(Sink))
        .begin()
        .route(node={"rate_limits": {"0.2 s": 1}})
        .route("slow", transform="nap", alias="slow")
    )
    db("SELECT syncline.publish('op', 'x', n::text) FROM generate_series(1, 150) n")
    eventually(lambda: sum(request.headers["operationname"] == "slow" for request in broker.vendor.requests) >= 4)
    assert len(broker.bodies()) < 50


def test_xslt_reads_no_file_calls_nobody_and_ends(broker, hook):
    (file := broker.db.cluster.directory / "private.xml").write_text("<private>text</private>")
    broker.begin()
    with pytest.raises(psycopg.Error, match="XSLT is not valid"):
        broker.route(xslt=XSLT.replace("<xsl:output", f'<xsl:include href="{hook.url}"/><xsl:output'))
    for name, content in {
        "file": f"<xsl:copy-of select=\"document('{file}')\"/>",
        "network": f"<xsl:copy-of select=\"document('{hook.url}')\"/>",
        "write": f'<xsl:document href="{file}.out">x</xsl:document>',
        "endless": '<xsl:apply-templates select="/"/>',
        "slow": '<xsl:for-each select="//*">' * 8 + "</xsl:for-each>" * 8,
    }.items():
        broker.route(name, xslt=XSLT.format(content))
    broker.publish(f"<a>{'<b/>' * 100}</a>")
    broker.becomes(*["error"] * 5)
    assert not hook.requests and not os.path.exists(f"{file}.out")


def test_a_handler_takes_effect_once_or_not_at_all(broker):
    broker.db("CREATE SEQUENCE tries")
    broker.begin().handle(
        """INSERT INTO handled VALUES ($1 ->> 'n');
        IF $1 ->> 'n' = 'deadlock' AND nextval('tries') < 3 THEN RAISE deadlock_detected; END IF;
        IF $1 ->> 'n' = 'slow' AND nextval('tries') < 5 THEN PERFORM pg_sleep(60); END IF;
        IF $1 ->> 'n' = 'bad' THEN RAISE 'no such student'; END IF""",
        "jsonb",
    )
    for n in ("deadlock", "slow", "bad", "behind"):
        broker.publish(json.dumps({"n": n}))
    eventually(
        lambda: (
            broker.db("SELECT FROM pg_stat_activity WHERE wait_event = 'PgSleep' AND datname = current_database()")
            == [()]
        )
    )
    os.kill(broker.worker(), signal.SIGTERM)
    broker.becomes("done", "done", "error", "new")
    assert broker.handled() == ["deadlock", "slow"]
    assert broker.db.value("SELECT error FROM syncline.deliveries WHERE status = 'error'") == "no such student"


def test_a_handler_may_resync_and_a_slow_one_holds_up_no_sync(site, hook):
    site.tables(2).start()
    broker = (
        Broker(site.db, hook)
        .begin()
        .handle("PERFORM pg_sleep($1::int), syncline.resync('s', '1', force => true)", timeout="1 s")
    )
    before = len(site.vendor.writes)
    broker.publish("0")
    broker.wait(), site.wait()
    assert len(site.vendor.writes) == before + 1
    broker.publish("60")
    broker.becomes("done", "working")
    started = time.monotonic()
    assert len(site.do("UPDATE student SET program = 'ART' WHERE id = '2'")) == 1 and time.monotonic() - started < 0.9
    eventually(lambda: "timeout" in (broker.db.value("SELECT max(error) FROM syncline.deliveries") or ""))


def test_pause_cancel_and_a_stopped_helper_cost_a_slow_handler_one_message(broker):
    broker.begin().handle("PERFORM pg_sleep(60)", max_attempts=1)
    broker.db("SELECT syncline.publish('op', 'x', n::text) FROM generate_series(1, 3) n")
    broker.becomes("working", "new", "new")
    assert broker.call("cancel", queue="op", partition_key="3") == 1
    broker.call("pause_queue", "op")
    sleeper = "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE wait_event = 'PgSleep' AND datname = current_database()"
    eventually(lambda: broker.db(sleeper))
    broker.becomes("timeout", "new", "cancelled")


def test_an_empty_body_states_its_length_and_an_empty_xslt_result_is_an_error(broker, hook):
    broker.begin().route().publish("")
    assert broker.wait() and hook.requests[0].headers["content-length"] == "0"
    broker.call("alter_routing", "out", xslt=XSLT.format(""))
    broker.publish("<a/>")
    broker.becomes("done", "error")
    assert len(hook.requests) == 1
