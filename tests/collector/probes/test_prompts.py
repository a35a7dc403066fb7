import json

import pytest

from specwatch.collector.probes.prompts import load_prompts
from specwatch.errors import BadInput

TEXTS = [f"Café number {number}" for number in range(16)]
JSON_LINES = "".join(json.dumps({"prompt": text}, ensure_ascii=False) + "\n" for text in TEXTS)


def load(tmp_path, content, name="prompts.jsonl"):
    path = tmp_path / name
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return load_prompts(str(path))


def test_the_built_in_prompts_are_greedy_and_fit_a_small_context():
    prompts = load_prompts(None)
    assert len({prompt.name for prompt in prompts}) == 32
    assert all(p.body["temperature"] == 0 and len(p.body["prompt"]) < 250 for p in prompts)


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
