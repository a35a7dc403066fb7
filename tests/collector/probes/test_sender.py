import aiohttp
import msgspec
import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer

from specwatch.collector.probes.prompts import load_prompts
from specwatch.collector.probes.sender import ProbeFailed, ProbeSender, Unmeasured
from specwatch.engines.dialect import Description
from specwatch.loops import is_looping

CHAT = load_prompts(None)[0]
PROMPT = CHAT.in_other_form()


async def probe(path, status=200, engine="vllm", prompt=PROMPT, refusing=None, **reply):
    """Return the record, and the body that a server which answers on this one route was sent."""
    bodies = []

    async def answer(request):
        bodies.append(await request.json())
        return web.json_response(reply, status=status)

    async def refuse(request):
        return web.json_response({}, status=400)

    app = web.Application()
    if refusing:
        app.router.add_post(refusing, refuse)
    app.router.add_post(path, answer)
    async with aiohttp.ClientSession() as session, TestServer(app) as server:
        sender = ProbeSender(session, str(server.make_url("")), None)
        return await sender.send(prompt, Description(engine=engine, model="chat")), bodies[0]


async def test_an_output_is_hashed_by_its_start_and_whole_and_none_of_it_is_kept():
    start = "private words " * 5
    records = [
        (await probe("/v1/completions", choices=[{"text": text}]))[0]
        for text in (start + "end", start + "another end", "other " + start)
    ]
    first, same, other = (record.probe.fingerprint for record in records)
    assert first == same != other
    assert len({record.probe.output_hash for record in records}) == 3
    assert b"private" not in msgspec.json.encode(records)


async def test_a_server_with_only_chat_is_probed_there_under_another_name():
    choices = [{"message": {"content": None, "reasoning": "Let me think"}}]
    record, body = await probe("/v1/chat/completions", choices=choices)
    assert body["messages"][0]["content"] == PROMPT.body["prompt"]
    assert record.probe.fingerprint and record.probe.prompt != PROMPT.name


@pytest.mark.parametrize("refusing", ["/v1/chat/completions", None])
async def test_a_model_without_a_chat_template_gets_a_transcript_under_another_name(refusing):
    record, body = await probe(
        "/v1/completions", prompt=CHAT, refusing=refusing, choices=[{"text": "a"}]
    )
    assert body["prompt"] == f"User: {CHAT.body['messages'][0]['content']}\n\nAssistant:"
    assert record.probe.prompt == PROMPT.name != CHAT.name


@pytest.mark.parametrize("refusing", ["/v1/completions", None])
async def test_a_chat_that_is_too_long_is_skipped_and_does_not_end_the_round(refusing):
    with pytest.raises(Unmeasured, match="too long"):
        await probe("/v1/chat/completions", 400, prompt=CHAT, refusing=refusing)


async def test_a_chat_template_is_given_the_same_date_every_day():
    _, body = await probe("/v1/chat/completions", prompt=CHAT, choices=[{"text": "a"}])
    assert body["chat_template_kwargs"] == {"date_string": "26 Jul 2024"}


async def test_only_a_gates_probe_is_kept_from_the_prefix_cache_and_in_either_form():
    asked = [
        (await probe("/v1/completions", prompt=prompt, choices=[{"text": "a"}]))[1]
        for prompt in (CHAT, CHAT.for_gate(0), CHAT.for_gate(1))
    ]
    assert [body["max_tokens"] for body in asked] == [96, 96, 320]
    assert "cache_salt" not in asked[0] and asked[1]["cache_salt"] != asked[2]["cache_salt"]


async def test_a_loop_without_spaces_is_seen():
    choices = [{"text": "好的" * 90, "finish_reason": "length"}]
    assert is_looping((await probe("/v1/completions", choices=choices))[0])


async def test_sglang_is_asked_for_its_stats_and_sent_no_field_of_vllm():
    _, body = await probe("/v1/completions", engine="sglang", choices=[{"text": "a"}])
    assert body["return_spec_tokens_details"] and "vllm_xargs" not in body


@pytest.mark.parametrize(
    ("status", "kind", "complaint"),
    [
        (400, Unmeasured, "too long"),
        (401, ProbeFailed, "SPECWATCH_UPSTREAM_TOKEN"),
        (200, ProbeFailed, "did not answer with a completion"),
    ],
)
async def test_a_refusal_is_explained_without_the_engines_words(status, kind, complaint):
    with pytest.raises(kind, match=complaint) as refusal:
        await probe("/v1/completions", status, error="private words")
    assert "private" not in str(refusal.value)


async def test_a_probe_carries_the_tokens_that_the_response_says_were_verified():
    stats = {
        "num_spec_tokens": 3,
        "num_spec_steps": 3,
        "num_draft_tokens": 9,
        "num_accepted_draft_tokens": 4,
        "per_step_accepted": [3, 0, 1],
        "per_step_drafted": [3, 3, 3],
        "per_step_verified": [3, 0, 2],
    }
    record, _ = await probe(
        "/v1/completions", choices=[{"text": "a"}], metrics={"speculative_decoding": stats}
    )
    assert (record.verified, record.tally().alpha) == ([3, 0, 2], 4 / 5)
