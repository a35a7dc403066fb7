import aiohttp
import msgspec
import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer

from specwatch.collector.probes.prompts import load_prompts
from specwatch.collector.probes.sender import ProbeFailed, ProbeSender, Unmeasured
from specwatch.engines.dialect import Description

PROMPT = load_prompts(None)[0]


async def probe(path, status=200, engine="vllm", **reply):
    """Return the record, and the body that a server with this one route was sent."""
    bodies = []

    async def answer(request):
        bodies.append(await request.json())
        return web.json_response(reply, status=status)

    app = web.Application()
    app.router.add_post(path, answer)
    async with aiohttp.ClientSession() as session, TestServer(app) as server:
        sender = ProbeSender(session, str(server.make_url("")), None)
        return await sender.send(PROMPT, Description(engine=engine, model="chat")), bodies[0]


async def test_only_the_start_of_an_output_counts_and_none_of_it_is_kept():
    start = "private words " * 5
    records = [
        (await probe("/v1/completions", choices=[{"text": text}]))[0]
        for text in (start + "end", start + "another end", "other " + start)
    ]
    first, same, other = (record.probe.fingerprint for record in records)
    assert first == same != other
    assert b"private" not in msgspec.json.encode(records)


async def test_a_server_with_only_chat_is_probed_there_under_another_name():
    choices = [{"message": {"content": None, "reasoning": "Let me think"}}]
    record, body = await probe("/v1/chat/completions", choices=choices)
    assert body["messages"][0]["content"] == PROMPT.body["prompt"]
    assert record.probe.fingerprint and record.probe.prompt != PROMPT.name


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
