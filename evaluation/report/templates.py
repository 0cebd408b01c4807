"""Filling in the HTML templates that lie beside this file. Users' text stays text."""

from typing import Any

import jinja2

from evaluation.formatting import visible

_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("evaluation.report", "."), autoescape=True, trim_blocks=True
)


def rendered(template: str, /, **values: Any) -> str:
    return visible(_TEMPLATES.get_template(template).render(values))
