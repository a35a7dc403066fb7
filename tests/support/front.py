"""A real nginx before the monitor, which a test can make misbehave."""

from tests.support.processes import free_port, require

SMALL_BODY_BYTES = 4096
_CONFIG = """
daemon off; master_process off; pid {folder}/pid; events {{}}
http {{
  access_log off; client_body_buffer_size 1m;
  client_body_temp_path {folder}/body; proxy_temp_path {folder}/proxy;
  fastcgi_temp_path {folder}/f; uwsgi_temp_path {folder}/u; scgi_temp_path {folder}/s;
  server {{
    listen 127.0.0.1:{port};
    client_max_body_size {limit};
    location = /up {{ return 200; }}
    location / {{
      if (-f {folder}/400) {{ return 400; }}
      if (-f {folder}/413) {{ return 413; }}
      if (-f {folder}/502) {{ return 502; }}
      if (-f {folder}/200) {{ return 200 '{{}}'; }}
      if (-f {folder}/small) {{ rewrite ^ /small$uri last; }}
      if (-f {folder}/lost_reply) {{ rewrite ^ /lost_reply$uri last; }}
      proxy_pass {monitor};
    }}
    location /small/ {{ client_max_body_size {small}; proxy_pass {monitor}/; }}
    location /lost_reply/ {{ mirror /mirror; proxy_pass http://127.0.0.1:{port}/gone/; }}
    location = /mirror {{ internal; proxy_pass {monitor}$request_uri; }}
    location /gone/ {{ return 504; }}
  }}
}}
"""


class Front:
    """Its faults are a status that it gives to everything, `small` bodies, and `lost_reply`.

    With the last, the monitor gets each post, and its sender gets a 504.
    """

    def __init__(self, processes, monitor_url, limit="1m"):
        nginx, port = require("nginx", ".ci/install-debian"), free_port()
        self._folder = processes.folder / f"nginx-{port}"
        self._folder.mkdir()
        config = self._folder / "nginx.conf"
        values = {"folder": self._folder, "port": port, "monitor": monitor_url}
        config.write_text(_CONFIG.format(limit=limit, small=SMALL_BODY_BYTES, **values))
        self.url = f"http://127.0.0.1:{port}"
        processes.start("nginx", nginx, "-e", "stderr", "-c", config, ready=f"{self.url}/up")

    def start(self, fault):
        (self._folder / str(fault)).touch()

    def end(self, fault):
        (self._folder / str(fault)).unlink()
