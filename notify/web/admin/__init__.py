"""The admin dashboard. Every module in this package that defines `blueprint` is registered."""

import functools

from flask import Flask

from notify.accounts import passwords
from notify.settings import stored_settings
from notify.web import discovery
from notify.web.admin import formats, navigation, responses
from notify.web.middleware import access, request_limits, sessions


def init_app(app: Flask) -> None:
    for blueprint in discovery.discover_blueprints(__name__):
        app.register_blueprint(blueprint)
        sessions.enable_sessions(app, blueprint)
        app.before_request_funcs[blueprint.name].insert(0, request_limits.reject_nul_in_form)
        app.after_request_funcs[blueprint.name].insert(0, responses.add_toast_header)
    app.jinja_env.trim_blocks = app.jinja_env.lstrip_blocks = True
    app.jinja_env.globals.update(
        get_current_admin=access.get_current_admin,
        get_settings=stored_settings.get_settings,
        can_access=access.can_access_endpoint,
        navigation=navigation,
        min_password_length=passwords.MIN_PASSWORD_CHARS,
        render_attributes=formats.render_attributes,
        memoize=functools.cache,  # for a macro that a page calls many times with the same arguments
        build_current_url=navigation.build_url_with_params,
    )
    app.jinja_env.filters.update(formats.JINJA_FILTERS)
