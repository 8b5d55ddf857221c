"""`make bench`: each measure beside its baseline, as a Markdown table. ONLY=delivery,term runs some parts; wide and soak run only so."""

import os

import campus_life
import delivery
import harness
import messaging
import million
import soak
import wide
import writers
from support.cluster import Cluster, installation

PARTS = {
    "writers": writers.run,
    "delivery": delivery.run,
    "batches": delivery.batches,
    "messages": messaging.run,
    "million": million.run,
    "flatten": campus_life.flatten,
    "term": campus_life.term,
}
LONG_PARTS = {"wide": wide.run, "soak": soak.run}

print("| Work | syncline | Baseline | Target | |\n|---|---|---|---|---|")
with installation() as staged:
    for name in os.environ.get("ONLY", ",".join(PARTS)).split(","):
        with Cluster(staged) as cluster:
            db = cluster.start().database()
            db("CREATE EXTENSION syncline")
            (PARTS | LONG_PARTS)[name](db)
print(f"\n{harness.results.count(True)} targets met, {harness.results.count(False)} missed")
