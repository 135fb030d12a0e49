"""The rule form's Send and Hourly cap fields, which show and change the options of a topic's subscribers.

The form posts each option with the value that it displayed, as `shown.<name>`. Only an edited option is
applied, so a save does not undo a change that was made on the topic's page in the meantime.
"""

from typing import Any

from flask import request

from notify.routing.topics import topic_options
from notify.routing.topics.subscriptions import SubscriptionOptions
from notify.routing.topics.topic_options import DEFAULT_OPTIONS
from notify.web.admin.forms import HtmlForm

MIXED = "mixed"  # the value of `shown.<name>` if the subscribers differ; the field itself is then empty


def _get_stored_texts(topic: str) -> dict[str, str]:
    options = topic_options.get_common_options(topic) if topic else DEFAULT_OPTIONS
    return {
        name: MIXED if name not in options else "" if options[name] is None else str(options[name])
        for name in DEFAULT_OPTIONS
    }


def _get_edited_texts(stored_texts: dict[str, str]) -> dict[str, str]:
    return {
        name: request.values[name]
        for name, stored_text in stored_texts.items()
        if name in request.values
        and request.values[name] != request.values.get(f"shown.{name}", stored_text).replace(MIXED, "")
    }


def parse_option_changes(topic: str) -> dict[str, Any]:
    """Return the options that the admin edited, as column values."""
    texts = _get_edited_texts(_get_stored_texts(topic))
    options = SubscriptionOptions.model_validate({name: text or None for name, text in texts.items()})
    return {name: options.to_column_values()[name] for name in texts}


def build_options_context(topic: str, form: HtmlForm | None = None) -> dict[str, Any]:
    """Return the variables of `_options.html`: the edited options of `topic`, and the errors of `form`."""
    stored_texts = _get_stored_texts(topic)
    texts = {name: text.replace(MIXED, "") for name, text in stored_texts.items()}
    options_form = HtmlForm(texts | _get_edited_texts(stored_texts), is_posted=False)
    options_form.errors = {name: error for name in texts if form and (error := form.get_error(name))}
    return {"options_form": options_form, "shown_options": stored_texts}
