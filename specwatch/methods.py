"""The names of targets, drafts and methods, and when two of them mean the same.

A source that can read an engine's configuration adds it to a name after a `~`, as in
`ngram~prompt_lookup_max=4`. A name without that part leaves the configuration unknown.

This file runs inside the engine: it imports only the standard library.
"""

import functools
import hashlib
import json
import re
from collections.abc import Mapping

NO_METHOD = "none"
"""The method of an engine that is known to run without a speculative configuration."""
_LOOKUP_METHODS = re.compile(r"ngram|suffix|lookup|custom|user_provided|^sa\b", re.IGNORECASE)
_CONFIG_MARK = "~"
_UNLABELLED_WEIGHTS = "default"  # what vLLM and SGLang say until someone names the weights
_NO_SETTINGS = "default"
_DIGEST_CHARS = 8
_READABLE = re.compile(r"[\w.,:=/@+-]{1,96}", re.ASCII)
# The minor release of vLLM whose drafter first fills the slots for which it found no match.
_FILLS_SLOTS_FROM = {"ngram": 32, "ngram_gpu": 32, "suffix": 34}
# SGLang has an `ngram` too. Its releases go from 0.5 to 1.0, and so never reach those numbers.
_MINOR_RELEASE = re.compile(r"v?0\.(\d{1,4})\b")


def same_version(before: str | None, after: str | None) -> bool:
    """Whether two names of a target, a draft or a counted method may mean the same thing.

    An unknown configuration is no change, so this is not transitive. Whoever keeps a name to
    compare with keeps the `fuller_name`, or else misses later changes of the configuration.

    >>> same_version("eagle3", "eagle3~default"), same_version("eagle3~default", "eagle3~topk=4")
    (True, False)
    """
    if before is None or after is None:
        return before == after
    return before in (after, without_config(after)) or after == without_config(before)


def fuller_name(before: str | None, after: str | None) -> str | None:
    """Of two names of the same version, the one that has the configuration."""
    return after if len(after or "") > len(before or "") else before


@functools.lru_cache(maxsize=256)
def counted_method(method: str | None, engine_version: str | None) -> str | None:
    """The method, told apart from itself where the engine changed what it counts as a draft.

    A filled slot is verified and nearly always rejected, so the same text gets a far lower alpha.

    >>> counted_method("ngram", "0.31.0"), counted_method("ngram~default", "0.35.0")
    ('ngram', 'ngram+since-0.32~default')
    """
    release = _MINOR_RELEASE.match(engine_version or "")
    if method is None or release is None:
        return method
    name = without_config(method)
    first = _FILLS_SLOTS_FROM.get(name.partition("+")[0])
    if first is None or int(release[1]) < first:
        return method
    return f"{name}+since-0.{first}{method.removeprefix(name)}"


def drafts_by_lookup(method: str | None) -> bool:
    """Whether it may find nothing to propose, as a user's own drafter may. A draft model cannot.

    >>> drafts_by_lookup("ngram_gpu~default"), drafts_by_lookup("eagle3"), drafts_by_lookup(None)
    (True, False, False)
    """
    return method is not None and _LOOKUP_METHODS.search(without_config(method)) is not None


def without_config(name: str) -> str:
    return name.rpartition(_CONFIG_MARK)[0] or name


def method_label(method: str) -> str:
    """For a metric, where selectors name the method: settings show only if some are changed."""
    return method.removesuffix(f"{_CONFIG_MARK}{_NO_SETTINGS}")


def with_settings(method: str, changed: Mapping[str, object]) -> str:
    """`changed` has no defaults, so that a release with one more setting makes no new method."""
    listed = (
        ",".join(f"{setting}={changed[setting]}" for setting in sorted(changed)) or _NO_SETTINGS
    )
    return f"{method}{_CONFIG_MARK}{listed if _READABLE.fullmatch(listed) else _digest(changed)}"


def with_config(model: str, config: Mapping[str, object]) -> str:
    return f"{model}{_CONFIG_MARK}{_digest(config)}"


def with_weights(target: str, label: str | None) -> str:
    """Add the label that the engine was given with its weights, as after a live reload.

    >>> with_weights("Llama@61731e~5f3a9c01", "step-200")
    'Llama@61731e+weights=step-200~5f3a9c01'
    """
    if not label or label == _UNLABELLED_WEIGHTS:
        return target
    name = without_config(target)
    shown = label if _READABLE.fullmatch(label) else _digest(label)
    return f"{name}+weights={shown}{target.removeprefix(name)}"


def _digest(value: object) -> str:
    # An object's own text may hold its address, which differs from one replica to the next.
    text = json.dumps(value, sort_keys=True, default=lambda other: type(other).__name__)
    return hashlib.sha256(text.encode()).hexdigest()[:_DIGEST_CHARS]
