"""Publishing, order, retries and the monitor."""

import collections
import threading

import psycopg
import pytest
from conftest import Broker
from support.cluster import eventually
from test_routing_code import XSLT
from vendors.server import Fault, Reply, Sink


def refuse(vendor, word, status=400):
    vendor.fault = lambda request: Fault(reply=Reply(status, {"why": "no"})) if word in request.body.decode() else None


def lanes_of(vendor):
    """Each partition's numbers, as they first arrived."""
    lanes = collections.defaultdict(dict)
    for request in vendor.requests:
        lanes[request.headers.get("subqueue")][int(request.body)] = None
    return {key: list(numbers) for key, numbers in lanes.items()}


def test_a_message_goes_as_published_if_its_transaction_commits(broker, hook):
    broker.db("SELECT syncline.set_secret('key', 'whsec_c2VjcmV0IHNpZ25pbmcga2V5')")
    broker.begin().route(node={"secret_name": "key"}).route("copy", alias="COPY.v2", path="/in/copy", method="put")
    broker.db("BEGIN; SELECT syncline.publish('op', 'rolled back'); ROLLBACK")
    broker.db("""BEGIN; SAVEPOINT s; SELECT syncline.publish('op', 'undone'); ROLLBACK TO s;
                 SELECT syncline.publish('op', '{"b":  1.10, "a": "é"}', 'k 1'); COMMIT""")
    broker.wait()
    first, copy = sorted(hook.requests, key=lambda request: request.path)
    assert broker.bodies() == ['{"b":  1.10, "a": "é"}'] * 2
    assert (first.method, first.path, first.headers["operationname"], first.headers["subqueue"]) == (
        "POST",
        "/",
        "op.v1",
        "k%201",
    )
    assert (copy.method, copy.path, copy.headers["operationname"]) == ("PUT", "/in/copy", "COPY.v2")
    assert first.headers["content-type"] == "application/json" and first.headers["webhook-signature"].startswith("v1,")
    assert broker.db.column("SELECT external_id FROM syncline.deliveries ORDER BY routing DESC") == [
        first.headers["webhook-id"],
        copy.headers["webhook-id"],
    ]
    assert broker.db("SELECT status, partition_key FROM syncline.messages") == [("done", "k 1")]
    assert broker.db("SELECT status, calls FROM syncline.responses") == [(200, 2)]


def test_a_body_may_be_text_json_or_xml(broker):
    broker.begin().route()
    broker.db(
        "SELECT syncline.publish('op', '[1]'::jsonb), syncline.publish('op', '<a/>'::xml), syncline.publish('op', 'plain'::varchar)"
    )
    broker.wait()
    assert [(r.body, r.headers["content-type"].split(";")[0]) for r in broker.vendor.requests] == [
        (b"[1]", "application/json"),
        (b"<a/>", "application/xml"),
        (b"plain", "text/plain"),
    ]


def test_lanes_keep_their_order_through_failures_and_within_the_limits(db, new_vendor):
    vendor = new_vendor(Sink, windows={0.2: 100}, in_flight=8)
    broker = Broker(db, vendor).begin().route(node={"rate_limits": {"0.2 s": 100}, "max_in_flight": 8})
    failures = {str(n).encode() for n in range(0, 600, 97)}
    vendor.fault = lambda r: (failures.remove(r.body) or Fault(reply=Reply(503))) if r.body in failures else None
    db("SELECT syncline.publish('op', n::text, (n % 50)::text) FROM generate_series(0, 599) n")
    broker.wait()
    assert lanes_of(vendor) == {str(key): list(range(key, 600, 50)) for key in range(50)}
    assert (len(vendor.requests), vendor.over_limit, vendor.most_in_flight <= 8) == (607, 0, True)


def test_a_transaction_that_commits_late_is_not_passed_over(broker):
    broker.begin().route()
    with broker.db.connect(autocommit=False) as slow:
        slow.execute("SELECT syncline.publish('op', 'slow')")
        for n in range(5):
            broker.publish(str(n))
            broker.wait()
    assert broker.wait().bodies() == ["0", "1", "2", "3", "4", "slow"]
    broker.db("BEGIN; SELECT syncline.publish('op', 'prepared'); PREPARE TRANSACTION 'message'")
    for n in range(3):
        broker.publish(str(n))
        broker.wait()
    broker.db("COMMIT PREPARED 'message'")
    eventually(lambda: broker.bodies()[-1] == "prepared")


