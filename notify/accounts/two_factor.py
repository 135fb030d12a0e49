"""Two-factor authentication: time-based one-time passwords (RFC 6238) and recovery codes."""

import base64
import hmac
import secrets
import textwrap
from enum import Enum, auto

from notify.accounts import admin_sessions, admins, tokens
from notify.core import clock
from notify.core.errors import ConflictError, InvalidInputError
from notify.db.transactions import acquire_advisory_lock, write_transaction
from notify.models.accounts import Admin, AdminSession
from notify.settings import encryption, stored_settings

TIME_STEP_SECONDS = 30
CLOCK_TOLERANCE_STEPS = 1
RECOVERY_CODE_COUNT = 10
RECOVERY_CODE_BYTES = 10  # 80 random bits cannot be guessed from a fast hash
SECRET_BYTES = 20


class CodeType(Enum):
    TOTP = auto()
    RECOVERY = auto()


def is_enrollment_required(admin: Admin) -> bool:
    return not admin.has_two_factor and stored_settings.get_settings().two_factor_required


def start_enrollment(session: AdminSession) -> None:
    """Store a new secret in `session`. It protects the account only after `complete_enrollment`."""
    with write_transaction():
        ciphertext = encryption.encrypt_secret(_generate_base32(SECRET_BYTES))
        admin_sessions.update_session(session.id, encrypted_pending_totp_secret=ciphertext)


def get_pending_secret(session: AdminSession) -> str:
    ciphertext = session.encrypted_pending_totp_secret
    return ciphertext and encryption.decrypt_secret(ciphertext)


def build_qr_code_url(admin: Admin, secret: str) -> str:
    """Return the `data:` URL of a QR code that adds `secret` to an authenticator app."""
    import pyotp
    import segno

    # A colon separates the issuer from the account in the URI's label.
    issuer = f"Notify ({stored_settings.get_settings().site_name[:40].replace(':', ' ')})"
    uri = pyotp.TOTP(secret).provisioning_uri(admin.email, issuer_name=issuer)
    return segno.make_qr(uri).svg_data_uri(light="white", omitsize=True)


def complete_enrollment(session: AdminSession, code: str) -> list[str]:
    """Activate the pending secret of `session` if `code` matches it. Return new recovery codes.

    Every session of the admin is revoked, because none of them was authenticated with this secret.
    """
    secret = get_pending_secret(session)
    if (time_step := _find_time_step(secret, _normalize_code(code))) is None:
        raise InvalidInputError(
            "This code is wrong. Enter the six digits that the app shows now. "
            "If that fails again, check the clocks of your phone and of the server.",
            field="code",
        )
    with write_transaction():
        admin = _lock_admin(session.admin_id)
        if not admin_sessions.delete_session(admin.id, session.id):
            raise ConflictError("This set-up was already completed, or its session was signed out.")
        admin.encrypted_totp_secret, admin.last_totp_step = encryption.encrypt_secret(secret), time_step
        admins.revoke_sessions(admin.id)
        return replace_recovery_codes(admin.id)


def replace_recovery_codes(admin_id: int) -> list[str]:
    """Store the hashes of new recovery codes, and return the codes in groups of four characters."""
    codes = [_generate_base32(RECOVERY_CODE_BYTES).lower() for _ in range(RECOVERY_CODE_COUNT)]
    with write_transaction():
        admin = _lock_admin(admin_id)
        if not admin.has_two_factor:
            raise ConflictError("Two-factor authentication is off, so there are no recovery codes.")
        admin.recovery_code_hashes = [tokens.hash_token(code) for code in codes]
    return ["-".join(textwrap.wrap(code, 4)) for code in codes]


def consume_code(admin_id: int, code: str) -> CodeType:
    """Accept `code` once, or raise InvalidInputError."""
    code = _normalize_code(code)
    with write_transaction():
        admin = _lock_admin(admin_id)
        unused_hashes, code_hash = admin.recovery_code_hashes or [], tokens.hash_token(code)
        if code_hash in unused_hashes:
            admin.recovery_code_hashes = [item for item in unused_hashes if item != code_hash]
            return CodeType.RECOVERY
        ciphertext = admin.encrypted_totp_secret
        if (time_step := _find_time_step(ciphertext and encryption.decrypt_secret(ciphertext), code)) is None:
            raise InvalidInputError("This code is wrong, expired or already used.", field="code")
        if time_step <= admin.last_totp_step:
            raise InvalidInputError("This code was already used. Wait for the next one.", field="code")
        admin.last_totp_step = time_step
        return CodeType.TOTP


def remove_two_factor(admin_id: int) -> bool:
    """Delete the secret and the recovery codes, and revoke all sessions. Return whether there was one."""
    with write_transaction():
        admin = _lock_admin(admin_id)
        if not admin.has_two_factor:
            return False
        admin.encrypted_totp_secret, admin.last_totp_step, admin.recovery_code_hashes = "", 0, None
        admins.revoke_sessions(admin_id)
    return True


def _lock_admin(admin_id: int) -> Admin:
    acquire_advisory_lock("admins")
    return admins.get_admin(admin_id)


def _generate_base32(byte_count: int) -> str:
    return base64.b32encode(secrets.token_bytes(byte_count)).decode()


def _normalize_code(code: str) -> str:
    return "".join(code.split()).replace("-", "").lower()


def _find_time_step(secret: str, code: str) -> int | None:
    """Return the latest time step near the current one for which `secret` generates `code`."""
    import pyotp

    if not secret or not code.isascii():
        return None
    current_step, generator = int(clock.now().timestamp()) // TIME_STEP_SECONDS, pyotp.HOTP(secret)
    steps = range(current_step - CLOCK_TOLERANCE_STEPS, current_step + CLOCK_TOLERANCE_STEPS + 1)
    return max((step for step in steps if hmac.compare_digest(generator.at(step), code)), default=None)
