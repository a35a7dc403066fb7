"""The request that one row of a prompt file stands for. A row's own answer is never part of it."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Any

from specwatch.chat_form import ChatMessage, chat_messages
from specwatch.record import fit_name
from specwatch.request_fields import FIELD_KEYS, from_json, request_fields_in
from specwatch.spellings import agreed_value, plain_name, spellings_of

ANSWER, LATER_TURNS = "its own answer", "its later turns"
_QUESTION_KEYS = ("question", "instruction", "problem", "query", "question_content")
_DIALOGUE_KEYS = ("conversations", "conversation", "conversation_a")
PROMPT_KEYS = ("prompt", *_QUESTION_KEYS, "text", "messages", "turns", *_DIALOGUE_KEYS)
_SYSTEM_KEYS = ("system", "system_prompt")
_WORKLOAD_KEYS = ("workload", "category", "domain")
_BODY_KEYS = ("body", "params", "request", "responses_create_params", "modelInput")
_KEYS = FIELD_KEYS | {*PROMPT_KEYS, *_SYSTEM_KEYS, *_WORKLOAD_KEYS, "input", "context", "body"}
_ONLY_IN_CHAT = {"tools", "documents", "chat_template_kwargs"}
_GENERATING_ROUTE = re.compile(r"completions|responses|messages")
_ANSWER_STARTS = re.compile(
    r"<\|im_start\|>assistant\n|assistant<\|end_header_id\|>\n\n|<start_of_turn>model\n|\[/INST\]"
    r"|<\|start\|>assistant|<[|\uff5c][Aa]ssistant[|\uff5c]>\n?|### (Response|Assistant):\n?"
)
_SPEED_BENCH_GAP = "FULL BENCHMARK DATA SHOULD BE FETCHED"
_Row = dict[str, Any]
_Content = str | list[ChatMessage]


@dataclass(frozen=True)
class Prompt:
    content: _Content
    """Text goes to /v1/completions, and messages to /v1/chat/completions."""
    workload: str
    fields: dict[str, Any] = field(default_factory=dict)
    """The rest of the request, such as `tools` or `temperature`."""
    left_out: frozenset[str] = field(default=frozenset(), compare=False)
    """What else the row had: its keys, ANSWER or LATER_TURNS."""

    def as_chat(self) -> "Prompt":
        if not isinstance(self.content, str):
            return self
        fields = self.fields
        if type(count := fields.get("logprobs")) is int:  # the two routes spell this differently
            fields = fields | {"logprobs": True, "top_logprobs": count}
        return replace(self, content=_user_says(self.content), fields=fields)


def by_plain_names(pairs: Iterable[tuple[str, Any]]) -> _Row:
    """Unknown keys stay as they are. Raises Ambiguous, unless the row has a better prompt."""
    pairs = list(pairs)
    known = spellings_of(_KEYS, pairs)
    for key in [key for key in PROMPT_KEYS if key in known][1:]:
        known[key] = known[key][:1]
    unknown = {key: value for key, value in pairs if plain_name(key) not in known}
    return {name: agreed_value(spellings) for name, spellings in known.items()} | unknown


def prompt_in(outer: _Row, workload: str) -> Prompt | None:
    """None for a conversation in which no person speaks. Raises ValueError or Ambiguous."""
    if isinstance(outer.get("row"), dict):  # from Hugging Face's data set viewer
        outer = by_plain_names(outer["row"].items())
    body = _body_in(outer)
    row = dict(body or outer)
    labels = (label for key in _WORKLOAD_KEYS if (label := row.pop(key, None) or outer.get(key)))
    workload = fit_name(str([*labels, workload][0]).strip())
    if "instructions" in row and not row.keys() & {*PROMPT_KEYS, "system"}:  # the Responses API
        row["system"] = row.pop("instructions")
    content, left_out = _take_content(row, is_body=bool(body))
    if not content:
        return None
    system = _take_system(row, content)
    fields, unsent = request_fields_in(row, is_body=bool(body))
    if body:
        unsent |= outer.keys() - {*_BODY_KEYS, *_WORKLOAD_KEYS, "method", "url"}
    prompt = Prompt(content, workload, fields, frozenset(left_out | unsent))
    if not (system or fields.keys() & _ONLY_IN_CHAT):
        return prompt
    messages = _user_says(content) if isinstance(content, str) else content
    return replace(prompt.as_chat(), content=[*system, *messages])


def _body_in(outer: _Row) -> _Row | None:
    """A line of a batch file or of a gateway's log wraps the request."""
    for wrapped in (from_json(outer[key]) for key in _BODY_KEYS if key in outer):
        body = by_plain_names(wrapped.items()) if isinstance(wrapped, dict) else {}
        if body.keys() & {*PROMPT_KEYS, "input"}:
            if not _GENERATING_ROUTE.search(str(outer.get("url", "completions"))):
                raise ValueError("its `url` is of a route that generates no text; remove such rows")
            return body
    return None


