"""Publishing a table's row changes."""


def test_row_changes_are_published(broker):
    broker.db("""CREATE TABLE t (a text, n int, program text, ssn text, PRIMARY KEY (a, n)) PARTITION BY LIST (n);
                 CREATE TABLE t1 (ssn text, program text, n int NOT NULL, a text NOT NULL); ALTER TABLE t ATTACH PARTITION t1 DEFAULT""")
    broker.begin().route().call("publish_changes", "t", "op", columns=["A", "program"])
    broker.db("""SET session_replication_role = replica; INSERT INTO t VALUES ('x', 1, 'BIO', '1'); UPDATE t SET ssn = '2';
                 UPDATE t SET program = 'ART'; UPDATE t SET n = 2; TRUNCATE t; RESET session_replication_role""")
    broker.wait()
    bio, art = {"a": "x", "program": "BIO"}, {"a": "x", "program": "ART"}
    assert broker.db("SELECT partition_key, body::jsonb FROM syncline.messages ORDER BY id LIMIT 5") == [
        (key, {"table": "public.t", "action": action, "old": old, "new": new})
        for key, action, old, new in [
            ('["x", "1"]', "insert", None, bio),
            ('["x", "1"]', "update", bio, art),
            ('["x", "1"]', "delete", art, None),
            ('["x", "2"]', "insert", None, art),
            (None, "truncate", None, None),
        ]
    ]
    assert len(broker.bodies()) == 6  # the partition was truncated too
    broker.db("SELECT syncline.drop_routing('out'), syncline.drop_operation('op')")
    assert not broker.db("SELECT FROM pg_trigger WHERE tgname LIKE 'syncline%'") and not broker.db(
        "TABLE syncline.message"
    )


def test_a_rows_lane_does_not_depend_on_the_writers_time_zone(broker):
    broker.db(
        "CREATE TABLE t (at timestamptz PRIMARY KEY, n int) PARTITION BY RANGE (at); CREATE TABLE t1 PARTITION OF t DEFAULT"
    )
    broker.begin().call("publish_changes", "t", "op")
    broker.db(
        "INSERT INTO t VALUES ('2020-01-01 00:00+00'); SET timezone = 'America/Chicago'; UPDATE t SET n = 1; TRUNCATE t1"
    )
    assert broker.db("SELECT partition_key, body::jsonb ->> 'table' FROM syncline.messages ORDER BY id") == [
        *[("2020-01-01T00:00:00+00:00", "public.t")] * 2,
        (None, "public.t1"),
    ]


def test_published_rows_follow_their_table(broker):
    broker.db(
        "CREATE TABLE t (id int PRIMARY KEY, spare int, name text, ssn text); INSERT INTO t VALUES (1, 0, 'a', 'x')"
    )
    broker.begin().route().call("publish_changes", "t", "op", columns=["spare", "name"])
    broker.db(
        "ALTER TABLE t DROP spare; ALTER TABLE t RENAME name TO full_name; ALTER TABLE t RENAME id TO n; ALTER TABLE t DISABLE TRIGGER ALL"
    )
    broker.stalls("ENABLE ALWAYS TRIGGER syncline_publish")
    broker.db("ALTER TABLE t ENABLE TRIGGER ALL")
    broker.db("SET session_replication_role = replica; UPDATE t SET full_name = 'b'; RESET session_replication_role")
    assert broker.wait().db("SELECT partition_key, body::jsonb -> 'new' FROM syncline.messages") == [
        ("1", {"full_name": "b"})
    ]
    assert broker.status()["state"] == "running"
