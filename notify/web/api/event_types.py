"""Declare the event types that the site publishes."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated

from flask import Blueprint
from pydantic import Field

from notify.catalog import event_types, template_selection, type_editing
from notify.catalog.declaration import TypeDeclaration
from notify.catalog.event_types import EventType
from notify.core.input_warnings import InputWarning
from notify.core.tolerant_model import TolerantModel
from notify.core.validators import Slug
from notify.models.recipients import Frequency
from notify.operations.admin import type_removal
from notify.web.api.schemas import KeyPaginationParams, PageResponse, paginate_by_key
from notify.web.api.typed_routes import SampleRequest, build_api_key_actor, register_route
from notify.web.middleware.access import ApiKeyScope

blueprint = Blueprint("types", __name__)


@dataclass(frozen=True, slots=True)
class EventTypeOverridesResponse:
    """The settings that admins chose for the type."""

    onsite: bool
    email: bool
    frequency: Frequency


class DeclarationRequest(TypeDeclaration, TolerantModel):
    pass


class EventTypeResponse(TypeDeclaration):
    key: str
    pack: Annotated[str | None, Field(description="Null for a type that the site declared.")]
    switches: EventTypeOverridesResponse
    overridden: Annotated[
        list[str],
        Field(description="What an admin's edit replaces, such as `defaults` or `translations.de`."),
    ]
    warnings: Annotated[list[InputWarning], Field(description="What `PUT` removed from the declaration.")]


def _build_type_response(event_type: EventType, warnings: Sequence[InputWarning] = ()) -> EventTypeResponse:
    declaration_fields = {
        name: getattr(event_type.declaration, name) for name in TypeDeclaration.model_fields
    }
    overrides = EventTypeOverridesResponse(
        event_type.overrides.onsite, event_type.overrides.email, event_type.overrides.frequency
    )
    return EventTypeResponse.model_construct(
        key=event_type.key,
        pack=event_type.pack or None,
        switches=overrides,
        overridden=template_selection.list_overridden_parts(event_type),
        warnings=list(warnings),
        **declaration_fields,
    )


_SAMPLE_TYPE = {
    "title": "Order shipped",
    "section": "Orders",
    "icon": "package",
    "fields": {"carrier": {"label": "Carrier", "sample": "DHL"}},
    "defaults": {"subject": "{{ noticeTitle }} is on its way", "bell": "{{ noticeTitle }} was shipped"},
}


@register_route(blueprint, "PUT /types/{key}", sample=SampleRequest(_SAMPLE_TYPE))
def declare_type(key: Slug, body: DeclarationRequest) -> EventTypeResponse:
    """Declare a type

    Idempotent, so it can run at each deploy: it never reverts an admin's template edits or switches. Without
    `defaults`, the template consists of the event's title, message and link.
    """
    return _build_type_response(type_editing.declare_type(key, body), body.list_warnings())


@register_route(blueprint, "GET /types")
def list_types(query: KeyPaginationParams) -> PageResponse[EventTypeResponse]:
    """List types

    Returns the types that can be published: the site's types first, then those of the enabled packs.
    """
    publishable_types = sorted(
        (event_type for event_type in event_types.list_active_types() if not event_type.is_audit_only),
        key=lambda event_type: (event_type.pack, event_type.key),
    )
    return paginate_by_key(
        {event_type.key: _build_type_response(event_type) for event_type in publishable_types}, query
    )


@register_route(blueprint, "DELETE /types/{key}", ApiKeyScope.MANAGE)
def remove_type(key: Slug) -> None:
    """Remove a type

    Removes a type that was declared by mistake, with its templates, its topic's subscriptions and
    recipients' preferences for it. Returns 409 if the type is built in, has events in the log, or is used by
    a rule or a monitor.
    """
    type_removal.remove_event_type(key, build_api_key_actor())
