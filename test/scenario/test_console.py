"""What support staff see and do from psql."""

import json
import subprocess
import urllib.request

import psycopg
import pytest
from conftest import Site, phone, verbs
from support.cluster import ROOT, eventually, free_port
from vendors.server import Fault, Reply


def plan(site):
    return {(key, action): changes for key, action, changes in site.db("SELECT * FROM syncline.plan('s')")}


def trace(site, key):
    return site.db("SELECT event, detail FROM syncline.trace('s', %s)", key)


def test_plan_sees_uncommitted_changes_and_sends_nothing(site):
    site.tables(4).create()
    assert [action for _, action in plan(site)] == ["create"] * 4
    site.call("start", "s")
    assert plan(site.wait()) == {}
    before = len(site.vendor.requests)
    site.db(f"""BEGIN; UPDATE student SET program = 'CHEM' WHERE id = '1'; DELETE FROM student WHERE id = '2';
                UPDATE student SET phone = 'none' WHERE id = '3';
                INSERT INTO student (id, phone) VALUES ('5', '{phone(5)}'), ('6', '{phone(5)}'), ('7', '{phone(4)}')""")
    planned = plan(site)
    site.db("ROLLBACK")
    assert list(planned) == [
        ("1", "update"),
        ("2", "remove"),
        ("3", "reject"),
        ("5", "create"),
        ("6", "reject"),
        ("7", "reject"),
    ]
    assert planned["1", "update"] == {"program": {"old": "BIO", "new": "CHEM"}}
    assert planned["2", "remove"] == {"program": {"old": "BIO", "new": None}}
    assert planned["7", "reject"] == {"shared phone": f"phone {phone(4)} is held by 4"}
    assert len(site.wait().vendor.requests) == before


def test_plan_tries_a_migration_of_the_view(site):
    site.tables(30).db("CREATE VIEW v AS TABLE student")
    site.start("v").db(
        "BEGIN; CREATE OR REPLACE VIEW v AS SELECT id || '' AS id, first_name, phone, email, lower(program) AS program FROM student WHERE id <> '1'"
    )
    assert sorted(action for _, action in plan(site)) == ["remove"] + ["update"] * 29
    assert site.do("ROLLBACK") == []


def test_trace_tells_one_records_story(site):
    site.tables(1).start().do("UPDATE student SET program = 'it''s $HOME'")
    story = trace(site, "1")
    assert [event for event, _ in story] == [
        "marked",
        "request",
        "response",
        "request",
        "response",
        "marked",
        "differed",
        "request",
        "response",
        "at vendor",
        "next",
    ]
    assert story[5:7] == [("marked", "by a change to public.student"), ("differed", 'program: "BIO" -> "it\'s $HOME"')]
    assert story[8][1].startswith("HTTP 200\n{") and story[-1][1].startswith("nothing: the vendor has accepted")

    command = site.db.value("SELECT detail FROM syncline.trace('s', '1', curl => true)")
    assert site.vendor.token not in command
    sent = site.vendor.writes[-1]
    subprocess.run(command.replace("[secret]", site.vendor.token) + " -sf", shell=True, check=True, capture_output=True)
    assert (site.vendor.writes[-1] is not sent, site.vendor.writes[-1].body) == (True, sent.body)

    site.db("SELECT syncline.pause('s'); UPDATE student SET program = 'LAW'")
    assert trace(site, "1")[-2:] == [
        ("differs", 'update\nprogram: "it\'s $HOME" -> "LAW"'),
        ("next", "nothing while the sync is paused"),
    ]
    assert "no such key" in trace(site, "2")[-1][1]


def test_retry_one_kind_or_all(site):
    site.tables(3).start()
    site.vendor.fail(3, Fault(reply=Reply(422, {"no": "way"})))
    site.do("UPDATE student SET program = 'CHEM'; INSERT INTO student VALUES ('4')")
    assert site.db.column("SELECT key FROM syncline.records WHERE synced_at IS NULL") == ["4"]
    assert site.db("SELECT status, calls FROM syncline.responses WHERE status = 422") == [(422, 3)]
    assert site.call("retry", "s", "1") == 1
    assert sorted(site.wait().problems()) == ["2", "3", "4"]
    assert site.call("retry", "s", kind="refused by the vendor") == 2
    assert (site.wait().problems(), site.call("retry", "s")) == ({"4": "no phone on file"}, 1)


