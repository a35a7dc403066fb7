"""Pieces of PromQL for rules and dashboards. A user's text goes in only through `quoted`."""

import json
import re
from collections.abc import Iterable
from dataclasses import dataclass

from specwatch.catalogue.metric import Metric
from specwatch.catalogue.rules import VLLM_MODEL_LABEL, Recorded
from specwatch.settings.alerting import AlertingSettings

_REGEX_SYNTAX = re.compile(r"[\\.+*?()|\[\]{}^$]")


def quoted(text: str) -> str:
    """A string literal, which PromQL and Go templates write alike."""
    return json.dumps(text, ensure_ascii=False)


def one_of(label: str, values: Iterable[str]) -> str:
    r"""A matcher for exactly these values. With none it is empty, and so matches all.

    >>> print(one_of("batch", ["1", "257+"]))
    batch=~"1|257\\+"
    """
    choices = list(values)
    if len(choices) < 2:
        return f"{label}={quoted(choices[0])}" if choices else ""
    pattern = "|".join(_REGEX_SYNTAX.sub(r"\\\g<0>", choice) for choice in choices)
    return f"{label}=~{quoted(pattern)}"


def at_edge(edge: float) -> str:
    """Match a bucket. A whole number is `5` or `5.0`, by client and by Prometheus's version."""
    return one_of("le", dict.fromkeys((f"{edge:g}", str(float(edge)))))


def model_as_deployment(expression: str) -> str:
    """Give an engine's own series the deployment's default name: the served model's."""
    return f'label_replace({expression}, "deployment", "$1", "{VLLM_MODEL_LABEL}", "(.*)")'


@dataclass(frozen=True)
class Scope:
    """Selects the series of one installation, so that several can share a Prometheus."""

    settings: AlertingSettings

    def __call__(self, metric: Metric | str, *matchers: str) -> str:
        if isinstance(metric, Recorded) or metric == "ALERTS":
            own = [one_of(name, [value]) for name, value in self.settings.labels.items()]
        else:
            own = [self.settings.selector.strip()]
        inside = ", ".join(filter(None, (*matchers, *own)))
        return f"{metric}{{{inside}}}" if inside else str(metric)

    def firing(self, *matchers: str) -> str:
        return self("ALERTS", *matchers, 'alertstate="firing"')
