"""Names the browser and operating system of a session, for the list under Account."""

# In order of precedence: Edge also claims to be Chrome, Chrome to be Safari, and Android to be Linux.
_BROWSER_NAMES = {
    "Edg": "Edge",
    "OPR/": "Opera",
    "Firefox/": "Firefox",
    "FxiOS/": "Firefox",
    "Chrome/": "Chrome",
    "CriOS/": "Chrome",
    "Safari/": "Safari",
}
_SYSTEM_NAMES = {
    "iPhone": "iPhone",
    "iPad": "iPad",
    "Android": "Android",
    "CrOS": "ChromeOS",
    "Windows": "Windows",
    "Macintosh": "macOS",
    "Linux": "Linux",
}


def format_user_agent(user_agent: str) -> str:
    """Return a label such as "Firefox on Linux"."""
    browser, system = (
        next((name for marker, name in names.items() if marker in user_agent), "")
        for names in (_BROWSER_NAMES, _SYSTEM_NAMES)
    )
    return " on ".join(filter(None, (browser or "Unknown browser", system)))
