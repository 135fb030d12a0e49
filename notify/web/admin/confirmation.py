"""Confirmation dialogs whose question depends on the data at the time of the request.

`dialogs.js` sends `X-Confirmed: false` with every HTMX request. If the response has a question, it shows the
dialog, and repeats the request with `X-Confirmed: true`.
"""

import json
from collections.abc import Callable

from flask import Response, abort, request

from notify.delivery.pending_counts import PendingCount
from notify.web.admin.formats import format_count


def require_confirmation(build_question: Callable[[], str], *, label: str) -> None:
    """End an unconfirmed request with the result of `build_question`, unless that is empty.

    Call it before changing anything. `label` is the text of the dialog's confirm button.
    """
    if request.headers.get("X-Confirmed") == "false" and (question := build_question()):
        dialog = json.dumps({"question": question, "label": label})
        abort(Response(status=204, headers={"X-Confirmation": dialog}))


def require_skip_confirmation(
    action: str, count_pending: Callable[[], PendingCount], noun: str = "message", warning: str = ""
) -> None:
    """Require confirmation of `action`, which switches something off, if it skips pending deliveries.

    A non-empty `warning` is added to the question, and requires confirmation by itself.
    """

    def build_question() -> str:
        if not (total := count_pending().total):
            return warning and f"{action}? {warning}"
        count_text = format_count(total, f"pending {noun}")
        consequence = f"This skips {count_text}. Switching on again does not send what was skipped."
        return f"{action}? {consequence} {warning}".rstrip()

    require_confirmation(build_question, label="Switch off")


def require_cancel_confirmation(count_pending: Callable[[], PendingCount]) -> None:
    """Require confirmation before pending deliveries are cancelled, and say which of them can be retried."""

    def build_question() -> str:
        total, sensitive = count_pending()
        if not sensitive:
            outlook = f"You can retry {'it' if total == 1 else 'them'} later, unless the event has expired."
        elif sensitive == total:
            outlook = "This cannot be undone: sensitive content is erased, so a retry is not possible."
        else:
            outlook = (
                f"{format_count(sensitive, 'is', 'are')} sensitive and cannot be retried, as the content is "
                "erased. You can retry the rest later, unless the event has expired."
            )
        count_text = format_count(total, "pending delivery", "pending deliveries")
        return f"Stop {count_text}? {outlook}" if total else ""

    require_confirmation(build_question, label="Do not send")
