"""Start the export if the variables allow it. Whatever they hold, the collector goes on."""

import logging
import os
import threading
from concurrent.futures import Future
from typing import TYPE_CHECKING

from specwatch.collector.state import PodState
from specwatch.collector.telemetry.environment import drop_unusable_values, exports
from specwatch.collector.telemetry.sdk_log import make_sdk_log_discreet
from specwatch.errors import BadInput

if TYPE_CHECKING:
    from specwatch.collector.telemetry.exporter import Telemetry

log = logging.getLogger(__name__)
START_WAIT_S = 5.0


def start_telemetry(state: PodState) -> "Telemetry | None":
    """None if nothing is to be exported, or nothing can be.

    Call it before the relay is made. The relay's process sets up the same SDK from the environment
    that is left here, and only if `exports` still says so.
    """
    drop_unusable_values()
    if not (exports("traces") or exports("metrics")):
        return None
    make_sdk_log_discreet()
    try:
        return _build(state)
    except BadInput as error:
        cause = str(error)
    except Exception as error:  # its text may quote a credential
        names = ", ".join(sorted(name for name in os.environ if name.startswith("OTEL_")))
        cause = f"the SDK did not start ({type(error).__name__}); check {names}"
    finally:
        # The relay needs no resource, and its log is not discreet.
        for name in ("OTEL_RESOURCE_ATTRIBUTES", "OTEL_EXPERIMENTAL_RESOURCE_DETECTORS"):
            os.environ.pop(name, None)
    log.warning("OpenTelemetry: nothing is exported, and all else goes on: %s", cause)
    os.environ["OTEL_SDK_DISABLED"] = "true"
    return None


def _build(state: PodState) -> "Telemetry":
    """On a thread, because exporters read files and resource detectors ask servers."""
    from specwatch.collector.telemetry import providers  # slow and large
    from specwatch.collector.telemetry.exporter import Telemetry

    providers.import_exporters()  # outside the deadline, which a busy machine must not miss
    built: Future[Telemetry] = Future()

    def build() -> None:
        try:
            built.set_result(Telemetry(state))
        except Exception as error:
            built.set_exception(error)

    threading.Thread(target=build, name="specwatch-telemetry", daemon=True).start()
    return built.result(START_WAIT_S)
