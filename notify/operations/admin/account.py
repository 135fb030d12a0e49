"""Actions on an admin's own account: initial setup, sign-in, profile and password.

Password hashing is slow and must not hold the write lock. So the functions that set a password let
`notify.accounts` hash and commit it, and write the audit log entry in a second transaction.
"""

from collections.abc import Callable, Mapping
from contextlib import suppress
from datetime import timedelta

from sqlalchemy.exc import OperationalError

from notify.accounts import admin_sessions, admins, invites, password_resets, setup
from notify.activity import audit_log
from notify.activity.actor import Actor
from notify.catalog.packs import ADMIN_PASSWORD_RESET_TYPE_KEY
from notify.db.transactions import write_transaction
from notify.engine import dispatch
from notify.message import Severity
from notify.models.accounts import Admin
from notify.operations.admin.audit import record_access_change
from notify.publishing.new_event import NewEvent
from notify.recipients.directory import RecipientInput


def build_admin_actor(actor: Actor, admin: Admin) -> Actor:
    """Return an Actor with the IP address of `actor` and the current name and role of `admin`."""
    return Actor(name=admin.label, role=admin.role.value, ip=actor.ip)


def complete_setup(
    token: str, *, name: str, email: str, password: str, site_settings: Mapping[str, str], actor: Actor
) -> Admin:
    """Verify the setup `token`, save `site_settings`, and create and return the first owner."""
    admin = setup.complete_setup(token, name=name, email=email, password=password, **site_settings)
    record_access_change(f"{admin.email} set up Notify", build_admin_actor(actor, admin))
    return admin


def accept_invitation(token: str, *, name: str, password: str, actor: Actor) -> Admin:
    """Create and return the admin that the invitation `token` was issued for."""
    admin = invites.accept_invite(token, name=name, password=password)
    record_access_change(f"{admin.email} joined as {admin.role}", build_admin_actor(actor, admin))
    return admin


def record_sign_in(admin: Admin, actor: Actor) -> None:
    """Store the sign-in time of `admin` and its audit log entry, ignoring an OperationalError.

    Sign-in must work on a full disk, because the dashboard is where that condition is reported.
    """
    with suppress(OperationalError), write_transaction():
        admins.record_sign_in(admin.id)
        audit_log.record_audit_event("notify.sign_in", f"{admin.email} signed in", actor=actor)


def record_failed_sign_in(email: str, actor: Actor, *, cause: str = "") -> None:
    """Write the audit log entry of a failed sign-in, ignoring an OperationalError. `email` may be empty."""
    title = f"A sign-in as {email} was refused" if email else "A sign-in was refused"
    title += f": {cause}" if cause else ""
    with suppress(OperationalError):
        audit_log.record_audit_event("notify.failed_sign_in", title, actor=actor, severity=Severity.MEDIUM)


def update_profile(admin: Admin, *, name: str, email: str, current_password: str, actor: Actor) -> None:
    """Save the `name` and `email` of `admin`.

    A change of `email` requires `current_password`, because the address can reset the password.
    """
    old_email = admin.email
    if email != old_email:
        admins.verify_current_password(admin, current_password)
    with write_transaction():
        admins.update_profile(admin.id, email=email, name=name)
        if email != old_email:
            record_access_change(
                f"{old_email} changed their address to {email}", build_admin_actor(actor, admin)
            )


def change_password(admin: Admin, *, current_password: str, new_password: str, actor: Actor) -> None:
    """Verify `current_password` and store `new_password`, which invalidates every session of `admin`."""
    admins.verify_current_password(admin, current_password)
    admins.set_password(admin.id, new_password)
    record_access_change(f"{admin.email} changed their password", actor)


def revoke_session(admin: Admin, session_id: int, actor: Actor) -> bool:
    """Revoke the session `session_id` of `admin`. Return whether it existed."""
    with write_transaction():
        if was_deleted := admin_sessions.delete_session(admin.id, session_id):
            record_access_change(f"{admin.email} revoked one of their sessions", actor)
    return was_deleted


def send_password_reset(email: str, build_link: Callable[[str], str]) -> None:
    """Mail a reset link if `email` belongs to an admin. `build_link` maps the token to its URL."""
    if admin := admins.find_admin(email):
        event = NewEvent(
            type=ADMIN_PASSWORD_RESET_TYPE_KEY,
            to=[RecipientInput(email=admin.email, name=admin.name)],
            link=build_link(password_resets.create_reset_token(admin.id)),
            data={"expires_minutes": password_resets.RESET_TOKEN_LIFETIME // timedelta(minutes=1)},
        )
        dispatch.dispatch_event(event)


def reset_password(token: str, password: str, actor: Actor) -> Admin:
    """Store `password` for the admin that the reset `token` was issued for. Return that admin."""
    admin = password_resets.reset_password(token, password)
    record_access_change(f"{admin.email} reset their password", build_admin_actor(actor, admin))
    return admin
