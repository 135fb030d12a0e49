"""Seed the data that `history` does not generate, so that no screen is empty. Print placeholders as JSON."""

import io
import json
import math
import sys
from datetime import timedelta
from typing import Any

from PIL import Image
from sqlalchemy import func, insert, select, text

from benchmarks.history import EVERYONE_TOPIC, HEAVY_RECIPIENT_ID, generate_sentence
from notify.accounts import admins, api_keys, invites, password_resets, passwords
from notify.activity.actor import NO_ACTOR
from notify.catalog import event_types, media_library, templates
from notify.core import clock
from notify.db.transactions import get_connection, is_sqlite, write_transaction
from notify.destinations import store
from notify.factory import create_engine_app
from notify.importing import import_jobs
from notify.inbox import tokens
from notify.models.accounts import AdminRole, ApiKeyScope
from notify.models.deliveries import Delivery, DeliveryStats, DeliveryStatus
from notify.models.events import Event
from notify.models.notices import Notice
from notify.models.recipients import Recipient
from notify.models.reports import BLOCK_SIZE, CountedTable
from notify.models.routing import Subscription
from notify.monitoring import health, heartbeats, monitors
from notify.monitoring.definitions import BurstDefinition, HeartbeatDefinition, SilenceDefinition
from notify.recipients import directory
from notify.routing.topics import subscriptions
from notify.routing.topics.subscriptions import SubscriptionOptions, TopicLabel
from notify.settings import encryption, signed_links, stored_settings
from notify.settings.signed_links import LinkPurpose
from notify.statistics import counting
from notify.statistics.stale_blocks import mark_blocks_stale

OWNER_CREDENTIALS = {"email": "owner@example.test", "password": "correct horse battery"}
TYPICAL_RECIPIENT_ID = "user77"
ROWS_PER_LIST = 15  # for each type of object that admins create

INSERT_STATEMENTS = (
    "UPDATE destinations SET created_at = 0",  # so that the generated history is theirs
    """UPDATE addresses
    SET suppression_cause = CASE WHEN r.id % 700 = 0 THEN 'complained' ELSE 'bounced' END,
        suppression_detail = '550 No such user', suppressed_at = r.created_at + r.id
    FROM recipients r
    WHERE addresses.id = r.email_address_id AND (r.id % 50 = 0 OR r.id BETWEEN 30 AND 45)""",
    """INSERT INTO opt_outs (address_id, recipient_id, scope, subject, created_at)
    SELECT email_address_id, 0, 'type', 'kind.' || id % 15, created_at
    FROM recipients WHERE email_address_id IS NOT NULL AND (id % 7 = 0 OR id = :heavy)""",
    """INSERT INTO subscriptions (topic, recipient_id, destination_id, created_at)
    SELECT name, :heavy, 0, created_at FROM topics WHERE name LIKE 'thread:%' ON CONFLICT DO NOTHING""",
    """INSERT INTO deliveries (event_id, recipient_id, destination_id, type_key, created_at, status, priority,
                               due_at, finished_at, last_attempt_at, attempts, attempt_log)
    SELECT id, 0, :hook, type_key, created_at, 'sent', 1, created_at, created_at, created_at, 1,
           '[{"at":"2027-01-01T00:00:00+00:00","destination":"hook0","reply":"200 OK"}]'
    FROM events WHERE producer = 'site' ORDER BY id DESC LIMIT 100""",
)


def _seed_team() -> dict[str, Any]:
    password_hash = passwords.hash_password(OWNER_CREDENTIALS["password"])
    owner = admins.create_admin_with_hash(OWNER_CREDENTIALS["email"], password_hash, AdminRole.OWNER, "Owner")
    for number in range(ROWS_PER_LIST):
        member = admins.create_admin_with_hash(
            f"admin{number}@example.test", password_hash, AdminRole.EDITOR, generate_sentence(2)
        )
        invitation = invites.create_invite(
            f"invited{number}@example.test", AdminRole.SUPPORT, invited_by=owner.id
        )
        key = api_keys.create_api_key(generate_sentence(2), ApiKeyScope.MANAGE)
    return {"invitation": invitation, "reset": password_resets.create_reset_token(member.id), "key": key}


def _seed_alerts(sink_url: str) -> dict[str, Any]:
    for number in range(ROWS_PER_LIST):
        destination_input = store.DestinationInput(
            channel="webhook", settings={"url": f"{sink_url}/{number}"}
        )
        destination, topic = store.save_destination(f"hook{number}", destination_input), f"watch:{number}"
        subscriptions.upsert_topic(topic, TopicLabel(title=generate_sentence(2)), curated=True)
        for subscribed_topic in {topic, "watch:0"}:
            subscriptions.subscribe_destination(subscribed_topic, destination, SubscriptionOptions())
        subscriptions.subscribe_destination(topic, store.get_destination("hook0"), SubscriptionOptions())
        details, type_key = monitors.MonitorDetails(name=generate_sentence(3)), f"kind.{number}"
        burst = monitors.save_monitor(details, BurstDefinition(type=type_key, threshold=5_000))
        silence = monitors.save_monitor(details, SilenceDefinition(type=type_key))
        heartbeat = monitors.save_monitor(details, HeartbeatDefinition())
    return {
        "burst": burst.id,
        "silence": silence.id,
        "heartbeat": heartbeat.id,
        "beat": heartbeats.decrypt_token(heartbeat),
    }


