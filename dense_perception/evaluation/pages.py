"""Rendering of self-contained HTML pages. All template values are escaped."""

import base64
from pathlib import Path

import jinja2


def render_page(template: str, **values: object) -> bytes:
    """Render `template`, whose path is relative to the package directory."""
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parents[1]),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
    )
    environment.filters["base64"] = lambda content: base64.b64encode(content).decode()
    return environment.get_template(template).render(values).encode(errors="replace")
