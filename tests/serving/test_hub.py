"""What `check` says when the hub refuses, on a hub of the test's own."""

import subprocess
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from tests.support.processes import SPECWATCH

TOKEN = "hf_sesame"
ANSWERS = {
    "invalid": (401, {"X-Error-Message": "Invalid credentials in Authorization header"}),
    "anonymous": (401, {"X-Error-Code": "RepoNotFound"}),
    "narrow": (403, {}),
    "gated": (403, {"X-Error-Code": "GatedRepo"}),
    "missing": (404, {"X-Error-Code": "RepoNotFound"}),
}


class Hub(BaseHTTPRequestHandler):
    def do_HEAD(self):
        status, headers = ANSWERS.get(self.path.split("/")[2], (404, {}))
        self.send_response(status)
        for header in headers.items():
            self.send_header(*header)
        self.end_headers()


@pytest.fixture(scope="module")
def hub():
    with HTTPServer(("127.0.0.1", 0), Hub) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model", "token", "status", "words"),
    [
        ("invalid", TOKEN, 3, "refused your token for acme/invalid as invalid or expired"),
        ("anonymous", TOKEN, 3, "refused your token"),
        ("anonymous", "", 2, "no model that the hub shows us"),
        ("narrow", TOKEN, 3, "refused your token for acme/narrow: it lacks the right"),
        ("gated", TOKEN, 3, "accept its licence, with the account of your token"),
        ("missing", TOKEN, 2, "no model that the hub shows us"),
        ("missing", f"\u201c{TOKEN}\u201d", 3, "a character that no token has"),
    ],
)
def test_a_refusal_names_its_cause_and_never_the_token(hub, tmp_path, model, token, status, words):
    # The hub's library reads its address once, when it is imported.
    variables = {"HF_ENDPOINT": hub, "HF_TOKEN": token, "HF_HOME": str(tmp_path)}
    command = [*SPECWATCH, "check", "--target", f"acme/{model}", "--draft", "acme/draft"]
    run = subprocess.run(command, env=variables, cwd=tmp_path, capture_output=True, text=True)
    assert words in run.stdout + run.stderr
    assert (run.returncode, TOKEN in run.stdout + run.stderr) == (status, False)
