"""Sort unlabelled requests into kinds, by the features of their prompts."""

from collections.abc import Sequence

import msgspec

from specwatch.features import Features
from specwatch.strata import _look


class Kinds(msgspec.Struct):
    feature_kind: str

    def name_of(self, features: Features) -> str | None:
        return _look(features)

    def extend(self, strangers: Sequence[Features]) -> None:
        return


def find_kinds(features: Sequence[Features]) -> Kinds:
    return Kinds(features[0].kind)
