"""HTML rendering. Pages are self-contained and have no scripts, and every value is escaped."""

from functools import cache
from typing import Any

from acing_cli.core.text import escape_control_characters
from acing_cli.reporting.formatting import format_count, format_interval


def render_template(name: str, **values: Any) -> str:
    """Render a file of `templates/`. Characters that UTF-8 cannot encode are replaced."""
    html = _build_environment().get_template(name).render(**values)
    return html.encode(errors="replace").decode()


@cache
def _build_environment() -> Any:
    import jinja2

    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("acing_cli.reporting"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: escape_control_characters(value) if type(value) is str else value,
    )
    environment.filters |= {
        "count_of": format_count,
        "interval": format_interval,
        "score": "{:.2f}".format,
    }
    return environment