def _take_content(row: _Row, *, is_body: bool) -> tuple[_Content, set[str]]:
    """Remove the prompt from the row, and return it with what was cut from it."""
    for key in ("messages", *_DIALOGUE_KEYS, "turns", "prompt", "question", "input", "data"):
        if key == "data" and row.keys() & PROMPT_KEYS:
            break
        match row.get(key) if key in ("prompt", "question", "input") else from_json(row.get(key)):
            case [dict(), *_] | [] as turns if key in _DIALOGUE_KEYS:
                del row[key]
                messages, cut = _first_turn(chat_messages(turns))
                # Its `model` is the one that answered, and its turns may hold users' addresses.
                cut |= {"model"} if row.pop("model", None) else set()
                return [{"role": m["role"], "content": m.get("content")} for m in messages], cut
            case [dict(), *_] as messages:
                del row[key]
                return _up_to_the_answer(chat_messages(messages), row)
            case [[dict(), *_] as first, *later] | [str(first), *later] if key != "input":
                del row[key]
                if _SPEED_BENCH_GAP in first:
                    raise ValueError("it is a placeholder; run SPEED-Bench's prepare.py first")
                messages = _user_says(first) if isinstance(first, str) else chat_messages(first)
                messages, cut = _up_to_the_answer(messages, row)
                return messages, cut | {LATER_TURNS} if later else cut
    return _take_text(row, is_body=is_body)


def _take_text(row: _Row, *, is_body: bool) -> tuple[_Content, set[str]]:
    texts = {key: text for key, text in row.items() if isinstance(text, str) and text.strip()}
    if "prompt" in texts:
        return row.pop("prompt"), set()
    if key := next((key for key in _QUESTION_KEYS if key in texts), None):
        parts = [row.pop(part) for part in (key, "input", "context") if part in texts]
        return _user_says("\n\n".join(parts)), set()
    if "text" in texts:  # data for training may be a whole chat, already in its template
        text = row.pop("text")
        start = _ANSWER_STARTS.search(text)
        return (text[: start.end()], {ANSWER}) if start and text[start.end() :] else (text, set())
    if "input" in texts and (is_body or row.keys() & {"model", "system", "output", "context"}):
        parts = [row.pop(part) for part in ("context", "input") if part in texts]
        return _user_says("\n\n".join(parts)), set()
    raise ValueError("found no `prompt` or `messages`")


def _up_to_the_answer(messages: list[ChatMessage], row: _Row) -> tuple[list[ChatMessage], set[str]]:
    """A request keeps its history. A list of questions, as in SPEED-Bench, gives its first."""
    roles = [message["role"] for message in messages]
    first, cut = _first_turn(messages)
    if first and row.get("prompt") == first[-1].get("content") and row.pop("prompt", None):
        return first, cut  # UltraChat names its prompt
    if "assistant" not in roles and roles.count("user") > 1 and not row.get("model"):
        return first, cut
    fields, _ = request_fields_in(row, is_body=False)
    if fields.get("continue_final_message") or "assistant" not in roles:
        return messages, set()
    asked = max((n + 1 for n, role in enumerate(roles) if role in ("user", "tool")), default=0)
    return (messages[:asked], {ANSWER}) if "assistant" in roles[asked:] else (messages, set())


def _first_turn(messages: list[ChatMessage]) -> tuple[list[ChatMessage], set[str]]:
    """The first thing that a person says, after any system message."""
    for number, message in enumerate(messages):
        if message["role"] == "user" and message.get("content"):
            system = [m for m in messages[:number] if m["role"] in ("system", "developer")]
            later = messages[number + 1 :]
            cut = {LATER_TURNS if m["role"] == "user" else ANSWER for m in later}
            return [*(m for m in system if m.get("content")), message], cut
    return [], set()


def _take_system(row: _Row, content: _Content) -> list[ChatMessage]:
    key = next(
        (key for key in _SYSTEM_KEYS if row.get(key) and type(row[key]) in (str, list)), None
    )
    if not key or (isinstance(content, list) and content[0]["role"] == "system"):
        return []
    return chat_messages([{"role": "system", "content": row.pop(key)}])


def _user_says(text: str) -> list[ChatMessage]:
    return [{"role": "user", "content": text}]