def test_retry_takes_a_kind_in_any_letter_case_and_tells_of_one_that_it_does_not_find(site):
    site.tables().start().do("INSERT INTO student VALUES ('4')")
    site.db("UPDATE syncline.record SET problem_kinds = '{no Phone on file}'")  # as a connector may name its field
    notices = []
    site.db.connection.add_notice_handler(lambda notice: notices.append(notice.message_primary))
    assert (site.call("retry", "s", kind="no fone"), site.call("retry", "s", kind=" No PHONE on file")) == (0, 1)
    assert site.call("retry", "s", key="5", kind="no phone on file") == 0
    assert notices == ['no problem is of kind "no fone"', 'no problem of key 5 is of kind "no phone on file"']


@pytest.mark.parametrize("together", [True, False])
def test_rekey_keeps_the_contact_and_its_opt_out(site, together):
    site.tables(2).start()
    contact = site.vendor.edit(site.vendor.by_key["1"], texting_status="opted-out")
    with pytest.raises(psycopg.Error, match="must have"):
        site.call("rekey", "s", "1", "9")
    merge, rekey = "UPDATE student SET id = '9' WHERE id = '1'", "SELECT syncline.rekey('s', '1', '9')"
    if together:
        assert verbs(site.do(f"{merge}; {rekey}")) == ["PUT"]
    else:
        site.do(merge)
        assert "held by 1, who has left" in site.detail("9")
        assert verbs(site.do(rekey)) == ["PUT"]
    assert (contact["crm_id"], contact["texting_status"], len(site.vendor.contacts), site.problems()) == (
        "9",
        "opted-out",
        2,
        {},
    )
    site.assert_equal_to_students()


def test_a_leavers_phone_is_handed_on_once_freed_at_the_vendor(site):
    site.tables(1).start().do("DELETE FROM student")
    site.do("INSERT INTO student (id, phone) VALUES ('2', %s)", phone(1))
    site.do("SELECT syncline.retry('s')")
    assert site.problems() == {"2": "shared phone"}
    leaver = site.vendor.edit(site.vendor.by_key["1"], phone=None)
    site.do("SELECT syncline.retry('s')")
    assert (site.problems(), site.vendor.by_key["2"]["phone"], leaver["phone"]) == ({}, phone(1), None)


def test_history_is_bounded_and_a_person_can_be_erased(site):
    site.tables(2).destination(options={"history": "1 s"}).start().do("UPDATE student SET program = 'CHEM'")
    eventually(lambda: site.db("SELECT key, method FROM syncline.call ORDER BY 1") == [("1", "PUT"), ("2", "PUT")])
    site.do("DELETE FROM student WHERE id = '1'")
    site.call("forget", "s", "1")
    dump = site.db.cluster.installation.run("pg_dump", site.db.dsn)
    assert ("Name1" in dump, phone(1) in dump, "Name2" in dump) == (False, False, True)


def test_a_shorter_history_applies_at_once(site):
    site.tables(1).start().do("UPDATE student SET program = 'CHEM'")
    site.call("alter_destination", "sms", options={"history": "1 s"})
    eventually(lambda: site.db("SELECT key, method FROM syncline.call") == [("1", "PUT")], 30)


def test_check_destination_and_an_undefined_field(site):
    def check():
        return site.db(
            "SELECT environment, url, auth_valid, tenant, missing_fields FROM syncline.check_destination('sms')"
        )[0]

    site.tables(50).db("ALTER TABLE student ADD gpa numeric")
    site.create().call("start", "s")
    site.stalls("no custom field gpa")
    assert site.vendor.contact_calls == []
    assert check() == ("production", site.vendor.url, True, "campus", ["gpa"])
    site.vendor.custom_fields["gpa"] = "number"
    assert check()[4] == []
    site.wait().assert_equal_to_students()

    site.vendor.token = "revoked"
    assert check()[2] is False
    site.call("drop_secret", "token")
    site.stalls('secret "token" is missing')


def test_a_check_counts_against_the_quota_although_its_session_rolls_back(site):
    site.destination(limits={"1 hour": 100}).call("set_environment", "production")
    site.db("BEGIN; SELECT syncline.check_destination('sms'); ROLLBACK")
    assert site.db.value("SELECT used FROM syncline.quota") == len(site.vendor.requests) == 2


def test_another_tenant_stalls_until_it_is_accepted(site, new_vendor):
    other = new_vendor()
    other.org_id = "elsewhere"
    site.tables(2).start().call("alter_destination", "sms", url=other.url)
    site.db("UPDATE student SET program = 'CHEM'")
    site.stalls("tenant elsewhere")
    assert other.contact_calls == []
    site.call("alter_destination", "sms", new_tenant=True)
    site.vendor = other
    site.wait().assert_equal_to_students()
    assert "PUT" not in verbs(other.requests)


