"""The messaging examples: an opt-out from the SMS vendor, and a request and reply between two databases."""

import json
import os
import secrets
import urllib.request
from pathlib import Path

from support.cluster import Database

HERE = Path(__file__).parent
VENDOR_TOKEN = secrets.token_urlsafe()


def load(db: Database, script: str, **variables: str) -> None:
    db("CREATE EXTENSION IF NOT EXISTS syncline")
    db.psql("-o", os.devnull, *(f"--set={name}={value}" for name, value in variables.items()), "-f", HERE / script)


def opt_out(gateway_url: str, student: str) -> str:
    """What the vendor does when a student texts STOP."""
    body = json.dumps({"crm_id": student, "at": "2027-01-02T15:04:05Z"}).encode()
    headers = {"Authorization": f"Bearer {VENDOR_TOKEN}", "Content-Type": "application/json"}
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with direct.open(urllib.request.Request(gateway_url + "contact.opted_out", body, headers)) as response:
        return f"{response.status} {response.read().decode()}"


def connect(asker: Database, asker_url: str, answerer: Database, answerer_url: str) -> None:
    askers, answerers = secrets.token_urlsafe(), secrets.token_urlsafe()
    load(asker, "asker.sql", their_url=answerer_url, our_token=askers, their_token=answerers)
    load(answerer, "answerer.sql", their_url=asker_url, our_token=answerers, their_token=askers)
