// Text fields that display Liquid tags as chips. Each field stores its Liquid source in a hidden input.
import DOMPurify from "../../vendor/dompurify/purify.es.mjs";
import Squire from "../../vendor/squire/squire.mjs";
import { delegateEvent, initElements } from "../dom.js";
import { buildChipNodes, replaceChipsWithTags, replaceTagsWithChips } from "./chips.js";
import { joinCountVariants, splitCountVariants } from "./count_variants.js";
import { openTagDialog } from "./tag_dialog.js";
import { describeLiquid, getTagCatalog, LIQUID_PATTERN } from "./liquid_tags.js";

const RICH_TEXT_TAGS = ["a", "b", "br", "div", "em", "i", "li", "ol", "p", "s", "strong", "u", "ul"];
const OTHER_BLOCK_TAG_PATTERN = /<(\/?)(?:address|article|aside|blockquote|caption|center|dd|details|dt|figcaption|figure|footer|header|main|nav|pre|section|summary|tr)(?:\s[^>]*)?>/gi;
const addModifierKeys = (keys) => keys.flatMap((key) => [`Ctrl-${key}`, `Meta-${key}`]);
const UNSUPPORTED_SHORTCUTS = addModifierKeys(["d", "[", "]", "Shift-5", "Shift-6"]); // code, blockquote and similar, which mail rendering strips
const RICH_TEXT_SHORTCUTS = addModifierKeys(["b", "i", "u", "Shift-7", "Shift-8", "Shift-9"]);
const UNDO_SHORTCUTS = addModifierKeys(["z", "y", "Shift-z", "Shift-Z"]);

const fieldsByContainer = new Map();
export const getTagField = (element) => fieldsByContainer.get(element.closest("[data-tag-field]"));

/** Converts the block elements that a text block cannot hold to paragraphs, so that their text stays apart. */
function convertBlockElements(html) {
  return html
    .replace(/<b\s[^>]*docs-internal-guid[^>]*>/i, "") // Google Docs wraps all that it copies in a <b> that is not bold
    .replace(/<h[1-6](\s[^>]*)?>/gi, "<div><b>")
    .replace(/<\/h[1-6]>/gi, "</b></div>")
    .replace(/<hr\b[^>]*>/gi, "<br>")
    .replace(/<\/?(table|thead|tbody|tfoot|td|th)(\s[^>]*)?>/gi, "") // the parser would move a <div> out of a table
    .replace(OTHER_BLOCK_TAG_PATTERN, "<$1div>");
}

function sanitizeHtml(html, allowedTags) {
  // Styles are removed first, because even parsing a pasted style violates the CSP.
  const unstyledHtml = html.replace(/<style.*?<\/style>/gis, "").replace(/<[^>]*>/g, (tag) => tag.replace(/\sstyle\s*=/gi, " unused="));
  const spacedHtml = unstyledHtml.replace(/<\/t[dh]>/gi, " $&"); // tables are stripped, so a space separates the cells
  const options = { ALLOWED_TAGS: [...allowedTags, "img"], ALLOWED_ATTR: ["href", "data-liquid"], ALLOW_DATA_ATTR: false, RETURN_DOM_FRAGMENT: true };
  return document.importNode(replaceChipsWithTags(DOMPurify.sanitize(convertBlockElements(spacedHtml), options)), true);
}

function extractLines(root) {
  for (const block of root.querySelectorAll("br, div, p, li")) {
    if (block.nodeName !== "BR" && /[^\n]$/.test(block.previousSibling?.textContent ?? "")) block.before("\n");
    block.after("\n");
  }
  return root.textContent.replace(/\n+$/, "").split("\n");
}

function wrapInDiv(...nodes) {
  const block = document.createElement("div");
  block.append(...nodes);
  return block;
}

