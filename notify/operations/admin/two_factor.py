"""Actions on two-factor authentication, with their audit log entries."""

from notify.accounts import admins, two_factor
from notify.activity.actor import Actor
from notify.core.errors import ConflictError
from notify.db.transactions import write_transaction
from notify.models.accounts import Admin, AdminSession
from notify.operations.admin.audit import record_access_change
from notify.settings import stored_settings


def complete_enrollment(admin: Admin, session: AdminSession, code: str, actor: Actor) -> list[str]:
    """Activate the pending secret of `session`, and return the recovery codes."""
    change = "replaced their authenticator" if admin.has_two_factor else "turned on two-factor authentication"
    with write_transaction():
        codes = two_factor.complete_enrollment(session, code)
        record_access_change(f"{admin.email} {change}", actor)
    return codes


def replace_recovery_codes(admin: Admin, actor: Actor) -> list[str]:
    with write_transaction():
        codes = two_factor.replace_recovery_codes(admin.id)
        record_access_change(f"{admin.email} generated new recovery codes", actor)
    return codes


def consume_code(admin: Admin, code: str, actor: Actor) -> two_factor.CodeType:
    with write_transaction():
        code_type = two_factor.consume_code(admin.id, code)
        if code_type is two_factor.CodeType.RECOVERY:
            record_access_change(f"{admin.email} used a recovery code", actor)
    return code_type


def disable_two_factor(admin: Admin, actor: Actor) -> None:
    with write_transaction():
        if stored_settings.get_settings().two_factor_required:
            raise ConflictError("Two-factor authentication is required of everyone, so it stays on.")
        if two_factor.remove_two_factor(admin.id):
            record_access_change(f"{admin.email} turned off two-factor authentication", actor)


def reset_two_factor(admin_id: int, actor: Actor) -> Admin:
    """Remove the second factor of an admin who lost it. Raise ConflictError if there is none."""
    with write_transaction():
        admin = admins.get_admin(admin_id)
        if not two_factor.remove_two_factor(admin_id):
            raise ConflictError(f"{admin.email} does not use two-factor authentication.")
        record_access_change(f"The two-factor authentication of {admin.email} was reset", actor)
    return admin


def set_two_factor_required(is_required: bool, owner: Admin, actor: Actor) -> None:
    if is_required and not owner.has_two_factor:
        raise ConflictError("Set up two-factor authentication for yourself first, under Account.")
    with write_transaction():
        if stored_settings.update_settings(two_factor_required=is_required):
            state = "now" if is_required else "no longer"
            record_access_change(f"Two-factor authentication is {state} required of everyone", actor)
