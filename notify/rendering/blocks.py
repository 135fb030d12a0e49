"""Compile template blocks to functions that return HTML and plain text. Empty blocks are omitted."""

from collections.abc import Callable, Sequence

from liquid import Undefined

from notify.core.validators import resolve_image_url
from notify.rendering import template_source
from notify.rendering.autolink import link_urls
from notify.rendering.escaping import escape_html, escape_multiline_html, sanitize_link, sanitize_url
from notify.rendering.rich_text import RichTextTemplate
from notify.rendering.sandbox import RenderScope
from notify.rendering.tables import compile_table
from notify.rendering.tags import PUBLIC_URL_KEY
from notify.rendering.template import parse_tag_name, parse_template
from notify.rendering.theme import MailTheme

BlockRenderer = Callable[[RenderScope], tuple[str, str]]
_EMPTY_OUTPUT = ("", "")


def compile_blocks(blocks: Sequence[template_source.Block], theme: MailTheme, width: int) -> BlockRenderer:
    """Return one renderer for all of `blocks`.

    `width` is the available width in pixels, which Outlook needs to size an image.
    """
    renderers = [_apply_condition(block.when, _compile_block(block, theme, width)) for block in blocks]

    def render_blocks(scope: RenderScope) -> tuple[str, str]:
        html, text = [], []
        for renderer in renderers:
            block_html, block_text = renderer(scope)
            html.append(block_html)
            if block_text:
                text.append(block_text)
        return "".join(html), "\n\n".join(text)

    return render_blocks


def _compile_block(block: template_source.Block, theme: MailTheme, width: int) -> BlockRenderer:
    match block:
        case template_source.HeadingBlock():
            return _compile_heading(block, theme)
        case template_source.RichTextBlock():
            return _compile_rich_text(block, theme)
        case template_source.ButtonBlock():
            return _compile_button(block, theme)
        case template_source.ImageBlock():
            return _compile_image(block, theme, width)
        case template_source.QuoteBlock():
            return _compile_quote(block, theme)
        case template_source.DividerBlock():
            return lambda scope: (theme.fragments["divider"](), "---")
        case template_source.SpacerBlock():
            return lambda scope: (theme.fragments["spacer"](height=str(block.height)), "")
        case template_source.ColumnsBlock():
            return _compile_columns(block, theme, width)
        case template_source.ActorBlock():
            return _compile_actor(block, theme)
        case template_source.TableBlock():
            return compile_table(block, theme)


def _has_value(value: object) -> bool:
    if isinstance(value, str):
        return bool(value.strip())
    return not (value is None or value is False or isinstance(value, Undefined) or value in ([], {}))


def _apply_condition(when: str, render_block: BlockRenderer) -> BlockRenderer:
    """Return a renderer that calls `render_block` only if the tag named `when` has a value."""
    if not when:
        return render_block
    tag = parse_tag_name(when)
    return lambda scope: render_block(scope) if _has_value(tag.evaluate(scope)) else _EMPTY_OUTPUT


def _compile_heading(block: template_source.HeadingBlock, theme: MailTheme) -> BlockRenderer:
    source, align = parse_template(block.text), theme.alignments[block.align]
    fragment = theme.fragments[f"heading{block.level}"]

    def render_block(scope: RenderScope) -> tuple[str, str]:
        text = source.render_text(scope).strip()
        return (fragment(text=escape_html(text), align=align), text) if text else _EMPTY_OUTPUT

    return render_block


def _compile_rich_text(block: template_source.RichTextBlock, theme: MailTheme) -> BlockRenderer:
    source, align = RichTextTemplate(block.html, theme), theme.alignments[block.align]
    fragment = theme.fragments["muted" if block.muted else "text"]

    def render_block(scope: RenderScope) -> tuple[str, str]:
        html, text = source.render_html_and_text(scope)
        return (
            (fragment(text=link_urls(html, theme.fragments["link"]), align=align), text)
            if text
            else _EMPTY_OUTPUT
        )

    if source.is_constant:
        output = render_block(RenderScope({}))
        return lambda scope: output
    return render_block