def test_changes_of_state_are_announced(site):
    heard = []
    site.db.connection.add_notify_handler(lambda notice: heard.append(json.loads(notice.payload)["state"]))
    site.tables(30).start()
    eventually(lambda: site.db.value("SELECT announced FROM syncline.sync_state") == "running")
    site.db("LISTEN syncline")
    for n, change in enumerate(
        [
            "TRUNCATE student",
            "SELECT syncline.approve('s')",
            "SELECT syncline.drop_secret('token')",
            "SELECT syncline.pause('s')",
        ]
    ):
        site.db(change)
        eventually(lambda n=n: site.db("SELECT 1") and len(heard) > n)
    assert heard == ["held", "running", "stalled", "paused"]


def test_the_worker_shows_what_it_does(site):
    site.tables(
        1
    ).db("""CREATE FUNCTION slow(t text) RETURNS text LANGUAGE plpgsql AS 'BEGIN PERFORM pg_sleep(0.3); RETURN t; END';
                         CREATE VIEW v AS SELECT id, phone, slow(program) AS program FROM student""")
    site.create("v").call("start", "s")
    eventually(
        lambda: (
            site.db.value("SELECT query FROM pg_stat_activity WHERE pid = %s AND state = 'active'", site.worker())
            == 'rescanning "s"'
        )
    )


def test_status_reads_few_records_after_a_vacuum_has_seen_none(db, hook):
    db("CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t SELECT generate_series(1, 200)")
    db("SELECT syncline.create_destination('sms', 'webhook', %s)", hook.url)
    Site(db, hook).start("t")
    db("ALTER TABLE syncline.record SET (autovacuum_enabled = off)")
    db("UPDATE syncline.record SET stage = 4; UPDATE syncline.record SET stage = NULL")
    db("REINDEX INDEX syncline.record_pkey")  # the queue's index is now the taller, as it is after a large load
    db("UPDATE pg_class SET reltuples = 0, relpages = 10 WHERE relname ~ '^record(_pkey|_queue)?$'")
    db("SELECT pg_stat_force_next_flush()")
    db("BEGIN; TABLE syncline.status")
    read = db.value("SELECT seq_tup_read + idx_tup_fetch FROM pg_stat_xact_user_tables WHERE relname = 'record'")
    db("COMMIT")
    assert read < 100


def test_status_fits_a_terminal(site):
    site.tables(100).start(name="students").db("DROP TABLE student")
    site.stalls("no longer exists", "students")
    table = site.db.cluster.installation.run("psql", "-X", site.db.dsn, "-c", "TABLE syncline.status")
    assert max(map(len, table.splitlines())) <= 120


def test_the_metrics_with_a_real_exporter(site, tmp_path):
    monitor = f"{site.db.name}_monitor"
    site.tables(3).destination(limits={"1 hour": 100}).start().db(
        f"CREATE ROLE {monitor} LOGIN IN ROLE syncline_monitor"
    )
    url = f"postgres://{monitor}@/{site.db.name}?host={site.db.cluster.directory}"
    config = tmp_path / "config.yml"
    config.write_text(
        (ROOT / "examples/metrics.yml").read_text().replace("postgres://prometheus@localhost/campus", url)
    )
    address = f"127.0.0.1:{free_port()}"

    def scrape():
        try:
            text = urllib.request.urlopen(f"http://{address}/metrics").read().decode()
        except OSError:
            return []
        return "sql_syncline_quota" in text and [line for line in text.splitlines() if line.startswith("sql_syncline")]

    with subprocess.Popen(
        ["prometheus-sql-exporter", "-config.file", config, "-web.listen-address", address]
    ) as exporter:
        try:
            lines = eventually(scrape)
        finally:
            exporter.terminate()
    values = {line.split('col="')[1].split('"')[0]: float(line.split()[-1]) for line in lines}
    assert (values["synced"], values["running"], values["stalled"], values["allowed"]) == (3, 1, 0, 100)


def test_plan_follows_a_phone_that_another_update_frees(site):
    site.tables(3).start().db("SELECT syncline.pause('s'); UPDATE student SET phone = phone::bigint + 1")
    assert list(plan(site)) == [("1", "update"), ("2", "update"), ("3", "update")]


def test_a_destination_can_be_checked_and_a_key_traced_before_the_first_start(site):
    site.tables(2).create(options={"only_keys": ["1"]}).db("UPDATE student SET phone = NULL")
    assert site.db("SELECT environment, auth_valid, problem FROM syncline.check_destination('sms')") == [
        ("unset", True, None)
    ]
    assert ("problem", "no phone on file: the source has no phone") in trace(site, "1")
    assert "only_keys" in trace(site, "2")[-1][1]
