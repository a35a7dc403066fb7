import contextlib

import aiohttp
import pytest

from specwatch.engines.client import EngineClient, EngineDown, NoMetrics
from tests.support.pages import models, serving, vllm_page
from tests.support.processes import free_port

TENSORRT = "trtllm_spec_decode_num_draft_tokens_total 300\n"


@contextlib.asynccontextmanager
async def client_of(pages, token=None):
    async with serving(pages) as site, aiohttp.ClientSession() as session:
        yield site, EngineClient(session, site.url, token)


async def test_it_learns_what_vllm_serves_once_and_then_reads_only_counters():
    pages = {"/v1/models": models("vllm-frontend-rs"), "/version": '{"version": "0.35.0"}'}
    async with client_of(pages | {"/metrics": vllm_page(5)}, "key") as (site, client):
        assert [(await client.samples())[0].steps for _ in range(2)] == [5, 5]
        told = await client.describe()
    assert (told.engine, told.version, told.model) == ("vllm", "0.35.0", "chat")
    assert site.asked == ["/v1/models", "/version", "/metrics", "/metrics"]
    assert site.headers["Authorization"] == "Bearer key"


@pytest.mark.parametrize("listing", [models("tensorrt_llm"), models("gateway"), 401, 404])
async def test_tensorrt_llm_s_metrics_page_is_never_read(listing):
    pages = {"/v1/models": listing, "/prometheus/metrics": TENSORRT, "/metrics": "[]"}
    async with client_of(pages) as (site, client):
        assert (await client.samples())[0].engine == "tensorrt-llm"
    assert "/metrics" not in site.asked


@pytest.mark.parametrize(
    ("listing", "error"), [(models("tensorrt_llm"), NoMetrics), (503, EngineDown)]
)
async def test_nor_is_it_read_when_the_other_page_is_off_or_the_server_not_ready(listing, error):
    async with client_of({"/v1/models": listing, "/metrics": "[]"}) as (site, client):
        with pytest.raises(error):
            await client.samples()
    assert "/metrics" not in site.asked


async def test_nor_when_a_nameless_server_has_the_other_page_and_it_is_still_empty():
    async with client_of({"/prometheus/metrics": "", "/metrics": "[]"}) as (site, client):
        with pytest.raises(NoMetrics):
            await client.samples()
    assert "/metrics" not in site.asked


async def test_an_engine_whose_key_we_lack_is_known_by_its_counters():
    async with client_of({"/v1/models": 401, "/metrics": vllm_page(5)}) as (_, client):
        await client.samples()
        told = await client.describe()
    assert (told.engine, told.model) == ("vllm", "chat")


async def test_sglang_tells_its_draft_and_k_which_its_old_metrics_lack():
    info = (
        '{"version": "0.4.3", "speculative_algorithm": "EAGLE", '
        '"speculative_draft_model_path": "head", "speculative_num_draft_tokens": 6}'
    )
    pages = {"/v1/models": models("sglang"), "/get_server_info": info}
    async with client_of(pages | {"/metrics": "sglang:spec_accept_length 2.5"}) as (_, client):
        assert (await client.samples())[0].k == 5
        told = await client.describe()
    assert (told.version, told.method, told.draft) == ("0.4.3", "eagle", "head")


async def test_metrics_that_are_switched_off_name_the_flag():
    async with client_of({"/v1/models": models("llamacpp"), "/metrics": 501}) as (_, client):
        with pytest.raises(NoMetrics, match="--metrics"):
            await client.samples()


async def test_an_error_names_the_cause_and_not_the_password():
    async with aiohttp.ClientSession() as session:
        client = EngineClient(session, f"http://me:secret@127.0.0.1:{free_port()}", "key")
        with pytest.raises(EngineDown, match="connection refused") as raised:
            await client.samples()
    assert "secret" not in str(raised.value)
