"""Small /metrics pages, and a server that serves whatever a test puts into it."""

import contextlib
import json

from aiohttp import web


def vllm_page(steps=0, accepted=(0, 0, 0), requests=0, running=0, labels="", **more):
    """`accepted` is by position. `more` are other series; by default all tokens are finished."""
    own = 'model_name="chat",' + (labels or 'engine="0"')
    tokens = steps + sum(accepted)
    series = {
        "spec_decode_num_drafts_total": steps,
        "spec_decode_num_draft_tokens_total": steps * len(accepted),
        "spec_decode_num_accepted_tokens_total": sum(accepted),
        "generation_tokens_total": tokens,
        "request_generation_tokens_sum": tokens,
        "num_requests_running": running,
        "num_requests_waiting": 0,
    } | more
    lines = [f"vllm:{name}{{{own}}} {float(value)}" for name, value in series.items()]
    lines.append(f'vllm:request_success_total{{{own},finished_reason="stop"}} {requests}.0')
    lines += [
        f'vllm:spec_decode_num_accepted_tokens_per_pos_total{{{own},position="{n}"}} {count}.0'
        for n, count in enumerate(accepted)
    ]
    return "\n".join(lines) + "\n"


def models(owner, name="chat"):
    return json.dumps({"data": [{"id": name, "owned_by": owner, "root": "/models/v1"}]})


class Site:
    """`pages` maps a path to its text, or to a status. Others are 404."""

    def __init__(self, pages):
        self.pages = pages
        self.asked = []
        self.headers = None
        self.url = None

    async def answer(self, request):
        self.asked.append(request.path)
        self.headers = request.headers
        page = self.pages.get(request.path, 404)
        return web.Response(status=page) if isinstance(page, int) else web.Response(text=page)


@contextlib.asynccontextmanager
async def serving(pages):
    site = Site(pages)
    runner = web.ServerRunner(web.Server(site.answer))
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    site.url = f"http://127.0.0.1:{runner.addresses[0][1]}"
    try:
        yield site
    finally:
        await runner.cleanup()
