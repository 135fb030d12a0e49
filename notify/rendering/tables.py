"""Compile a table block. On a phone, a wide table shows each row as a list of labelled values."""

import re
from collections.abc import Callable
from functools import partial

from notify.rendering.escaping import escape_html, escape_multiline_html
from notify.rendering.sandbox import RenderScope
from notify.rendering.template import parse_tag_name, parse_template
from notify.rendering.template_source import TableBlock
from notify.rendering.theme import MailTheme

MAX_TABLE_ROWS = 500
MIN_WIDE_TABLE_COLUMNS = 5

# Only a longer word may be split across lines. If any could be, a narrow column would split its prices.
_MAX_UNBROKEN_CHARS = 14
_LONG_WORD = re.compile(rf"\S{{{_MAX_UNBROKEN_CHARS + 1}}}")
_LONG_WORD_STYLE = "break-word;min-width:48px"


def _format_row_text(titles: list[str], texts: list[str]) -> str:
    remaining_cells = zip(titles[1:], texts[1:], strict=True)
    labelled = [f"{title}: {text}" if title else text for title, text in remaining_cells if text]
    return "- " + ", ".join(filter(None, [texts[0], *labelled]))


def compile_table(block: TableBlock, theme: MailTheme) -> Callable[[RenderScope], tuple[str, str]]:
    if not block.source or not block.columns:
        return lambda scope: ("", "")
    source = parse_tag_name(block.source)
    total_label, total = parse_template(block.total_label), parse_template(block.total)
    headings = [parse_template(column.heading) for column in block.columns]
    values = [parse_template(column.value) for column in block.columns]
    alignments = [theme.alignments[column.align] for column in block.columns]
    row_cost = sum(len(column.value) for column in block.columns)
    is_wide = len(block.columns) >= MIN_WIDE_TABLE_COLUMNS
    table, head_cell, cell, total_cells = (
        theme.fragments[f"wide_{name}" if is_wide else name]
        for name in ("table", "head_cell", "cell", "total")
    )
    cell_label = theme.fragments["cell_label"]
    # With two columns to itself, a large total does not widen the last one.
    amount_span = 2 if len(alignments) > 2 else 1
    render_total = partial(
        total_cells,
        label_span=str(max(len(alignments) - amount_span, 1)),
        amount_span=str(amount_span),
        word_break="normal",
    )
    no_labels = [""] * len(alignments)

    def render_row(fragment: Callable[..., str], texts: list[str], labels: list[str]) -> str:
        cells = []
        for text, label, alignment in zip(texts, labels, alignments, strict=True):
            html = escape_multiline_html(text)
            has_long_word = len(text) > _MAX_UNBROKEN_CHARS and _LONG_WORD.search(text)
            word_break = _LONG_WORD_STYLE if has_long_word else "normal"
            cells.append(fragment(text=html and label + html, align=alignment, word_break=word_break))
        return f"<tr>{''.join(cells)}</tr>"

    def render_block(scope: RenderScope) -> tuple[str, str]:
        items = source.evaluate(scope)
        if not isinstance(items, list) or not items:
            return "", ""
        titles = [heading.render_text(scope).strip() for heading in headings]
        labels = [title and cell_label(text=escape_html(title)) for title in titles] if is_wide else no_labels
        html, lines = [render_row(head_cell, titles, no_labels)] if any(titles) else [], []
        for item in items[:MAX_TABLE_ROWS]:
            with scope.extend({"item": item}):
                texts = [value.render_text(scope).strip() for value in values]
            html.append(render_row(cell, texts, labels))
            scope.consume_budget(row_cost + len(html[-1]))
            lines.append(_format_row_text(titles, texts))
        if (omitted_count := len(items) - MAX_TABLE_ROWS) > 0:
            html.append(render_row(cell, [f"… +{omitted_count}", *no_labels[1:]], no_labels))
            lines.append(f"… +{omitted_count}")
        if amount := total.render_text(scope).strip():
            label = total_label.render_text(scope).strip()
            html.append(f"<tr>{render_total(label=escape_html(label), amount=escape_html(amount))}</tr>")
            lines.append(f"{label}: {amount}" if label else amount)
        return table(rows="".join(html)), "\n".join(lines)

    return render_block
