"""The templates of the pages and of the report, with their filters. What is unknown is a dash."""

import re
from typing import TYPE_CHECKING

import jinja2

from specwatch import __version__
from specwatch.monitor.finding_words import summary_parts
from specwatch.monitor.report import figures
from specwatch.monitor.web.charts import Scale
from specwatch.monitor.wording import DASH, counted, duration, how_it_ended, moment, words

if TYPE_CHECKING:
    from specwatch.monitor.web.service_levels import Quantile


def number(value: float | None, form: str = ",.0f") -> str:
    """What rounds to zero is not negative."""
    return (
        DASH if value is None else format(value, re.sub(r"^\+?", r"\g<0>z", form)).replace("-", "−")
    )


def latency(quantile: "Quantile | None") -> str:
    if quantile is None:
        return DASH
    return ("> " if quantile.is_exceeded else "") + duration(quantile.seconds)


_PACKAGES = ("specwatch.monitor.web", "specwatch.monitor.report")
_FILTERS = (counted, duration, latency, moment, number, summary_parts, words, *figures.FILTERS)

templates = jinja2.Environment(
    loader=jinja2.ChoiceLoader([jinja2.PackageLoader(each) for each in _PACKAGES]),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
templates.filters.update({each.__name__: each for each in _FILTERS}, ending=how_it_ended)
templates.globals.update(version=__version__, Scale=Scale)
