"""The rollups give the same report as the counters that they sum."""

import random
from collections import Counter, defaultdict

from sqlalchemy import select

from notify.db.transactions import get_connection
from notify.models.reports import COUNTER_COLUMNS, report_counts
from notify.privacy import erasure
from notify.reporting import reports
from notify.reporting.reports import ReportFilter
from notify.settings import stored_settings
from tests.support.database import on_both_databases
from tests.support.sending import build_recipient, declare_type, publish_event, send_due_deliveries


@on_both_databases
def test_report_equals_the_sum_of_its_counters_across_days_and_after_an_erasure(outbox, advance_clock):
    rng = random.Random(4)
    stored_settings.update_settings(timezone="Asia/Kolkata")
    declare_type("order")
    publish_event("order", to=[build_recipient("ana")])
    for step in range(14):
        publish_event(to=[build_recipient("kim")])
        send_due_deliveries()
        advance_clock(hours=rng.randint(1, 22))
        if step == 9:
            erasure.erase_recipient("ana")
        reports.refresh_counters()
        for report_filter in (ReportFilter(days=1), ReportFilter(days=7), ReportFilter(days=30)):
            expected_rows = defaultdict(Counter)
            for row in get_connection().execute(
                select(report_counts).where(*report_filter.build_conditions())
            ):
                counts = {name: getattr(row, name) for name in COUNTER_COLUMNS}
                expected_rows[row.type_key, row.medium, row.destination_key].update(counts)
            report = reports.build_report(report_filter)
            assert report.rows == expected_rows
            assert sum(reports.build_series(report_filter)["sent"]) == report.totals["sent"]
    assert (report.totals["sent"], list(report.breakdowns["type"])) == (14, ["general"])
