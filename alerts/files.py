"""The files that `specwatch generate` writes for Prometheus and Alertmanager."""

import yaml

from specwatch.alerts import operator, routing, rule_files
from specwatch.settings.model import Settings

_HEADER = (
    "# Written by `specwatch generate`. Do not edit: change specwatch.yaml and run it again.\n"
)
_MERGE = (
    "# To share an Alertmanager, put the one entry of `route.routes` first among your own,\n"
    "# and add the inhibitions and receivers to yours.\n"
)
_APPLY = (
    "# For the Prometheus Operator. Apply it in the monitor's namespace and in each watched one.\n"
)


def files(settings: Settings) -> dict[str, str]:
    """Each file's text, by its path in the output folder."""
    return {
        "rules/specwatch-recording.yml": _HEADER + _yaml(rule_files.recording_rules(settings)),
        "rules/specwatch-alerts.yml": _HEADER + _yaml(rule_files.alerting_rules(settings)),
        "alertmanager.yml": _HEADER + _yaml(routing.whole_file(settings)),
        "alertmanager-route.yml": _HEADER + _MERGE + _yaml(routing.fragment(settings)),
        "alertmanager-config.yml": _HEADER + _APPLY + _yaml(operator.alertmanager_config(settings)),
    }


class _Dumper(yaml.SafeDumper):
    """Writes for people: an expression keeps its lines, and nothing is an alias."""

    def ignore_aliases(self, data: object) -> bool:
        return True

    def represent_text(self, text: str) -> yaml.ScalarNode:
        style = "|" if "\n" in text else None
        return self.represent_scalar("tag:yaml.org,2002:str", text, style)


_Dumper.add_representer(str, _Dumper.represent_text)


def _yaml(document: rule_files.RuleFile) -> str:
    return yaml.dump(document, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=10_000)
