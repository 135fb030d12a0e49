"""Security headers: content security policy, framing, referrer and HSTS."""

from flask import Flask, Response, make_response

from notify.web.middleware import public_url, sessions

# Images may be remote, as logos and avatars are on the site's own host.
DASHBOARD_CSP = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src * data: blob:; font-src 'self'; "
    "connect-src 'self'; frame-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
)
PREVIEW_CSP = (
    "default-src 'none'; style-src 'unsafe-inline'; img-src * data:; form-action 'none'; base-uri 'none'; "
    "frame-ancestors 'self'; sandbox allow-same-origin allow-popups allow-popups-to-escape-sandbox"
)


def build_sandboxed_response(html: str, *, allows_remote_images: bool = True) -> Response:
    """Serve a mail for a dashboard `<iframe>`: inline styles work, scripts do not."""
    response = make_response(html)
    response.headers["Content-Security-Policy"] = (
        PREVIEW_CSP if allows_remote_images else PREVIEW_CSP.replace("img-src *", "img-src")
    )
    response.headers["X-Frame-Options"] = "SAMEORIGIN"
    response.headers["Referrer-Policy"] = "no-referrer"
    return response


def add_dashboard_headers(response: Response) -> Response:
    """Add the headers of dashboard pages, keeping those that the view has set."""
    if "Content-Security-Policy" not in response.headers:
        response.headers["Content-Security-Policy"] = DASHBOARD_CSP
        response.headers["X-Frame-Options"] = "DENY"
    response.headers.setdefault("Referrer-Policy", "same-origin")
    response.headers.setdefault("Cache-Control", "no-store")
    response.headers["X-Robots-Tag"] = "noindex"
    response.vary.add("HX-Request")
    return response


def list_common_headers(*, is_https: bool) -> list[tuple[str, str]]:
    """Return the headers that every response has. Needs no request context."""
    headers = [("X-Content-Type-Options", "nosniff")]
    return [*headers, ("Strict-Transport-Security", "max-age=31536000")] if is_https else headers


def _add_security_headers(response: Response) -> Response:
    response.headers.update(list_common_headers(is_https=public_url.get_parsed_url().is_https))
    return add_dashboard_headers(response) if sessions.is_dashboard_request() else response


def init_app(app: Flask) -> None:
    app.after_request(_add_security_headers)