class TagField {
  constructor(container) {
    this.container = container;
    this.mode = container.dataset.tagField;
    this.input = container.querySelector("input");
    this.root = container.querySelector(".tag-text");
    this.pluralInput = container.parentNode.querySelector(":scope > [data-several] input");
    // The server links typed addresses. Squire would end a link before a tag that belongs to it.
    this.squire = new Squire(this.root, { addLinks: false, sanitizeToDOMFragment: (html) => this.buildFragment(html) });
    this.restrictShortcuts();
    this.loadValue();
    this.squire.addEventListener("input", () => this.storeValue());
    const placeholderSegments = splitCountVariants(this.root.dataset.placeholder).singular.split(LIQUID_PATTERN);
    this.root.dataset.placeholder = placeholderSegments.map((segment, index) => (index % 2 ? `[${describeLiquid(segment, this.catalog)}]` : segment)).join("");
    if ("focus" in this.input.dataset) this.focus();
  }

  get catalog() {
    return getTagCatalog(this.container);
  }

  restrictShortcuts() {
    const disabledShortcuts = this.mode === "rich" ? UNSUPPORTED_SHORTCUTS : [...UNSUPPORTED_SHORTCUTS, ...RICH_TEXT_SHORTCUTS];
    for (const key of disabledShortcuts) this.squire.setKeyHandler(key, (_, event) => event.preventDefault());
    if (this.mode !== "rich") this.squire.setKeyHandler(" ", null); // Squire would start a list after "1."
    if (this.container.closest("[data-history]")) for (const key of UNDO_SHORTCUTS) this.squire.setKeyHandler(key, null);
    if (this.mode !== "line") return;
    const preventLineBreak = (event) => {
      if (!/^insert(Paragraph|LineBreak)$/.test(event.inputType)) return;
      event.preventDefault();
      event.stopPropagation();
      if (!this.container.closest("#editor")) this.input.form.requestSubmit();
    };
    this.container.addEventListener("beforeinput", preventLineBreak, { capture: true });
  }

  /** Converts loaded, pasted or dropped `html` to a fragment with only the markup that this field's `mode` allows. */
  buildFragment(html) {
    const fragment = sanitizeHtml(html, RICH_TEXT_TAGS);
    if (this.mode === "rich") return replaceTagsWithChips(fragment, this.catalog);
    const lines = extractLines(fragment);
    fragment.replaceChildren(...(this.mode === "line" ? [lines.filter(Boolean).join(" ")] : lines.map((line) => wrapInDiv(line))));
    return replaceTagsWithChips(fragment, this.catalog);
  }

  /** Moves the plural variant of the value to its own field, and returns the singular variant. */
  extractPluralVariant() {
    const { singular, plural } = splitCountVariants(this.input.value);
    this.pluralInput.value = plural;
    this.pluralInput.closest("[data-several]").hidden = !plural;
    getTagField(this.pluralInput)?.loadValue();
    return singular;
  }

  loadValue() {
    const source = this.pluralInput ? this.extractPluralVariant() : this.input.value;
    if (this.mode === "rich" && source) {
      // Avoids setHTML, which converts each line break to a paragraph.
      const content = this.buildFragment(source);
      this.squire.modifyDocument(() => this.root.replaceChildren(content.querySelector("div, p, ul, ol") ? content : wrapInDiv(content)));
      if ([...this.root.childNodes].some((node) => !/^(DIV|P|UL|OL)$/.test(node.nodeName))) this.squire.setHTML(source);
    } else {
      this.squire.setHTML(source.split("\n").map((line) => wrapInDiv(line).outerHTML).join(""));
    }
    this.squire.modifyDocument(() => this.squire.moveCursorToEnd());
    this.loaded = { source, serialized: this.serializeContent() };
    this.container.toggleAttribute("data-empty", !source);
  }

