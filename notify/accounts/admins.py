"""Admin accounts: the users who sign in to the dashboard."""

from collections.abc import Sequence

from sqlalchemy import delete, select, update
from sqlalchemy.exc import IntegrityError

from notify.accounts import admin_sessions, passwords, tokens
from notify.core import clock, limits, validators
from notify.core.errors import ConflictError, InvalidInputError, NotFoundError
from notify.db.base import db
from notify.db.transactions import acquire_advisory_lock, write_transaction
from notify.models.accounts import Admin, AdminRole, Invite
from notify.models.recipients import ADMIN_KEY_PREFIX, Recipient
from notify.models.routing import Subscription
from notify.recipients import directory


def list_admins() -> Sequence[Admin]:
    return db.session.scalars(select(Admin).order_by(Admin.id)).all()


def has_admins() -> bool:
    return db.session.scalar(select(Admin.id).limit(1)) is not None


def get_admin(admin_id: int) -> Admin:
    if admin := db.session.get(Admin, admin_id, populate_existing=True):
        return admin
    raise NotFoundError("This admin no longer exists.")


def find_admin(email: str) -> Admin | None:
    try:
        email_key = validate_email_address(email).lower()
    except InvalidInputError:
        return None
    query = select(Admin).where(Admin.email_key == email_key)
    return db.session.scalar(query.execution_options(populate_existing=True))


def get_recipient_key(admin: Admin) -> str:
    return f"{ADMIN_KEY_PREFIX}{admin.id}"


def list_recipient_ids(role: AdminRole | None = None) -> list[int]:
    """Return the recipient ids of all admins, or of those with at least `role`."""
    keys = [
        get_recipient_key(admin) for admin in list_admins() if role is None or admin.role.includes_role(role)
    ]
    return sorted(directory.get_recipient_ids(keys).values())


def validate_email_address(email: str) -> str:
    try:
        # A truncated value is still too long to be valid, but is rejected quickly.
        return validators.normalize_email_address(email[: limits.MAX_LINE_CHARS])
    except ValueError as error:
        raise InvalidInputError(str(error), field="email") from None


def create_admin(email: str, password: str, *, role: AdminRole = AdminRole.OWNER, name: str = "") -> Admin:
    return create_admin_with_hash(email, passwords.hash_password(password), role, name)


def create_admin_with_hash(email: str, password_hash: str, role: AdminRole, name: str) -> Admin:
    """Create an admin from `password_hash`, which the caller computed before its transaction began."""
    admin = Admin(role=role, password_hash=password_hash, session_token=tokens.generate_token())
    with write_transaction():
        db.session.add(admin)
        _set_email_and_name(admin, email, name)
        db.session.execute(delete(Invite).where(Invite.email_key == admin.email_key))
    return admin


def update_profile(admin_id: int, *, email: str, name: str) -> None:
    with write_transaction():
        admin = get_admin(admin_id)
        if email != admin.email:
            admin.reset_token_hash = None  # the reset link was sent to the previous address
        _set_email_and_name(admin, email, name)


def _set_email_and_name(admin: Admin, email: str, name: str) -> None:
    address = validate_email_address(email)
    admin.email, admin.email_key, admin.name = address, address.lower(), name.strip()
    try:
        db.session.flush()
    except IntegrityError:
        raise ConflictError(f"{address} already has an account.", field="email") from None
    directory.save_admin_recipient(admin.id, admin.email, admin.name)


def authenticate_admin(email: str, password: str) -> Admin | None:
    admin = find_admin(email)
    if not passwords.verify_password(admin.password_hash if admin else None, password):
        return None
    return admin


def record_sign_in(admin_id: int) -> None:
    with write_transaction():
        db.session.execute(update(Admin).where(Admin.id == admin_id).values(signed_in_at=clock.now()))


def find_admin_by_session_token(admin_id: int, session_token: str) -> Admin | None:
    return db.session.scalar(select(Admin).where(Admin.id == admin_id, Admin.session_token == session_token))


def revoke_sessions(admin_id: int) -> None:
    with write_transaction():
        acquire_advisory_lock("admins")
        get_admin(admin_id).session_token = tokens.generate_token()
        admin_sessions.delete_admin_sessions(admin_id)


def start_session(admin: Admin, *, ip: str, user_agent: str) -> str:
    """Create a session and return its token, unless the sessions were revoked since `admin` was loaded."""
    admin_id, session_token = admin.id, admin.session_token
    with write_transaction():
        acquire_advisory_lock("admins")
        if not find_admin_by_session_token(admin_id, session_token):
            raise ConflictError("This account was changed during the sign-in. Sign in again.")
        return admin_sessions.create_session(admin_id, ip=ip, user_agent=user_agent)


def set_password(admin_id: int, password: str) -> None:
    set_password_hash(admin_id, passwords.hash_password(password))


def set_password_hash(admin_id: int, password_hash: str) -> None:
    with write_transaction():
        revoke_sessions(admin_id)
        admin = get_admin(admin_id)
        admin.password_hash = password_hash
        admin.reset_token_hash = None


def verify_current_password(admin: Admin, password: str) -> None:
    if not passwords.verify_password(admin.password_hash, password):
        raise InvalidInputError("This is not your current password.", field="current_password")


def change_role(admin_id: int, role: AdminRole) -> Admin:
    with write_transaction():
        acquire_advisory_lock("admins")
        admin = get_admin(admin_id)
        if admin.role is not role:
            _prepare_role_removal(admin)
            revoke_sessions(admin_id)
            admin.role = role
    return admin


def delete_admin(admin_id: int) -> Admin:
    with write_transaction():
        acquire_advisory_lock("admins")
        admin = get_admin(admin_id)
        _prepare_role_removal(admin)
        recipient_ids = directory.get_recipient_ids([get_recipient_key(admin)]).values()
        db.session.execute(delete(Subscription).where(Subscription.recipient_id.in_(recipient_ids)))
        db.session.execute(delete(Recipient).where(Recipient.id.in_(recipient_ids)))
        admin_sessions.delete_admin_sessions(admin_id)
        db.session.delete(admin)
    return admin


def _prepare_role_removal(admin: Admin) -> None:
    """Delete the invitations that `admin` created. Raise ConflictError if `admin` is the last owner."""
    other_owner_query = select(Admin.id).where(Admin.role == AdminRole.OWNER, Admin.id != admin.id).limit(1)
    if admin.role is AdminRole.OWNER and db.session.scalar(other_owner_query) is None:
        raise ConflictError(f"{admin.label} is the last owner. Make someone else an owner first.")
    # The admin has seen these invitation links, and could use one to regain access.
    db.session.execute(delete(Invite).where(Invite.invited_by == admin.id))