def test_a_refused_message_blocks_its_own_lane_until_it_is_edited_and_resubmitted(broker, hook):
    broker.begin().route().handle()
    refuse(hook, "bad")
    bad, *_ = [broker.publish(body, key) for body, key in [("bad", "a"), ("a2", "a"), ("b1", "b")]]
    assert not broker.call("wait", "op")
    assert sorted(broker.bodies()) == ["b1", "bad"] and sorted(broker.handled()) == ["a2", "b1", "bad"]
    assert broker.db(
        "SELECT status, attempts, last_status, error FROM syncline.deliveries WHERE routing = 'out' AND NOT behind_others ORDER BY message_id"
    )[0] == ("error", 1, 400, 'HTTP 400: {"why": "no"}')
    assert [broker.status()[name] for name in ("state", "pending", "stuck")] == ["blocked", 2, 1]
    assert broker.call("edit", bad, "a1") == 1
    assert (
        not broker.call("wait", "op")
        and broker.db.value("SELECT status FROM syncline.messages WHERE id = %s", bad) == "edited"
    )
    assert broker.call("resubmit", bad) == 1
    assert broker.wait().bodies()[2:] == ["a1", "a2"]
    assert broker.db("SELECT body, edited_body FROM syncline.deliveries WHERE edited_body IS NOT NULL") == [
        ("bad", "a1")
    ]
    assert broker.call("resubmit", bad) == broker.call("cancel", bad) == 0


def test_cancel_frees_a_lane_and_a_cancelled_message_rejoins_at_its_end(broker, hook):
    broker.begin().route()
    refuse(hook, "bad")
    ids = [broker.publish(body) for body in ("bad", "2", "3")]
    broker.becomes("error", "new", "new")
    assert broker.call("cancel", ids[2]) == 1
    broker.publish("4")
    broker.call("resubmit", ids[2])
    broker.becomes("error", "new", "new", "new")
    assert broker.call("cancel", status="Error") == 1
    assert broker.wait().bodies() == ["bad", "2", "4", "3"]
    assert broker.call("resubmit", queue="op") == 0
    hook.fault = lambda _: None
    assert broker.call("resubmit", routing="out", status="cancelled") == 1
    broker.becomes(*["done"] * 4)


def test_retries_are_used_up_but_not_by_a_refused_token(broker, hook):
    broker.begin().route(max_attempts=2)
    hook.fail(3, Fault(reply=Reply(401)))
    broker.publish("1")
    broker.stalls("refuses the token")
    broker.wait()
    refuse(hook, "2", 500)
    broker.publish("2")
    broker.becomes("done", "timeout")
    assert broker.bodies().count("2") == 2 and len({r.headers["externalmessageid"] for r in hook.requests}) == 2


def test_an_unordered_queue_never_blocks(broker, hook):
    broker.call("create_queue", "any", ordered=False)
    broker.begin(queue="any").route()
    refuse(hook, "bad")
    broker.publish("bad", "a"), broker.publish("good", "a")
    broker.becomes("error", "done")
    with pytest.raises(psycopg.Error, match="unfinished deliveries"):
        broker.call("alter_queue", "any", ordered=True)


def test_a_paused_queue_receives_and_a_message_under_way_cannot_be_cancelled(broker, hook):
    broker.begin().route().call("pause_queue", "op")
    first = broker.publish("1")
    broker.becomes("new")
    assert not broker.call("wait", "op") and not hook.requests and broker.status()["pending"] == 1
    with pytest.raises(psycopg.Error, match="1 unfinished"):
        broker.call("drop_routing", "out")
    hook.fail(1, Fault(until=(release := threading.Event())))
    broker.call("alter_queue", "op", paused=False)
    broker.becomes("working")
    assert broker.call("cancel", first) == 0
    release.set()
    broker.becomes("done")


