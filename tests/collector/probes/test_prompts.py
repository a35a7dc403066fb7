import hashlib
import json
from itertools import pairwise

import pytest

from specwatch.collector.fallback import verification
from specwatch.collector.probes.prompts import BUILT_IN, load_prompts
from specwatch.errors import BadInput
from specwatch.prompts import read_prompts

TEXTS = [f"Café number {number}" for number in range(16)]
JSON_LINES = "".join(json.dumps({"prompt": text}, ensure_ascii=False) + "\n" for text in TEXTS)


def load(tmp_path, content, name="prompts.jsonl"):
    path = tmp_path / name
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return load_prompts(str(path))


def test_the_built_in_prompts_are_greedy_chats_of_many_kinds():
    prompts = load_prompts(None)
    assert len({prompt.name for prompt in prompts}) == 64
    assert {(p.path, p.body["temperature"]) for p in prompts} == {("/v1/chat/completions", 0)}
    assert len({prompt.workload for prompt in read_prompts(BUILT_IN)}) == 13


def test_a_small_context_holds_those_that_verify_a_fallback_and_never_refuses_two_in_a_row():
    sizes = [len(prompt.in_other_form().body["prompt"]) for prompt in load_prompts(None)]
    assert max(sizes[: verification.PROMPTS]) < 400
    assert max(map(min, pairwise(sizes))) < 400
    assert sum(size > 2500 for size in sizes) == 4


def test_a_name_follows_the_request_and_nothing_else(tmp_path):
    first = load(tmp_path, JSON_LINES)[0]
    request = b'{"max_tokens":96,"prompt":"Caf\xc3\xa9 number 0","temperature":0}'
    assert first.name == hashlib.sha256(request).hexdigest()[:16]
    assert load(tmp_path, JSON_LINES.replace("number 0", "number zero"))[0].name != first.name


@pytest.mark.parametrize(
    "saved",
    [
        JSON_LINES.replace("\n", "\r\n").encode("utf-8-sig"),
        JSON_LINES.encode("utf-16"),
        JSON_LINES.replace("\n", "\n \n"),
        JSON_LINES.replace('"prompt"', '"Prompt"'),
        JSON_LINES + JSON_LINES,
    ],
)
def test_a_file_as_people_save_it_gives_the_same_probes(tmp_path, saved):
    assert load(tmp_path, saved) == load(tmp_path, JSON_LINES)


def test_a_text_file_has_one_prompt_a_line(tmp_path):
    assert load(tmp_path, "\n".join(TEXTS), "prompts.txt") == load(tmp_path, JSON_LINES)


def test_messages_go_to_the_chat_route(tmp_path):
    chat = json.dumps({"messages": [{"role": "user", "content": "Hello"}]})
    assert load(tmp_path, JSON_LINES + chat)[-1].path == "/v1/chat/completions"


@pytest.mark.parametrize(
    ("content", "complaint"),
    [
        (JSON_LINES + '{"prompt": "secret', "jsonl:17: not valid JSON"),
        (JSON_LINES + '{"input": "secret"}', "jsonl:17: found no `prompt`"),
        ('{"prompt": "secret"}', "has 1 different prompts; probes need 16 to 256"),
        (JSON_LINES.encode("cp1252"), "not UTF-8"),
    ],
)
def test_a_bad_file_is_refused_by_cause_and_never_quoted(tmp_path, content, complaint):
    with pytest.raises(BadInput, match=complaint) as refusal:
        load(tmp_path, content)
    assert "secret" not in str(refusal.value)


def test_a_probe_keeps_a_rows_tools_and_names_the_fields_that_it_leaves_out(tmp_path, caplog):
    tools = [{"type": "function", "function": {"name": "f"}}]
    ask = [{"role": "user", "content": "Hello"}]
    row = {"messages": [*ask, {"role": "assistant", "content": "Hi"}], "tools": tools}
    probe = load(tmp_path, JSON_LINES + json.dumps(row | {"model": "lora", "temperature": 1}))[-1]
    fixed = {"temperature": 0, "max_tokens": 96, "tool_choice": "none"}
    assert probe.body == {"messages": ask, "tools": tools} | fixed
    assert probe.for_gate(2).body["tools"] == tools
    assert "tools" not in probe.in_other_form().body
    assert "prompts.jsonl: model, temperature" in caplog.text
