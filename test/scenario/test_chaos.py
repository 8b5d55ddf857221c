"""A short run of `make chaos`."""

import os
import signal

from chaos import UPSERT, chaos
from support.cluster import eventually


def test_the_invariants_hold_through_faults_and_the_checks_can_fail(staged):
    with chaos(staged, seed=7) as run:
        run.run(faults=15)
        assert run.violations() == []
        # A change that the trigger does not see, and a message that the worker does not.
        with run.db.connection.transaction():
            run.db(
                "CREATE TEMP TABLE kept AS TABLE syncline.watch; DELETE FROM syncline.watch; SELECT syncline._invalidate('watch')"
            )
            run.db(UPSERT, "LOST", 1)
            run.db("INSERT INTO syncline.watch TABLE kept; SELECT syncline._invalidate('watch')")
            run.db(
                "UPDATE lane SET sent = sent + 1 WHERE id = 1; SELECT syncline.publish('op', '0', '1'); DELETE FROM syncline.arrival"
            )
        assert [" ".join(violation.split()[:3]) for violation in run.violations()] == [
            "the vendor has",
            "the files do",
            "lane 1 arrived",
            "lane 1 was",
        ]

        # A wrong row, a second contact, calls that ignore the limits, and a death that the run did not ask for.
        run.fast.rows[1] += 1
        run.vendor.contacts["twin"] = dict(next(iter(run.vendor.contacts.values())))
        run.db("""SELECT syncline.alter_destination('hook', rate_limits => '{}'), syncline.create_operation('burst');
                  SELECT syncline.create_routing('burst', 'burst', 'hook')""")
        run.hook.windows = {1: 5}
        run.db("SELECT syncline.publish('burst', '1', (100 + n)::text) FROM generate_series(1, 10) n")
        eventually(lambda: run.hook.over_limit)
        pid = run.db.value("SELECT pid FROM pg_stat_activity WHERE backend_type = 'syncline worker'")
        os.kill(pid, signal.SIGKILL)
        eventually(lambda: f"(PID {pid}) was terminated" in run.cluster.log() and run.is_up())
        assert {
            "the fast vendor differs from its table",
            "a contact is doubled",
            "a limit was broken",
            f"process {pid} died",
        } <= set(run.violations())