def test_a_future_dated_message_joins_its_lane_when_due(broker):
    broker.begin().route()
    far = broker.publish("far", deliver_at="2999-01-01")
    broker.db("SELECT syncline.publish('op', 'soon', deliver_at => now() + '1 s'), syncline.publish('op', 'now')")
    assert broker.wait().bodies() == ["now"] and broker.status()["future"] == 2
    broker.becomes("hold", "done", "done")
    broker.call("cancel", far), broker.call("resubmit", far)
    assert broker.wait().bodies() == ["now", "soon", "far"]


def test_a_message_whose_id_went_backwards_is_delivered(broker):
    broker.begin().route().db("SELECT setval('syncline.message_id_seq', 1000)")
    for n in range(5):
        broker.publish(str(n))
        broker.wait()
    broker.db("SELECT setval('syncline.message_id_seq', 1)")
    broker.db("SELECT syncline.publish('op', 'low', n::text) FROM generate_series(1, 600) n")
    eventually(lambda: broker.bodies()[5:] == ["low"] * 600)


def test_a_large_batch_leaves_room_for_a_live_message(db, hook):
    broker = Broker(db, hook).begin().route(node={"rate_limits": {"1 hour": 250}})
    db("SELECT syncline.publish('op', n::text, n::text) FROM generate_series(1, 400) n")
    eventually(lambda: len(hook.requests) == 240)
    broker.publish("urgent", "x")
    eventually(lambda: broker.bodies()[240:] == ["urgent"])


def test_the_response_of_async_to_sync_is_queued_for_the_handler(broker, hook):
    hook.fault = lambda r: Fault(reply=Reply(200, b"<r>caf\xe9</r>", {"Content-Type": "text/xml; charset=ISO-8859-1"}))
    broker.begin("async_to_sync").route(reply_xslt=XSLT.format('<xsl:value-of select="/r"/>'))
    broker.handle(
        "INSERT INTO handled VALUES (concat_ws(' ', $1.in_reply_to, $1.sender, $1.partition_key, btrim($1.body, E'\\n')))",
        "syncline.envelope",
    )
    first = broker.publish("ask", "k")
    assert broker.wait().handled() == [f"{first} node k café"] and broker.bodies() == ["ask"]


def test_retention_removes_only_what_is_finished(broker, hook):
    broker.begin().route().call("alter_queue", "op", retention="1 s")
    refuse(hook, "bad")
    broker.db(
        "SELECT syncline.publish('op', 'bad', 'a'), syncline.publish('op', 'behind', 'a'), count(syncline.publish('op', 'x', n::text)) FROM generate_series(1, 1500) n"
    )
    eventually(lambda: broker.db.value("SELECT count(*) FROM syncline.messages") == 2)
    assert broker.statuses() == ["error", "new"]


def test_a_crash_loses_no_message_and_no_order(new_cluster, hook):
    cluster = new_cluster().start()
    broker = Broker(cluster.database(), hook).begin().route().handle()
    hook.latency = 0.002
    broker.db("SELECT syncline.publish('op', n::text, (n % 5)::text) FROM generate_series(0, 999) n")
    eventually(lambda: len(hook.requests) > 100)
    cluster.restart("immediate")
    broker.wait()
    assert lanes_of(hook) == {str(key): list(range(key, 1000, 5)) for key in range(5)}
    assert sorted(map(int, broker.handled())) == list(range(1000))


def test_a_restored_copy_delivers_nothing_until_it_is_production(broker, new_db, hook):
    broker.begin().route().handle().call("set_credential", "node", "an inbound token")
    hook.go_down()
    broker.db("SELECT syncline.pause_queue('op'), syncline.publish('op', '1')")
    broker.becomes("new", "new")
    with broker.db.connect(autocommit=False) as holder:
        holder.execute("SELECT syncline._lock(1, 'queue')")
        broker.db("SELECT syncline.publish('op', '2'); UPDATE syncline.queue SET paused = false")
        dump = broker.db.cluster.directory / f"{broker.db.name}.dump"
        broker.db.cluster.installation.run("pg_dump", "-Fc", "-f", dump, broker.db.dsn)
        holder.execute("SELECT syncline.pause_queue('op')")
    hook.listen()
    copy = Broker(new_db(extension=False), hook)
    broker.db.cluster.installation.run("pg_restore", "-j", "2", "-d", copy.db.dsn, dump)
    assert not copy.call("wait", "op") and "inherited" in copy.status()["reason"] and not hook.requests
    assert not copy.db("TABLE syncline.credential")
    copy.call("set_environment", "production")
    copy.publish("3")
    assert copy.wait().bodies() == copy.handled() == ["1", "2", "3"]


