"""A short run of `make chaos`."""

from chaos import UPSERT, chaos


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
