"""Stands in for prometheus-adapter: the external metrics API, from the chart's own rule for it."""

import base64
import contextlib
import ssl
from collections.abc import AsyncIterator

import yaml
from aiohttp import web

from benchmarks.autoscaling.prometheus import Prometheus
from benchmarks.kubernetes import CHART, METRICS_SERVICE, ControlPlane, Manifest, free_port

_GROUP, _VERSION = "external.metrics.k8s.io", "v1beta1"
_API = f"{_GROUP}/{_VERSION}"
_KIND = "ExternalMetricValueList"


@contextlib.asynccontextmanager
async def serving_external_metrics(
    cluster: ControlPlane, prometheus: Prometheus
) -> AsyncIterator[None]:
    values = yaml.safe_load((CHART / "examples/prometheus-adapter.yaml").read_text())
    [rule] = values["rules"]["external"]

    async def discovery(request: web.Request) -> web.Response:
        served = [{"name": rule["name"]["as"], "namespaced": True, "kind": _KIND, "verbs": ["get"]}]
        return web.json_response(
            {"kind": "APIResourceList", "groupVersion": _API, "resources": served}
        )

    async def metric(request: web.Request) -> web.Response:
        names = {labels["__name__"] for labels, _ in await prometheus.query(rule["seriesQuery"])}
        if not names or request.match_info["metric"] != rule["name"]["as"]:
            raise web.HTTPNotFound
        labels = dict(pair.split("=") for pair in request.query["labelSelector"].split(","))
        labels["namespace"] = request.match_info["namespace"]
        matchers = ",".join(f'{name}="{value}"' for name, value in labels.items())
        query = rule["metricsQuery"].replace("<<.Series>>", names.pop())
        found = await prometheus.query(query.replace("<<.LabelMatchers>>", matchers))
        items = [{"value": f"{int(value * 1000)}m"} for _, value in found]
        return web.json_response({"apiVersion": _API, "kind": _KIND, "items": items})

    app = web.Application()
    app.router.add_get(f"/apis/{_API}", discovery)
    app.router.add_get(f"/apis/{_API}/namespaces/{{namespace}}/{{metric}}", metric)
    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    tls.load_cert_chain(cluster.certificate, cluster.key)
    runner, port = web.AppRunner(app, access_log=None), free_port()
    await runner.setup()
    try:
        await web.TCPSite(runner, "127.0.0.1", port, ssl_context=tls).start()
        cluster.apply(_registration(port, cluster.certificate.read_bytes()))
        yield
    finally:
        await runner.cleanup()


def _registration(port: int, certificate: bytes) -> list[Manifest]:
    name = {"namespace": "default", "name": METRICS_SERVICE}
    service = {"type": "ExternalName", "externalName": "localhost"}
    api = {
        "group": _GROUP,
        "version": _VERSION,
        "groupPriorityMinimum": 100,
        "versionPriority": 100,
        "service": name | {"port": port},
        "caBundle": base64.b64encode(certificate).decode(),
    }
    return [
        {"apiVersion": "v1", "kind": "Service", "metadata": name, "spec": service},
        {
            "apiVersion": "apiregistration.k8s.io/v1",
            "kind": "APIService",
            "metadata": {"name": f"{_VERSION}.{_GROUP}"},
            "spec": api,
        },
    ]