  serializeContent() {
    const clone = replaceChipsWithTags(this.root.cloneNode(true));
    for (const trailingBreak of clone.querySelectorAll(":is(div, p, li) > br:last-child")) if (!trailingBreak.nextSibling) trailingBreak.remove();
    const normalizeWhitespace = (text) => text.replaceAll("\u200b", "").replace(/\u00a0|&nbsp;/g, " ");
    if (!normalizeWhitespace(clone.textContent).trim()) return "";
    if (this.mode !== "rich") return normalizeWhitespace(extractLines(clone).join(this.mode === "line" ? " " : "\n")).trim();
    return normalizeWhitespace((clone.childNodes.length === 1 && clone.firstChild.nodeName === "DIV" ? clone.firstChild : clone).innerHTML);
  }

  storeValue() {
    // Unmodified content keeps its exact source, so it is not detected as an edit.
    const serialized = this.serializeContent();
    const source = serialized === this.loaded.serialized ? this.loaded.source : serialized;
    this.container.toggleAttribute("data-empty", !this.root.textContent && !source);
    const combinedSource = joinCountVariants(source, this.pluralInput?.value);
    if (combinedSource === this.input.value) return;
    this.input.value = combinedSource;
    this.input.dispatchEvent(new Event("input", { bubbles: true }));
  }

  focus(range) {
    this.root.focus();
    if (range) this.squire.setSelection(range);
  }

  editTag(clickedChip) {
    const range = this.squire.getSelection();
    if (clickedChip) range.selectNode(clickedChip);
    const selectedChips = range.cloneContents().querySelectorAll("img");
    const existingSource = selectedChips.length === 1 && !range.toString() ? selectedChips[0].dataset.liquid : "";
    openTagDialog(this.catalog, existingSource, (liquid) => this.insertTag(range, liquid));
  }

  insertTag(range, liquid) {
    const nodes = buildChipNodes(liquid, this.catalog);
    const wrapsSelection = nodes.length === 2 && liquid.endsWith("{% endif %}");
    this.focus(range);
    this.squire.saveUndoState(range);
    if (wrapsSelection) {
      const end = range.cloneRange();
      end.collapse(false);
      end.insertNode(nodes.pop());
    } else {
      range.deleteContents();
    }
    for (const node of nodes) this.squire.insertElement(node, range);
    this.storeValue();
  }
}

/** Initializes the tag fields added to the document, and destroys those removed from it. */
export function syncTagFields() {
  for (const [container, field] of fieldsByContainer) {
    if (container.isConnected) continue;
    field.squire.destroy();
    fieldsByContainer.delete(container);
  }
  for (const container of document.querySelectorAll("[data-tag-field]")) {
    if (!fieldsByContainer.has(container)) fieldsByContainer.set(container, new TagField(container));
  }
}

initElements("[data-tag-field]", syncTagFields);
delegateEvent("change", "[data-tag-field] > input", (input) => getTagField(input).loadValue());
delegateEvent("input", "[data-several] input", (input) => getTagField(input.closest("[data-several]").parentNode.querySelector("input")).storeValue(), { capture: true });
delegateEvent("click", "[data-insert-tag]", (button) => getTagField(button).editTag());
// Clicking a toolbar button must not clear the text selection.
delegateEvent("mousedown", "[data-tag-field] button", (_, event) => event.preventDefault());

function editChip(chip, event) {
  event.stopPropagation(); // Squire would show its image resize handles
  getTagField(chip).editTag(chip);
}
delegateEvent("click", ".tag-text .chip", editChip, { capture: true });
delegateEvent("click", ".tag-text a", (_, event) => event.preventDefault());

// After a block is moved, its saved selection is outside the field, and Squire would restore that selection.
delegateEvent("focusin", ".tag-text", (root) => {
  if (!root.contains(getSelection().anchorNode)) getTagField(root)?.squire.moveCursorToEnd();
});

// Converts typed Liquid to chips on blur.
delegateEvent("focusout", ".tag-text", (root, { relatedTarget }) => {
  const retainsFocus = root.parentNode.contains(relatedTarget) || document.querySelector("dialog:modal");
  if (!retainsFocus && root.isConnected && LIQUID_PATTERN.test(root.textContent)) getTagField(root).loadValue();
});