def _compile_button(block: template_source.ButtonBlock, theme: MailTheme) -> BlockRenderer:
    label_source, url_source = parse_template(block.label), parse_template(block.url)
    align = theme.alignments[block.align]

    def render_block(scope: RenderScope) -> tuple[str, str]:
        if not (url := sanitize_link(url_source.render_text(scope), scope.tags.get("siteUrl"))):
            return _EMPTY_OUTPUT
        label = label_source.render_text(scope).strip() or scope.tags["actionLabel"]
        html = theme.fragments["button"](url=escape_html(url), label=escape_html(label), align=align)
        return html, f"{label}: {url}"

    return render_block


def _compile_image(
    block: template_source.ImageBlock, theme: MailTheme, available_width: int
) -> BlockRenderer:
    url_source, alt_source, link_source = (
        parse_template(block.url),
        parse_template(block.alt),
        parse_template(block.link),
    )
    width, align = str(available_width * block.width // 100), theme.alignments[block.align]

    def render_block(scope: RenderScope) -> tuple[str, str]:
        url = resolve_image_url(url_source.render_text(scope), scope.tags.get(PUBLIC_URL_KEY, ""))
        if not (url := sanitize_url(url)):
            return _EMPTY_OUTPUT
        text = alt_source.render_text(scope).strip()
        html = theme.fragments["image"](url=escape_html(url), alt=escape_html(text), width=width)
        if link := sanitize_link(link_source.render_text(scope), scope.tags.get("siteUrl")):
            html = theme.fragments["link"](url=escape_html(link), label=html)
            text = f"{text}: {link}" if text else link
        return theme.fragments["figure"](image=html, align=align, width=width), text

    return render_block


def _compile_quote(block: template_source.QuoteBlock, theme: MailTheme) -> BlockRenderer:
    text_source, cite_source = parse_template(block.text), parse_template(block.cite)

    def render_block(scope: RenderScope) -> tuple[str, str]:
        if not (text := text_source.render_text(scope).strip()):
            return _EMPTY_OUTPUT
        cite = cite_source.render_text(scope).strip()
        note = cite and theme.fragments["note"](text=f"— {escape_html(cite)}")
        lines = f"{text}\n— {cite}" if cite else text
        text_html = link_urls(escape_multiline_html(text), theme.fragments["link"])
        html = theme.fragments["quote"](text=text_html, cite=note)
        return html, "> " + lines.replace("\n", "\n> ")

    return render_block


def _compile_columns(
    block: template_source.ColumnsBlock, theme: MailTheme, available_width: int
) -> BlockRenderer:
    column_renderers = [
        compile_blocks(blocks, theme, available_width * 48 // 100) for blocks in (block.left, block.right)
    ]

    def render_block(scope: RenderScope) -> tuple[str, str]:
        (left, left_text), (right, right_text) = (renderer(scope) for renderer in column_renderers)
        if not (left or right):
            return _EMPTY_OUTPUT
        # If one column rendered empty, the other takes the full width.
        if block.left and block.right and not (left and right):
            return left or right, left_text or right_text
        return theme.fragments["columns"](left=left, right=right), f"{left_text}\n\n{right_text}".strip()

    return render_block


def _compile_actor(block: template_source.ActorBlock, theme: MailTheme) -> BlockRenderer:
    caption_source, fragments = parse_template(block.caption), theme.fragments

    def render_block(scope: RenderScope) -> tuple[str, str]:
        if not (name := (scope.tags.get("actorName") or "").strip()):
            return _EMPTY_OUTPUT
        url = sanitize_link(scope.tags.get("actorUrl") or "")
        avatar_url = sanitize_url(scope.tags.get("actorAvatarUrl") or "")
        caption = caption_source.render_text(scope).strip()
        avatar = (
            fragments["face"](url=escape_html(avatar_url))
            if avatar_url
            else fragments["initial"](text=escape_html(name[0].upper()))
        )
        html = fragments["actor"](
            face=avatar,
            name=fragments["strong_link" if url else "strong"](url=escape_html(url), label=escape_html(name)),
            caption=caption and fragments["note"](text=escape_html(caption)),
        )
        return html, "\n".join(filter(None, [f"{name} ({url})" if url else name, caption]))

    return render_block
