"""A stored summary for today's reader: its advice apart, and in the past once it has resolved.

The detector words a summary while the finding is open, and a store keeps it for good, also one of
an earlier release. So the tense changes here, phrase by phrase.
"""

import re
from typing import NamedTuple

from specwatch.finding import Finding
from specwatch.verdicts import VERDICTS

_ADVICE = re.compile(
    r" ((?:If that is to stay|If a few of its answers read well and it is to stay), "
    r"run `specwatch baseline .*`(?: once it has served more requests)?\."
    r"|Leave the baseline as it is while [^.]*\.)(?= It ended because |\Z)",
    re.DOTALL,
)
_PAST = {
    "no longer matches": "no longer matched",
    "no longer describes": "no longer described",
    "nor draft is known": "nor draft was known",
    "the evidence cannot say": "the evidence could not say",
    "draft serves some": "draft served some",
    "draft proposes is accepted": "draft proposed was accepted",
    "repeat themselves": "repeated themselves",
    "nearly all is accepted": "nearly all was accepted",
    "generate without": "generated without",
    "generates without": "generated without",
    "length is down": "length was down",
    "length is up": "length was up",
    "like, is ": "like, was ",
    "lpha is ": "lpha was ",
    "loss is mainly": "loss was mainly",
    "alone moves": "alone moved",
    "That costs": "That cost",
    "Traffic is not": "Traffic was not",
    "Traffic may be why": "Traffic may have been why",
    "prompts show it": "prompts showed it",
    "These requests have": "These requests had",
    "These are ordinary": "These were ordinary",
    "prompts hold": "prompts held",
    "they are compared": "they were compared",
    "outputs loop,": "outputs looped,",
    "outputs loop.": "outputs looped.",
    "requests are unlike": "requests were unlike",
    "have other features and are not": "had other features and were not",
    "engine runs without": "engine ran without",
    "is set up to speculate, but proposes": "was set up to speculate, but proposed",
    "source cannot rule out that the load or the prompts are": (
        "source could not rule out that the load or the prompts were"
    ),
    "rule out that it gets": "rule out that it got",
    "outputs are known": "outputs were known",
    "target is the same": "target was the same",
    "That is too little": "That was too little",
    "none has a reference": "none had a reference",
    "or more serve the": "or more served the",
    "No replica serves": "No replica served",
    "judges the one they serve": "judged the one they served",
}
_PRESENT = re.compile("|".join(map(re.escape, _PAST)))


class SummaryParts(NamedTuple):
    text: str
    advice: str | None = None
    """The detector's own, for this finding. It may hold a command between backticks."""


def summary_parts(finding: Finding) -> SummaryParts:
    text, advice = finding.summary, None
    # Other summaries name clients' labels, which could pose as advice.
    if VERDICTS[finding.verdict].may_adopt and (found := _ADVICE.search(text)):
        text, advice = text[: found.start()] + text[found.end() :], found[1]
    if finding.state == "open":
        return SummaryParts(text, advice)
    return SummaryParts(_PRESENT.sub(lambda found: _PAST[found[0]], text))
