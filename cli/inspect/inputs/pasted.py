"""Text as it comes from a terminal: colour codes, pod prefixes, timestamps, any line ending."""

import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

MAX_CHARS = 128 * 2**20
"""Of one line, or of one JSON document."""
MONTHS = "Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec"

# Also as `cat -v`, `less`, rsyslog and JSON logs spell the escape character.
_COLOUR = re.compile(
    r"(?:\x1b|\^\[|\\u001[bB]|\\x1b|\\033|#033|ESC)(?:\[[0-9;?]{0,32}[A-Za-z]|\(B)"
)
_STAMP = r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d[\d.,]{0,10}(?:Z|[+-]\d\d:?\d\d)?(?:[ \t]|$)"
_PREFIX = re.compile(
    r"(?:> ?)*+"
    # The stamp of kubectl --timestamps, of the runtime's own file, or of journalctl.
    rf"(?P<stamp>{_STAMP}(?:std(?:out|err) [FP] )?|(?:{MONTHS}) +\d+ \d\d:\d\d:[\d.]+ )?"
    r"(?:\[pod/(?P<kubectl>[\w.-]{1,253})/[\w.-]{1,63}\](?: |$)"
    r"|(?P<compose>[A-Za-z][\w.-]{0,128}+) {1,64}\|(?: |$)"
    r"|(?P<host>[\w.-]{1,253}+) (?P<unit>[\w.@/-]{1,253}+\[\d{1,9}\]):(?: |$)"
    r"|(?P<stern>[a-z0-9.]{1,63}(?:-[a-z0-9.]{1,63}){1,12})"
    r" [a-z][a-z0-9-]{0,62} (?=[(\[A-Z#{\d]|\S+[:_]))?"
    rf"(?P<inner_stamp>{_STAMP})?"
    r"(?:(?P<port>\[ *\d{4,5}\]) )?"  # llama-server's router, for each model that it runs
)


class PastedLine(NamedTuple):
    text: str
    """Without what a log viewer put before it."""
    pod: str = ""
    process: str = ""
    stamp: str = ""
    """The viewer's time."""


def without_prefixes(lines: Iterable[str]) -> Iterator[PastedLine]:
    for whole in lines:
        whole = _COLOUR.sub("", whole)
        if not whole.isascii():
            whole = whole.replace("\ufeff", "").replace("\xa0", " ")
        prefix = _PREFIX.match(whole)
        assert prefix  # every part of it is optional
        stamp, kubectl, compose, host, unit, stern, inner_stamp, port = prefix.groups("")
        pod = kubectl or compose or host or stern
        yield PastedLine(whole[prefix.end() :], pod, unit + port, stamp or inner_stamp)
