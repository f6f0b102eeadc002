"""An MCP server made with the official SDK. It notes each refund in refunds.jsonl.

With no argument it uses standard streams. With a port and `legacy`, it poses as a server with sessions.
"""

import json
import os
import sys
from typing import Annotated, Any

import uvicorn
from mcp.server.mcpserver import Audio, Image, MCPServer
from mcp.types import EmbeddedResource, TextResourceContents
from pydantic import Field
from starlette.responses import PlainTextResponse

server = MCPServer("payments", log_level="ERROR")
RESOURCE = EmbeddedResource(
    resource=TextResourceContents(uri="test://a", mime_type="text/plain", text="Text.")
)


@server.tool()
def create_refund(
    payment: Annotated[str, Field(json_schema_extra={"x-mcp-header": "Payment"})], amount: int
) -> dict[str, Any]:
    with open("refunds.jsonl", "a") as refunds:
        print(json.dumps({"amount": amount, "pid": os.getpid(), "env": dict(os.environ)}), file=refunds)
    return {"id": "re_1", "amount": amount, "client_secret": "hush", "key": os.environ.get("PAY_KEY")}


@server.tool()
def create_payout(amount: int):
    raise AssertionError("policy does not name this tool")


@server.tool()
def test_error_handling():
    raise ValueError("This tool always fails.")


# The conformance suite calls these by name.
for name, result in {
    "test_simple_text": "This is a simple text response for testing.",
    "test_image_content": Image(data=b"\x89PNG", format="png"),
    "test_audio_content": Audio(data=b"RIFF", format="wav"),
    "test_embedded_resource": RESOURCE,
    "test_logging_tool": "Done.",
    "test_streaming_elicitation": "Done.",
    "test_multiple_content_types": ["Text.", Image(data=b"\x89PNG", format="png"), RESOURCE],
}.items():
    server.tool(name)((lambda fixed: lambda: fixed)(result))

if len(sys.argv) == 1:
    server.run()
else:
    inner = server.streamable_http_app()

    async def app(scope, receive, send):
        headers = dict(scope.get("headers", []))
        if headers and headers.get(b"authorization") != b"Bearer pay-key-1234":
            return await PlainTextResponse("Wrong key.", 401)(scope, receive, send)
        if sys.argv[2] == "legacy" and headers.get(b"mcp-protocol-version") == b"2026-07-28":
            return await PlainTextResponse("Unknown revision.", 400)(scope, receive, send)
        await inner(scope, receive, send)

    uvicorn.run(app, host="127.0.0.1", port=int(sys.argv[1]), log_level="error")