def test_roles(broker):
    broker.begin().route()
    app, operator = f"{broker.db.name}_app", f"{broker.db.name}_operator"
    broker.db(
        f"CREATE ROLE {app} IN ROLE syncline_publisher; CREATE ROLE {operator} IN ROLE syncline_operator; SET ROLE {app}"
    )
    first = broker.publish("private", "student")
    with pytest.raises(psycopg.errors.InsufficientPrivilege):
        broker.db("TABLE syncline.messages")
    broker.db(f"SET ROLE {operator}")
    broker.wait()
    assert broker.db(
        "SELECT status, body, partition_key FROM syncline.messages UNION SELECT status, body, partition_key FROM syncline.deliveries"
    ) == [("done", None, None)]
    assert broker.status()["state"] == "running" and broker.db("SELECT routing FROM syncline.routings") == [("out",)]
    for refused in ("publish('op', 'x')", f"edit({first}, 'x')", "receive('op.v1', 'x')"):
        with pytest.raises(psycopg.errors.InsufficientPrivilege):
            broker.db(f"SELECT syncline.{refused}")


def test_messages_that_always_fail_do_not_keep_a_new_one_from_being_tried(broker, hook):
    broker.begin().route()
    refuse(hook, "poison", 500)
    broker.db("SELECT syncline.publish('op', 'poison', n::text) FROM generate_series(1, 150) n")
    broker.stalls("outage")
    broker.publish("good", "new")
    eventually(lambda: "good" in broker.bodies(), seconds=40)


def test_what_the_databases_encoding_lacks_fails_one_delivery_and_no_write(new_db, hook):
    broker = Broker(new_db("TEMPLATE template0 ENCODING 'WIN1252' LOCALE 'C'"), hook).begin()
    broker.route(xslt=XSLT.format('<xsl:value-of select="/a"/>'))
    broker.publish("<a>&#26446;</a>", "1"), broker.publish("<a>é</a>", "2")
    broker.becomes("error", "done")
    broker.db(
        "CREATE TABLE t (a text PRIMARY KEY); SELECT syncline.publish_changes('t', 'op'), syncline.alter_routing('out', xslt => '')"
    )
    broker.db("INSERT INTO t VALUES (convert_from('\\x4181', 'WIN1252')), ('é')")
    broker.becomes("error", "done", "error", "done")
    assert [broker.bodies()[0].strip(), hook.requests[1].json["new"]] == ["é", {"a": "é"}]


def test_an_open_transaction_that_holds_the_queue_is_named(broker):
    broker.begin().route()
    with broker.db.connect(autocommit=False) as holder:
        holder.execute("SELECT syncline.cancel(queue => 'op')")
        broker.publish("1")
        broker.stalls(f"process {holder.info.backend_pid}")
    assert broker.wait().bodies() == ["1"]


def test_wait_waits_for_both_a_sync_and_a_queue_of_one_name(site, hook):
    broker = Broker(site.tables(1).start(name="op").db, hook).begin().route()
    assert broker.call("wait", "op")
    broker.call("pause_queue", "op")
    assert not broker.call("wait", "op")


def test_indexes_of_any_kind_on_our_tables_are_kept_whole(broker):
    broker.begin().route().db(
        "CREATE INDEX ON syncline.message USING hash (body); CREATE INDEX ON syncline.delivery USING brin (attempts)"
    )
    broker.publish("x")
    broker.wait().db("SET enable_seqscan = off")
    assert broker.db("SELECT FROM syncline.message WHERE body = 'x'") == [()]
    assert broker.db("SELECT FROM syncline.delivery WHERE attempts = 1") == [()]


def test_retention_finds_a_queues_messages_behind_those_of_another(broker):
    broker.db(
        "SELECT syncline.create_operation('kept'); SELECT syncline.publish('kept', 'x') FROM generate_series(1, 2500)"
    )
    broker.begin().call("alter_queue", "op", retention="1 s")
    broker.publish("x")
    eventually(lambda: broker.db("SELECT operation, count(*) FROM syncline.messages GROUP BY 1") == [("kept", 2500)])
