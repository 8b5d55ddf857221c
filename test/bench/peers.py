"""pg_net and ulak, where the server has them: the same calls to the same nginx, by default and tuned."""

import statistics
import time

from harness import report

PAYLOAD = "jsonb_build_object('data', jsonb_build_object('id', n, 'name', 'Name' || n, 'n', 1), 'type', 's.updated')"
PEERS = {
    "pg_net": {
        "settings": {},
        "tuned": {"pg_net__batch_size": 5000},
        "set_up": "SELECT",
        "send": f"SELECT count(net.http_post('{{url}}', {PAYLOAD})) FROM generate_series(1, {{rows}}) n",
        "done": "SELECT count(*) FROM net._http_response WHERE status_code = 204",
    },
    "ulak": {
        "settings": {"ulak__database": "postgres", "ulak__http_allow_internal_urls": "on"},
        "tuned": {"ulak__batch_size": 2000, "ulak__poll_interval": 100},
        "set_up": """SELECT ulak.create_endpoint('e', 'http', '{{"url": "{url}", "method": "POST"}}')""",
        "send": f"SELECT cardinality(ulak.send_batch('e', array_agg({PAYLOAD}))) FROM generate_series(1, {{rows}}) n",
        "done": "SELECT (SELECT count(*) FROM ulak.queue WHERE status = 'completed') + (SELECT count(*) FROM ulak.archive)",
    },
}


def rate(db, peer, url, rows):
    """From the commit until the last success is recorded."""
    before = db.value(peer["done"])
    db(peer["send"].format(url=url, rows=rows))
    started = time.perf_counter()
    while db.value(peer["done"]) < before + rows and time.perf_counter() < started + 60:
        time.sleep(0.1)
    return (db.value(peer["done"]) - before) / (time.perf_counter() - started)


def run(db, url, ours):
    for name in db.column("SELECT name FROM pg_available_extensions WHERE name = ANY (%s)", list(PEERS)):
        peer = PEERS[name]
        db.cluster.configure(shared_preload_libraries=name, **peer["settings"])
        db.cluster.restart()
        db(f"CREATE EXTENSION {name}; {peer['set_up'].format(url=url)}")
        usual = rate(db, peer, url, 2000)
        db.cluster.configure(**peer["tuned"])
        db.cluster.restart()
        tuned = statistics.median(rate(db, peer, url, 20_000) for _ in range(3))
        report(
            f"The same against {name}",
            f"{ours / max(usual, tuned):.1f} times the better",
            f"{usual:,.0f}/s, tuned {tuned:,.0f}/s",
            "twice",
            ours >= 2 * max(usual, tuned),
        )
