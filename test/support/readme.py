"""The README's example, and what it must come to."""

import contextlib

from vendors.mainstay import Mainstay

from support.cluster import ROOT, Database
from support.manual import run_page


def run_readme(db: Database) -> bool:
    with contextlib.closing(Mainstay({"program": "text"}, token="your token")) as vendor:
        run_page(db, ROOT / "README.md", {"https://api.admithub.com/": vendor.url})
        contacts = {key: (contact["phone"], contact["custom"]) for key, contact in vendor.by_key.items()}
        return contacts == {"0000011": ("6125550111", {"program": "BIO"})}
