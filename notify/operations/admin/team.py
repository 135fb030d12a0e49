"""Admin actions on other admins and on invitations."""

from collections.abc import Callable
from typing import NamedTuple

from notify.accounts import admins, invites
from notify.activity.actor import Actor
from notify.core import clock
from notify.db.transactions import write_transaction
from notify.engine import dispatch
from notify.models.accounts import Admin, AdminRole
from notify.operations.admin.audit import record_access_change
from notify.publishing.new_event import NewEvent
from notify.recipients.directory import RecipientInput
from notify.settings import stored_settings


class Invitation(NamedTuple):
    link: str
    event_id: int | None  # of the invitation mail; None if email is off


def invite_admin(
    email: str, role: AdminRole, *, invited_by: int, build_link: Callable[[str], str], actor: Actor
) -> Invitation:
    """Create an invitation. Its link is also mailed if email is enabled.

    `build_link` maps the token to its URL. If it raises, the invitation is rolled back.
    """
    with write_transaction():
        link = build_link(invites.create_invite(email, role, invited_by=invited_by))
        record_access_change(f"{email} was invited as {role}", actor)
    if stored_settings.get_settings().email_on:
        event = NewEvent(
            type="notify.admin_invite",
            to=[RecipientInput(email=email)],
            link=link,
            actor=actor,
            expires_at=clock.now() + invites.INVITE_LIFETIME,
        )
        return Invitation(link, dispatch.dispatch_event(event).id)
    return Invitation(link, None)


def withdraw_invitation(invite_id: int, actor: Actor) -> None:
    with write_transaction():
        invite = invites.revoke_invite(invite_id)
        record_access_change(f"The invitation of {invite.email} was withdrawn", actor)


def change_role(admin_id: int, role: AdminRole, actor: Actor) -> Admin:
    with write_transaction():
        admin = admins.change_role(admin_id, role)
        record_access_change(f"{admin.email} now has the {role} role", actor)
    return admin


def remove_admin(admin_id: int, actor: Actor) -> Admin:
    with write_transaction():
        admin = admins.delete_admin(admin_id)
        record_access_change(f"{admin.email} was removed from the team", actor)
    return admin
