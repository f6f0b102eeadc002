"""The OpenAPI file under schemathesis, and traces as an OpenTelemetry collector reads them."""

import subprocess
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from harness import token
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

CHECKS = "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance"


@pytest.mark.parametrize(("listener", "who"), [("control", "ops-1"), ("agents", "bot")])
def test_schemathesis_finds_no_server_error_and_no_mismatch(gateway, shop, listener, who):
    # Calls in several states, so that replies have something in them.
    calls = [
        gateway.agent("/shop/refunds", {"order_id": f"o-{n}", "amount": n})[1] for n in (5, 240, 241, 900)
    ]
    paid = gateway.approve(calls[1]["error"]["call"])["id"]
    for call in "", paid:
        gateway.write("schemathesis.toml", f'[parameters]\n"path.id" = "{call}"\n' if call else "")
        options = (
            f"--include-tag {listener} --checks {CHECKS} --seed 1 --max-examples 20 --phases coverage,fuzzing"
        )
        command = ["schemathesis", "run", gateway.control + "/openapi.json", *options.split()]
        command += ["--url", getattr(gateway, listener), "--header", f"Authorization: Bearer {token(who)}"]
        command += ["--include-path-regex", "calls/.id|approvals/.id"] if call else []
        done = subprocess.run(command, cwd=gateway.folder, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr


def test_a_calls_spans_join_the_agents_trace_and_hold_none_of_its_data(gateway, shop):
    posts = []

    class Collector(BaseHTTPRequestHandler):
        def do_POST(self):
            posts.append(self.rfile.read(int(self.headers["Content-Length"])))
            self.send_response(200)
            self.end_headers()

    collector = HTTPServer(("127.0.0.1", 0), Collector)
    threading.Thread(target=collector.serve_forever, daemon=True).start()
    gateway.restart(OTEL_EXPORTER_OTLP_ENDPOINT=f"http://127.0.0.1:{collector.server_port}")
    trace = "ab" * 16
    refund = {"order_id": "o-4242", "amount": 5}
    assert gateway.agent("/shop/refunds", refund, traceparent=f"00-{trace}-{'cd' * 8}-01")[0] == 200
    [call] = gateway.api("/v1/calls")["data"]
    gateway.stop()
    collector.shutdown()

    sent = b"".join(posts)
    resources = ExportTraceServiceRequest.FromString(sent).resource_spans
    spans = [span for resource in resources for scope in resource.scope_spans for span in scope.spans]
    assert {(span.name, span.trace_id.hex()) for span in spans} == {
        (name, trace) for name in ("call", "fact", "admit", "send")
    }
    assert call["id"].encode() in sent
    assert b"o-4242" not in sent
