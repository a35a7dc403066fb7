"""Variables that name plugins of OpenTelemetry, which we never use.

Its API raises on import if one of them is not installed, also inside FastAPI. Platforms often set
them for every pod.
"""

import os
import re

_PLUGINS = re.compile(r"OTEL_(PROPAGATORS|PYTHON_(CONTEXT|(TRACER|METER|LOGGER)_PROVIDER))")


def ignore_otel_plugins() -> None:
    for variable in [name for name in os.environ if _PLUGINS.fullmatch(name)]:
        del os.environ[variable]
