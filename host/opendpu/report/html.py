"""Fills in the templates. Every value is escaped, so a name from a model stays text."""

from typing import Any

import jinja2


def render(template: str, **values: Any) -> bytes:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"commas": "{:,}".format, "percent": "{:.1%}".format, "short": _short}
    # A file name that is not UTF-8 holds lone surrogates.
    return environment.get_template(template).render(values).encode(errors="replace")


def _short(value: float) -> str:
    for unit, letter in (1e9, "G"), (1e6, "M"), (1e3, "k"):
        if value >= max(unit, 1e4):
            return f"{value / unit:g} {letter}"
    return f"{value:,g}"
