"""`make bench`: each measure beside its baseline, as a Markdown table. ONLY=delivery,term runs some parts."""

import os

import campus_life
import delivery
import harness
import messaging
import million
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

print("| Work | syncline | Baseline | Target | |\n|---|---|---|---|---|")
with installation() as staged:
    for name in os.environ.get("ONLY", ",".join(PARTS)).split(","):
        with Cluster(staged) as cluster:
            db = cluster.start().database()
            db("CREATE EXTENSION syncline")
            PARTS[name](db)
print(f"\n{harness.results.count(True)} targets met, {harness.results.count(False)} missed")
