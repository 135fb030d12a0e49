"""Static files, under a URL prefix that changes whenever any of them does."""

import gzip
import hashlib
import re
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

from flask import Flask, Response, request, send_from_directory
from markupsafe import Markup

from notify.web.middleware.access import PUBLIC, allow_access

STATIC_DIRECTORY = Path(__file__).parents[2] / "static"
YEAR_SECONDS = 365 * 24 * 3600
_VERSIONED_PATH = re.compile(r"(v-[0-9a-f]{10})/(.+)")
_EMBED_SCRIPT_PATH = STATIC_DIRECTORY / "widget" / "embed.js"
_COMMENT_OR_INDENTATION = re.compile(rb"^ *(//.*|/\*\*.*\*/)?\n|^ +|(?<=;) // .*", re.MULTILINE)
# Group 1 is a string literal, which is kept. Whitespace between two words is not matched.
_STRING_OR_OPTIONAL_WHITESPACE = re.compile(rb'("[^"\n]*"|`[^`\n]*`)|(?<!\w)\s+|\s+(?!\w)')


@cache
def get_assets_version() -> str:
    """Return a hash of the static files' contents, which is equal on all machines of an install."""
    digest = hashlib.sha256()
    for directory in sorted(STATIC_DIRECTORY.iterdir()):
        for path in sorted(directory.rglob("*")) or [directory]:
            if path.is_file():
                digest.update(path.read_bytes())
    return f"v-{digest.hexdigest()[:10]}"


def _add_version(endpoint: str, values: dict[str, Any]) -> None:
    # In the path rather than the query, so that a module's relative imports carry it too.
    if endpoint == "static":
        values["filename"] = f"{get_assets_version()}/{values['filename']}"


@lru_cache(maxsize=128)
def _compress_file(path: Path, _mtime: object) -> bytes:
    content = path.read_bytes()
    if path == _EMBED_SCRIPT_PATH:  # every page of a site loads it, and it has no multi-line string
        content = _COMMENT_OR_INDENTATION.sub(b"", content)
        content = _STRING_OR_OPTIONAL_WHITESPACE.sub(rb"\1", content)
    return gzip.compress(content, mtime=0)


def _compress_response(response: Response, path: Path) -> None:
    """Gzip `response`. Notify often runs without a compressing proxy, and the style sheets are large."""
    response.vary.add("Accept-Encoding")
    if response.status_code == 200 and request.accept_encodings["gzip"]:
        response.close()
        response.set_data(_compress_file(path, path.stat().st_mtime_ns))
        response.content_encoding = "gzip"
        response.set_etag(response.get_etag()[0] or "", weak=True)


@allow_access(PUBLIC)
def _serve_static_file(filename: str) -> Response:
    match = _VERSIONED_PATH.fullmatch(filename)
    is_immutable = match is not None and match[1] == get_assets_version()
    name = match[2] if match else filename
    response = send_from_directory(STATIC_DIRECTORY, name, max_age=YEAR_SECONDS if is_immutable else None)
    if name.endswith((".css", ".js", ".mjs")):
        _compress_response(response, STATIC_DIRECTORY / name)
    response.cache_control.immutable = is_immutable
    response.access_control_allow_origin = "*"  # sites load the widget's modules from their own origin
    return response


@cache
def _get_icon_paths() -> dict[str, Path]:
    return {path.stem: path for path in (STATIC_DIRECTORY / "vendor" / "lucide").glob("*.svg")}


@lru_cache(maxsize=1024)
def get_icon_markup(name: str) -> Markup:
    """Return the children of the Lucide icon's `<svg>` element. An unknown `name` gives the bell icon."""
    path = _get_icon_paths().get(name) or _get_icon_paths().get("bell")
    match = path and re.search(r"<svg[^>]*>(.*)</svg>", path.read_text(), re.DOTALL)
    return Markup(" ".join(match[1].split()) if match else "")


def init_app(app: Flask) -> None:
    app.view_functions["static"] = _serve_static_file
    app.url_defaults(_add_version)
    app.add_template_global(get_icon_markup)
