"""Counts the steps of the requests that have had their first token.

Work for every request of every step soon costs more than all the rest of the tap, so a usual step
appends just one number to each request. What the requests share is kept once, and added later.
"""

import msgspec

from specwatch.serving.tap.journal import RequestStep, Stepped, Verification
from specwatch.tap_messages import Finished


class _Steps(msgspec.Struct, gc=False):
    decode_steps_before: int
    batch_total_before: int
    accepted: list[int] = []
    drafted: list[int] = []
    """It lacks the latest usual steps until `catch_up`."""
    verified: dict[int, int] = {}
    """By verify step, where it is less than was drafted."""

    def catch_up(self, usually_drafted: int) -> None:
        self.drafted.extend([usually_drafted] * (len(self.accepted) - len(self.drafted)))

    def add(self, verification: Verification) -> None:
        accepted, drafted, verified = verification
        # vLLM can accept drafts past the end of a grammar, which it calls invalid.
        # A record that accepted more than it drafted would be refused whole.
        drafted, verified = max(drafted, accepted), max(verified, accepted)
        if verified < drafted:
            self.verified[len(self.accepted)] = verified
        self.accepted.append(accepted)
        self.drafted.append(drafted)


class StepCounter:
    def __init__(self) -> None:
        self._requests: dict[str, _Steps] = {}
        self._accepted: dict[str, list[int]] = {}
        """A short cut to the lists in `_requests`."""
        self._usually_drafted = 0
        self._decode_steps = 0
        self._batch_total = 0

    @property
    def verify_steps(self) -> int:
        return sum(map(len, self._accepted.values()))

    def open(self, request_id: str, first_step: Verification | None) -> None:
        steps = self._requests[request_id] = _Steps(self._decode_steps, self._batch_total)
        self._accepted[request_id] = steps.accepted
        if first_step:
            steps.add(first_step)

    def count(self, step: Stepped) -> list[RequestStep]:
        """Returns what it could not count, since the request is not open."""
        if not self._accepted.keys().isdisjoint(step.request_ids):
            self._decode_steps += 1
            self._batch_total += step.batch
        unopened = self._count_verifying(step) if step.drafted else self._find_unopened(step)
        for request_id, verification in step.unusual:
            if (steps := self._requests.get(request_id)) is None:
                unopened.append((request_id, verification))
            elif verification:
                steps.catch_up(self._usually_drafted)
                steps.add(verification)
        return unopened

    def close(self, request_id: str, finished: Finished | None) -> None:
        self._accepted.pop(request_id, None)
        if (steps := self._requests.pop(request_id, None)) and finished:
            steps.catch_up(self._usually_drafted)
            finished.accepted, finished.drafted = steps.accepted, steps.drafted
            if steps.verified:
                finished.verified = [steps.verified.get(*each) for each in enumerate(steps.drafted)]
            if decode_steps := self._decode_steps - steps.decode_steps_before:
                finished.batch = round(
                    (self._batch_total - steps.batch_total_before) / decode_steps
                )

    def _count_verifying(self, step: Stepped) -> list[RequestStep]:
        if step.drafted != self._usually_drafted:
            for steps in self._requests.values():
                steps.catch_up(self._usually_drafted)
            self._usually_drafted = step.drafted
        accepted = self._accepted
        unopened: list[RequestStep] = []
        for request_id, sampled in zip(step.request_ids, step.sampled, strict=True):
            if sampled:
                try:
                    accepted[request_id].append(sampled - 1)
                except KeyError:
                    unopened.append((request_id, (sampled - 1, step.drafted, step.drafted)))
        return unopened

    def _find_unopened(self, step: Stepped) -> list[RequestStep]:
        rows = zip(step.request_ids, step.sampled, strict=True)
        return [(id_, None) for id_, sampled in rows if sampled and id_ not in self._accepted]
