"""Messages: how fast they go out, and come in."""

import subprocess
import time

from harness import medians, nginx, report, seconds
from support.cluster import ROOT
from support.gateway import gateway

MESSAGES, PARTITIONS = 100_000, 1000
BODY = '\'{"data":{"id":\' || n || \',"name":"Name123456","n":1},"timestamp":"2027-01-02T03:04:05.678901Z","type":"s.updated"}\''


def run(db):
    with nginx(db.cluster.directory) as url:
        db(f"""SELECT syncline.create_destination('node', 'webhook', '{url}');
               SELECT syncline.create_operation(op), syncline.create_routing(op, op, 'node') FROM unnest('{{op, jammed}}'::text[]) op;
               SELECT syncline.pause_queue('jammed')""")
        first = db.value("SELECT min(syncline.publish('jammed', 'x', 'blocked')) FROM generate_series(1, %s)", MESSAGES)
        db("SELECT syncline.edit(%s, 'y'), syncline.resume_queue('jammed')", first)

        def deliver(op="op", count=MESSAGES, partitions=PARTITIONS):
            started = time.perf_counter()
            last = db.value(
                f"SELECT max(syncline.publish('{op}', {BODY}, (n % {partitions})::text)) FROM generate_series(1, {count}) n"
            )
            db("SELECT syncline.wait(%s, '20 minutes')", op)
            took = time.perf_counter() - started
            assert (
                db.value(
                    "SELECT count(*) FROM syncline.deliveries WHERE message_id > %s AND status = 'done'", last - count
                )
                == count
            )
            return count / took

        def bare():
            return MESSAGES / seconds(
                lambda: subprocess.run([ROOT / "build/bare_loop", url, str(MESSAGES)], check=True)
            )

        rates = medians(3, ours=deliver, jammed=lambda: deliver("jammed"), bare=bare)
        share = rates["ours"] / rates["bare"]
        report(
            "100,000 messages over 1,000 partitions, published and delivered",
            f"{rates['ours']:,.0f}/s ({share:.0%})",
            f"bare libcurl {rates['bare']:,.0f}/s",
            "40%",
            share >= 0.4,
        )
        report("The same in one lane", f"{deliver('op', 10_000, 1):,.0f}/s")

        ratio = rates["jammed"] / rates["ours"]
        report("The same beside a blocked lane of 100,000", f"{ratio:.0%} of that", "", "no slower", ratio >= 0.9)

    db("""SELECT syncline.create_destination('partner', 'inbound'), syncline.set_credential('partner', 'a benchmark token'), syncline.create_operation('in');
          CREATE TABLE stored (body jsonb); CREATE FUNCTION store(jsonb) RETURNS void LANGUAGE sql AS 'INSERT INTO stored VALUES ($1)';
          SELECT syncline.create_routing('in', 'in', sender => 'partner', handler => 'store')""")
    with gateway(db) as url:

        def take():
            subprocess.run(
                [ROOT / "build/bare_loop", url + "in.v1", "20000", "Authorization: Bearer a benchmark token"],
                check=True,
                stdout=subprocess.DEVNULL,
            )
            assert (
                db.value("SELECT syncline.wait('in', '20 minutes')")
                and db.value("SELECT count(*) FROM stored") == 20_000
            )

        report("Through the gateway to a handler, 64 senders", f"{20_000 / seconds(take):,.0f}/s")
