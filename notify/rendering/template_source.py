"""The source of a template: its subject, body blocks, bell line and short messages, in Liquid."""

from typing import Annotated, Literal, Self

from pydantic import AfterValidator, ConfigDict, Field, StringConstraints, ValidationInfo, model_validator

from notify.core import limits
from notify.core.input_warnings import InputWarning, add_warning
from notify.core.validators import LongText, ShortText, StrictModel
from notify.rendering.authored_links import complete_link
from notify.rendering.sanitizer import list_stripped_elements, sanitize_html, strip_html

MAX_BLOCKS = 200
SHORT_MESSAGE_FIELDS = ("push_title", "push_body", "sms", "chat")


def _format_element_names(names: list[str]) -> str:
    return ", ".join(f"<{name[:20]}>" for name in names[:10])


def _strip_html_with_warning(source: str, info: ValidationInfo) -> str:
    text, names = strip_html(source)
    if names:
        field = info.field_name or ""
        message = (
            f"Removed {_format_element_names(names)} from the {field.replace('_', ' ')}, which is plain text."
        )
        add_warning(InputWarning(None, field, message))
    return text


Align = Literal["start", "center", "end"]
PlainLine = Annotated[ShortText, AfterValidator(_strip_html_with_warning)]
ShortMessage = Annotated[LongText, StringConstraints(strip_whitespace=True, max_length=4_000)]
UrlTemplate = Annotated[
    LongText,
    StringConstraints(strip_whitespace=True),
    AfterValidator(complete_link),
    Field(max_length=limits.MAX_URL_CHARS),
]
TagName = Annotated[ShortText, AfterValidator(lambda name: name.strip("{} \t\r\n"))]


class FrozenModel(StrictModel):
    model_config = ConfigDict(frozen=True)


class BaseBlock(FrozenModel):
    when: TagName = ""  # the block is rendered only if this tag has a value


class HeadingBlock(BaseBlock):
    type: Literal["heading"] = "heading"
    text: ShortText = ""
    level: int = Field(default=1, ge=1, le=2)
    align: Align = "start"


def _sanitize_with_warning(source: str) -> str:
    if names := list_stripped_elements(source):
        message = (
            f"Removed {_format_element_names(names)} from a text block. Use a heading, image or table block."
        )
        add_warning(InputWarning(None, "html", message))
    return sanitize_html(source)


class RichTextBlock(BaseBlock):
    type: Literal["text"] = "text"
    html: Annotated[
        LongText, AfterValidator(_sanitize_with_warning), Field(max_length=limits.MAX_TEXT_CHARS)
    ] = ""
    muted: bool = False
    align: Align = "start"


class ButtonBlock(BaseBlock):
    type: Literal["button"] = "button"
    label: ShortText = "{{ actionLabel }}"
    url: UrlTemplate = "{{ noticeLink }}"
    align: Align = "start"


class ImageBlock(BaseBlock):
    type: Literal["image"] = "image"
    url: UrlTemplate = ""
    alt: ShortText = ""
    link: UrlTemplate = ""
    width: int = Field(default=100, ge=5, le=100)  # a percentage of the available width
    align: Align = "start"


class QuoteBlock(BaseBlock):
    type: Literal["quote"] = "quote"
    text: LongText = ""
    cite: ShortText = ""


class DividerBlock(BaseBlock):
    type: Literal["divider"] = "divider"


class SpacerBlock(BaseBlock):
    type: Literal["spacer"] = "spacer"
    height: int = Field(default=24, ge=1, le=200)


class ActorBlock(BaseBlock):
    type: Literal["actor"] = "actor"
    caption: ShortText = ""


class TableColumn(FrozenModel):
    heading: ShortText = ""
    value: ShortText = ""  # the current row is `item`: {{ item.name }}
    align: Align = "start"


class TableBlock(BaseBlock):
    type: Literal["table"] = "table"
    source: TagName = ""  # the name of a tag that holds a list, such as data.items
    columns: tuple[TableColumn, ...] = Field(default=(), max_length=8, fail_fast=True)
    total_label: ShortText = ""
    total: ShortText = ""


SimpleBlock = (
    HeadingBlock
    | RichTextBlock
    | ButtonBlock
    | ImageBlock
    | QuoteBlock
    | DividerBlock
    | SpacerBlock
    | ActorBlock
    | TableBlock
)
NestedBlock = Annotated[SimpleBlock, Field(discriminator="type")]


class ColumnsBlock(BaseBlock):
    type: Literal["columns"] = "columns"
    left: tuple[NestedBlock, ...] = Field(default=(), max_length=MAX_BLOCKS, fail_fast=True)
    right: tuple[NestedBlock, ...] = Field(default=(), max_length=MAX_BLOCKS, fail_fast=True)


Block = Annotated[SimpleBlock | ColumnsBlock, Field(discriminator="type")]


class TemplateSource(FrozenModel):
    """A template's source. An omitted or empty field inherits from the fallback template."""

    subject: PlainLine = ""
    preheader: PlainLine = ""
    action_label: PlainLine = ""
    footer_reason: PlainLine = ""  # why the recipient got the mail; empty selects the default sentence
    bell: PlainLine = ""
    # For the defaults of these four, see `rendering.short_messages`.
    push_title: PlainLine = ""
    push_body: ShortMessage = ""
    sms: ShortMessage = ""
    chat: ShortMessage = ""
    blocks: tuple[Block, ...] = Field(default=(), max_length=MAX_BLOCKS)

    @model_validator(mode="after")
    def _validate_size(self) -> Self:
        if len(self.model_dump_json(exclude_defaults=True).encode()) > limits.MAX_TEMPLATE_BYTES:
            raise ValueError(
                f"This template is larger than the limit of {limits.MAX_TEMPLATE_BYTES // 1024} KB."
            )
        return self

    def apply_defaults(self, fallback: "TemplateSource") -> "TemplateSource":
        return TemplateSource.model_construct(
            **{
                field: getattr(self, field) or getattr(fallback, field)
                for field in TemplateSource.model_fields
            }
        )


FALLBACK_SOURCE = TemplateSource(
    subject="{{ noticeTitle | default: typeTitle }}",
    preheader="{{ noticeMessage | truncate: 140, '…' }}",
    bell="{{ noticeTitle | default: noticeMessage | default: typeTitle }}",
    blocks=(
        HeadingBlock(text="{{ noticeTitle | default: typeTitle }}"),
        RichTextBlock(html="{{ groupSummary }}", muted=True),
        RichTextBlock(html="{{ noticeMessage }}"),
        ImageBlock(url="{{ noticeImageUrl }}"),
        ButtonBlock(),
    ),
)