def _seed_content() -> dict[str, Any]:
    for number in range(ROWS_PER_LIST):
        for key in {"kind.0", f"kind.{number}"}:
            event_type = event_types.get_event_type(key)
            locale = templates.resolve_site_locale(event_type)
            template_source = templates.get_current_source(event_type, locale).model_copy(
                update={"bell": f"{number}: {generate_sentence(3)}"}
            )
            templates.save_template(event_type, locale, template_source, "Owner")
        Image.new("RGB", (8 + number, 8)).save(image_file := io.BytesIO(), "PNG")
        image = media_library.add_image(f"{number}.png", image_file.getvalue())
        job = import_jobs.create_import(
            io.BytesIO(b"id,email\n" + b"someone,no address\n" * 30), f"{number}.csv"
        )
    import_jobs.start_import(job.id, NO_ACTOR)
    list(import_jobs.process_import_chunks(job.id))
    return {"image": image.name, "import": job.id, "upload": job.id - 1}


def _seed_bulk_rows(heavy_id: int) -> None:
    webhook_id, this_hour = (
        store.get_destination("hook0").id,
        clock.now().replace(minute=0, second=0, microsecond=0),
    )
    for statement in INSERT_STATEMENTS:
        get_connection().execute(text(statement), {"heavy": heavy_id, "hook": webhook_id})
    hours = [this_hour - timedelta(hours=hours_ago) for hours_ago in range(1, 29 * 24)]
    stats_rows = [
        {"hour": hour, "destination_id": destination_id, "sent": 900}
        for hour in hours
        for destination_id in (0, webhook_id)
    ]
    get_connection().execute(insert(DeliveryStats), stats_rows)
    for source in CountedTable:
        last_id = get_connection().scalar(text(f"SELECT max(id) FROM {source}"))
        mark_blocks_stale(source, range(last_id // BLOCK_SIZE + 1))
    counting.count_stale_blocks(math.inf)


def _build_recipient_placeholders(heavy_id: int) -> dict[str, Any]:
    typical_id, signer = directory.get_recipient(TYPICAL_RECIPIENT_ID).id, signed_links.get_link_signer()
    subscription_id = get_connection().scalar(
        select(Subscription.id).filter_by(topic=EVERYONE_TOPIC, recipient_id=typical_id)
    )
    return {
        "heavy": heavy_id,
        "ordinary": typical_id,
        "heavy_token": tokens.issue_token(HEAVY_RECIPIENT_ID, timedelta(hours=6)).token,
        "ordinary_token": tokens.issue_token(TYPICAL_RECIPIENT_ID, timedelta(hours=6)).token,
        "subscription": subscription_id,
        "preferences_link": signer.build_token(LinkPurpose.PREFERENCES, heavy_id),
        "unsubscribe_link": signer.build_token(LinkPurpose.UNSUBSCRIBE, heavy_id, "kind.0"),
        "unfollow_link": signer.build_token(LinkPurpose.UNFOLLOW, typical_id, str(subscription_id)),
    }


def _build_history_placeholders() -> dict[str, Any]:
    """Return an id from the middle of each table, and a date near each end of the event log."""
    tables = {"event": Event, "notice": Notice, "delivery": Delivery, "recipient": Recipient}
    values = {
        name: get_connection().scalar(select(func.max(model.id))) // 2 for name, model in tables.items()
    }
    values["failed"] = (
        get_connection()
        .scalars(
            select(Delivery.id).filter_by(status=DeliveryStatus.FAILED).order_by(Delivery.id.desc()).limit(9)
        )
        .all()
    )
    first_date = get_connection().scalar(select(func.min(Event.created_at))).date()
    return values | {
        "early": str(first_date + timedelta(days=2)),
        "late": str(first_date + timedelta(days=27)),
    }


def seed_install(sink_url: str) -> dict[str, Any]:
    """Seed the install, and return the ids and tokens that fill the placeholders of the request cases."""
    # Long retention periods, so that only the pruning scenario prunes, however old the snapshot is.
    stored_settings.update_settings(
        packs=("account", "discussions"), keep_deliveries_days=3650, keep_events_days=3650
    )
    heavy_id, history_values = directory.get_recipient(HEAVY_RECIPIENT_ID).id, _build_history_placeholders()
    with write_transaction():
        placeholder_values = (
            history_values
            | _seed_team()
            | _seed_alerts(sink_url)
            | _seed_content()
            | _build_recipient_placeholders(heavy_id)
        )
        _seed_bulk_rows(heavy_id)
    if not is_sqlite():
        get_connection().exec_driver_sql("ANALYZE")  # as autovacuum soon would
    return placeholder_values | {
        "sink": sink_url,
        "metrics": encryption.get_secret("metrics"),
        "health": encryption.get_secret(health.HEALTH_SECRET_NAME),
    }


if __name__ == "__main__":
    with create_engine_app().app_context():
        print(json.dumps(seed_install(sys.argv[1])))
