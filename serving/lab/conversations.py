"""Chat prompts from the user's file, dealt out so that none is sent twice."""

import random
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import msgspec

from specwatch.errors import BadInput, CannotTell
from specwatch.files import read_file
from specwatch.prompts import MAX_FILE_BYTES
from specwatch.serving.lab.engine import MODEL
from specwatch.serving.lab.processes import LabServer
from specwatch.serving.lab.traffic import closed_loop

USUAL = "usual"
MAX_OUTPUT_TOKENS = 320
Chat = list[dict[str, Any]]
"""Messages. One that is trained on ends in the target's answer."""


class _Line(msgspec.Struct, frozen=True):
    messages: Annotated[Chat, msgspec.Meta(min_length=1)]
    temperature: Annotated[float, msgspec.Meta(ge=0, le=2)] = 0.7
    kind: Annotated[str, msgspec.Meta(min_length=1)] = USUAL
    group: str | int | None = None


class Turn(NamedTuple):
    line: int
    messages: Chat
    temperature: float


Conversation = list[Turn]
"""The prompts of one group, in the file's order."""


class Said(NamedTuple):
    """What a user's own log holds of a request."""

    turn: Turn
    response_id: str
    answer: str

    @property
    def chat(self) -> Chat:
        return [*self.turn.messages, {"role": "assistant", "content": self.answer}]


class Deck:
    """Each kind's conversations, in a seeded random order. One that is drawn is gone."""

    def __init__(self, conversations: dict[str, list[Conversation]]) -> None:
        rng = random.Random(0)
        self._left = {
            kind: deque(rng.sample(each, len(each))) for kind, each in conversations.items()
        }

    @property
    def kinds(self) -> list[str]:
        """In the order in which the file first names them."""
        return list(self._left)

    def size(self, kind: str) -> int:
        """How many prompts are left of it."""
        return count_prompts(self._left[kind])

    def draw(self, kind: str, prompts: int) -> list[Conversation]:
        """Whole conversations, until they hold this many prompts or the kind runs out."""
        left, drawn = self._left.get(kind), []
        while left and prompts > 0:
            drawn.append(left.popleft())
            prompts -= len(drawn[-1])
        return drawn


def count_prompts(conversations: Iterable[Conversation]) -> int:
    return sum(map(len, conversations))


def read_deck(path: Path) -> Deck:
    """A prompt that repeats an earlier line is left out. Errors never quote a line."""
    seen: set[bytes] = set()
    groups: dict[str, dict[object, Conversation]] = defaultdict(lambda: defaultdict(list))
    for number, line in _read_lines(path):
        prompt = msgspec.json.encode(line.messages, order="sorted")
        if prompt not in seen:
            seen.add(prompt)
            group = object() if line.group is None else line.group
            groups[line.kind][group].append(Turn(number, line.messages, line.temperature))
    return Deck({kind: list(each.values()) for kind, each in groups.items()})


def _read_lines(path: Path) -> Iterator[tuple[int, _Line]]:
    for number, text in enumerate(read_file(path, MAX_FILE_BYTES).splitlines(), 1):
        if not text.strip():
            continue
        try:
            line = msgspec.json.decode(text, type=_Line)
        except UnicodeDecodeError:
            raise BadInput(f"{path}:{number}: not UTF-8; save the file as that") from None
        except (msgspec.DecodeError, RecursionError) as error:
            raise BadInput(
                f"{path}:{number}: {error}; give one JSON object a line, with `messages`"
            ) from None
        if not all("role" in message for message in line.messages):
            raise BadInput(f"{path}:{number}: a message has no `role`")
        yield number, line


async def converse(
    engine: LabServer,
    conversations: Sequence[Conversation],
    clients: int,
    log: list[Said] | None = None,
) -> int:
    """Send each conversation turn by turn. Returns how many prompts the engine refused.

    A few prompts that are too long for the model must not cost a run.
    """
    refusals: list[str] = []

    async def talk(conversation: Conversation) -> None:
        for turn in conversation:
            body = {
                "model": MODEL,
                "messages": turn.messages,
                "temperature": turn.temperature,
                "max_tokens": MAX_OUTPUT_TOKENS,
            }
            async with engine.http.post(
                f"{engine.url}/v1/chat/completions",
                json=body,
                headers={"X-Request-Id": str(turn.line)},
            ) as response:
                reply = await response.read()
            # The answer is not passed on, since it may quote the prompt.
            if response.status == 400:
                refusals.append(f"line {turn.line}")
            elif not response.ok:
                raise CannotTell(f"the engine answered line {turn.line} with {response.status}")
            elif log is not None:
                said = msgspec.json.decode(reply)
                log.append(Said(turn, said["id"], said["choices"][0]["message"]["content"] or ""))

    await closed_loop(talk, conversations, clients)
    if 2 * len(refusals) > count_prompts(conversations):
        raise CannotTell(
            f"the engine refused most prompts, such as {refusals[0]}; "
            "does the target have a chat template, and room for them?"
        )
    return len(refusals)
