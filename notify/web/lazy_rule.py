"""A URL rule that makes the server start faster."""

from collections.abc import Callable
from functools import cache, partial

from werkzeug.routing import Rule


class LazyBuilderRule(Rule):
    """Compiles its URL builders on first use. Compiling all of them took a tenth of the start-up time.

    The method is private to Werkzeug. If a release drops it, the builders are compiled at start-up again.
    """

    def _compile_builder(self, append_unknown: bool = True) -> Callable[..., tuple[str, str]]:
        get_builder = cache(partial(super()._compile_builder, append_unknown))
        return lambda rule, /, **values: get_builder()(rule, **values)
