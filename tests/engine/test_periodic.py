from datetime import timedelta

from sqlalchemy import event, select

from notify.db import periodic_tasks
from notify.db.base import db
from notify.db.transactions import get_connection
from notify.engine import periodic
from notify.models.deliveries import Delivery
from notify.models.events import Event
from notify.models.notices import InboxInvalidation
from notify.models.privacy import PruneRun
from notify.monitoring.definitions import BurstDefinition, HeartbeatDefinition, SilenceDefinition
from tests.support.database import count_rows, on_both_databases
from tests.support.monitoring import add_monitor
from tests.support.sending import build_recipient, publish_event
from tests.support.servers import wait_until


@on_both_databases
def test_periodic_tasks_prune_invalidations_and_old_records_and_log_it(engine, advance_clock):
    publish_event(to=[build_recipient("kim")])
    periodic.run_periodic_tasks()
    assert (count_rows(InboxInvalidation), count_rows(Delivery)) == (1, 1)
    advance_clock(minutes=3)
    periodic.run_periodic_tasks()
    assert (count_rows(InboxInvalidation), count_rows(Delivery)) == (0, 1)

    advance_clock(days=200)
    pruned = select(Event.title).filter_by(type_key="notify.pruned")
    wait_until(
        lambda: periodic.run_periodic_tasks() or get_connection().scalar(pruned)
    )  # each run prunes for a second at most
    assert get_connection().scalars(select(Event.title)).all() == ["3 old records were deleted"]


def test_idle_run_only_reads_and_heartbeat_monitors_add_no_query(engine, advance_clock):
    def capture_statements():
        statements = []

        def record_statement(_connection, _cursor, statement, *_rest):
            statements.append(statement.split()[0])

        advance_clock(seconds=20)
        wait_until(lambda: periodic.run_periodic_tasks() or not count_rows(PruneRun))
        event.listen(db.engine, "before_cursor_execute", record_statement)
        periodic.run_periodic_tasks()
        event.remove(db.engine, "before_cursor_execute", record_statement)
        return statements

    baseline = capture_statements()
    for number in range(5):
        add_monitor(f"Job {number}", HeartbeatDefinition())
    add_monitor("Orders", SilenceDefinition(type="general"))
    add_monitor("Errors", BurstDefinition(type="general"))
    publish_event()
    assert capture_statements() == ["SELECT"] * (len(baseline) + 2)  # one for silence, one for burst
    assert len(baseline) <= 18


@on_both_databases
def test_periodic_tasks_resume_after_a_fast_clock_is_corrected(engine, advance_clock):
    advance_clock(days=30)
    periodic.run_periodic_tasks_if_due()
    advance_clock(days=-30)
    assert [
        periodic_tasks.claim_periodic_task(periodic.PERIODIC_TASK_NAME, timedelta(minutes=1))
        for _ in range(2)
    ] == [True, False]
