"""The recording, and the script that a request plays from it.

eagle3.jsonl.xz holds 1,140 prompts that vLLM 0.26 served on an H200, with a 90M target and an
EAGLE-3 head at k=3, once for each pair of target and draft (an arm). Accepted tokens per step,
output lengths and repetition are recorded. The text is made up, and so is where it differs.
"""

import lzma
import random
import zlib
from collections import defaultdict
from importlib.resources import files
from itertools import cycle, islice

import msgspec

from specwatch.serving.replay import text
from specwatch.serving.replay.controls import Controls

K = 3
TEMPERATURES = (0.0, 0.7, 1.0)
_ARMS = {
    ("v1", "head-v1"): "aligned",
    ("v2-subtle", "head-v1"): "subtle",
    ("v2-mild", "head-v1"): "mild",
    ("v2-strong", "head-v1"): "strong",
    ("v2-strong", "head-refitted"): "refitted",
}
# The refitted head was never run on the other targets; the mirror-image mismatch stands in.
_UNRECORDED_ARM = "strong"
_MEAN_TOKENS_SHARED_WITH_V1 = {"v2-subtle": 24, "v2-mild": 8, "v2-strong": 2}
_NOISE_WITHIN_TOKENS = 32


class _Output(msgspec.Struct, frozen=True):
    accepted: str
    """One digit a verify step."""
    output_tokens: int
    finish_reason: str
    repetition: float


class _Row(msgspec.Struct, frozen=True):
    prompt_id: int
    workload: str
    temperature: float
    arms: dict[str, _Output]


class GenerationRequest(msgspec.Struct, frozen=True, kw_only=True):
    """What a client asked for."""

    request_id: str
    prompt: str
    prompt_ids: list[int]
    temperature: float = 1.0
    max_tokens: int | None = None
    ignore_eos: bool = False
    workload: str | None = None
    probe: str | None = None
    traceparent: str | None = None


class Script(msgspec.Struct, frozen=True):
    """What the engine will answer."""

    pieces: list[str]
    accepted: list[int] | None
    """Enough verify steps for all the pieces; None without speculation."""
    finish_reason: str


class Recording:
    def __init__(self, rng: random.Random) -> None:
        self._rng = rng
        self._cells: dict[tuple[str, float], list[_Row]] = defaultdict(list)
        packed = files("specwatch.serving.replay").joinpath("eagle3.jsonl.xz").read_bytes()
        for row in msgspec.json.Decoder(_Row).decode_lines(lzma.decompress(packed)):
            self._cells[row.workload, row.temperature].append(row)

    def script(self, request: GenerationRequest, controls: Controls) -> Script:
        """A greedy prompt always gets the same row, so that it is paired across arms."""
        is_known = request.workload in text.WORKLOADS
        workload = str(request.workload) if is_known else text.workload_of(request.prompt)
        temperature = min(TEMPERATURES, key=lambda recorded: abs(recorded - request.temperature))
        rows = self._cells[workload, temperature]
        greedy = request.temperature == 0
        seed = zlib.crc32(request.prompt.encode()) if greedy else self._rng.getrandbits(32)
        arm = _ARMS.get((controls.target, controls.draft), _UNRECORDED_ARM)
        row = rows[seed % len(rows)]

        # The output belongs to the target alone: no draft may change it.
        output = row.arms[_ARMS.get((controls.target, "head-v1"), "aligned")]
        tokens, finish_reason = _length(output, request)
        if controls.target == "broken":
            tokens = request.max_tokens or tokens
            return Script([" the"] * tokens, _steps(str(K), tokens, controls), "length")
        pieces = _pieces(workload, tokens, output.repetition, seed, controls.target)
        accepted = row.arms[arm].accepted
        if greedy and self._rng.random() < controls.noise:
            turn = self._rng.randrange(min(tokens, _NOISE_WITHIN_TOKENS))
            pieces[turn:] = text.made_up(workload, tokens - turn, self._rng)
            accepted = accepted[: turn // K] + self._rng.choice(rows).arms[arm].accepted
        return Script(pieces, _steps(accepted, tokens, controls), finish_reason)


def _length(output: _Output, request: GenerationRequest) -> tuple[int, str]:
    stops = output.finish_reason == "stop" and not request.ignore_eos
    if request.max_tokens is None or (stops and output.output_tokens < request.max_tokens):
        return output.output_tokens, output.finish_reason
    return request.max_tokens, "length"


def _steps(digits: str, tokens: int, controls: Controls) -> list[int] | None:
    """An output that is longer than the recorded one goes through its steps again."""
    if not controls.speculates:
        return None
    return list(islice(cycle([0] if controls.draft == "dead" else map(int, digits)), tokens))


def _pieces(workload: str, tokens: int, repetition: float, seed: int, target: str) -> list[str]:
    """Text that loops as much as the recorded output did. A fine-tune leaves v1's text early."""
    fresh = min(tokens, max(_NOISE_WITHIN_TOKENS // 2, round(tokens * (1 - repetition))))
    pieces = text.made_up(workload, fresh, random.Random(seed))
    if mean_shared := _MEAN_TOKENS_SHARED_WITH_V1.get(target):
        rng = random.Random(f"{target} {seed}")
        shared = min(fresh, int(rng.expovariate(1 / mean_shared)))
        pieces[shared:] = text.made_up(workload, fresh - shared, rng)
    return list(islice(cycle(pieces), tokens))
