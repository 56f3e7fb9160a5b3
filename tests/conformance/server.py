"""The tools, resources and prompts that the MCP conformance suite asks of a server."""

import argparse
import asyncio
import base64
import json
from typing import Any

from mcp import types
from mcp.server.fastmcp import Audio, Context, FastMCP, Image
from mcp.server.fastmcp.prompts.base import UserMessage
from pydantic import AnyUrl

PIXEL = base64.b64decode(
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP8z8DwHwAFBQIAX8jx0gAAAABJRU5ErkJggg=="
)
SILENCE = base64.b64decode("UklGRiYAAABXQVZFZm10IBAAAAABAAEAQB8AAIA+AAACABAAZGF0YQIAAAAAAA==")
IMAGE = Image(data=PIXEL, format="png").to_image_content()
PAUSE_SECONDS = 0.05

server = FastMCP("conformance", log_level="WARNING")
tool = server.tool(structured_output=False, description="Asked for by the conformance suite.")
prompt = server.prompt(description="Asked for by the conformance suite.")


def embedded(uri: str) -> types.EmbeddedResource:
    contents = types.TextResourceContents(uri=AnyUrl(uri), mimeType="text/plain", text="embedded")
    return types.EmbeddedResource(type="resource", resource=contents)


async def elicit(context: Context[Any, Any], message: str, properties: dict[str, Any]) -> str:
    schema = {"type": "object", "properties": properties}
    answer = await context.session.elicit_form(message, schema, related_request_id=context.request_id)
    return f"Elicitation completed: action={answer.action}, content={json.dumps(answer.content)}"


@tool
def test_simple_text() -> str:
    return "text"


@tool
def test_image_content() -> types.ImageContent:
    return IMAGE


@tool
def test_audio_content() -> Audio:
    return Audio(data=SILENCE, format="wav")


@tool
def test_embedded_resource() -> types.EmbeddedResource:
    return embedded("test://embedded-resource")


@tool
def test_multiple_content_types() -> list[object]:
    return ["text", IMAGE, embedded("test://mixed-content-resource")]


@tool
def test_error_handling() -> str:
    raise RuntimeError("this tool always fails")


@tool
async def test_tool_with_logging(context: Context[Any, Any]) -> str:
    for stage in ("started", "working", "done"):
        await context.info(stage)
        await asyncio.sleep(PAUSE_SECONDS)
    return "done"


@tool
async def test_tool_with_progress(context: Context[Any, Any]) -> str:
    for progress in (0, 50, 100):
        await context.report_progress(progress, 100)
        await asyncio.sleep(PAUSE_SECONDS)
    return "done"


@tool
async def test_reconnection() -> str:
    await asyncio.sleep(PAUSE_SECONDS)
    return "done"


@tool
async def test_sampling(prompt: str, context: Context[Any, Any]) -> str:
    message = types.SamplingMessage(role="user", content=types.TextContent(type="text", text=prompt))
    answer = await context.session.create_message([message], max_tokens=100, related_request_id=context.request_id)
    return f"LLM response: {answer.content}"


@tool
async def test_elicitation(message: str, context: Context[Any, Any]) -> str:
    return await elicit(context, message, {"username": {"type": "string"}, "email": {"type": "string"}})


@tool
async def test_elicitation_sep1034_defaults(context: Context[Any, Any]) -> str:
    properties = {
        "name": {"type": "string", "default": "John Doe"},
        "age": {"type": "integer", "default": 30},
        "score": {"type": "number", "default": 95.5},
        "status": {"type": "string", "enum": ["active", "inactive", "pending"], "default": "active"},
        "verified": {"type": "boolean", "default": True},
    }
    return await elicit(context, "Check these", properties)


@tool
async def test_elicitation_sep1330_enums(context: Context[Any, Any]) -> str:
    untitled = {"type": "string", "enum": ["option1", "option2", "option3"]}
    titled = [{"const": f"value{number}", "title": f"Value {number}"} for number in (1, 2, 3)]
    properties = {
        "untitledSingle": untitled,
        "titledSingle": {"type": "string", "oneOf": titled},
        "legacyEnum": {"type": "string", "enum": ["opt1", "opt2", "opt3"], "enumNames": ["One", "Two", "Three"]},
        "untitledMulti": {"type": "array", "items": untitled},
        "titledMulti": {"type": "array", "items": {"anyOf": titled}},
    }
    return await elicit(context, "Choose", properties)


@tool
def json_schema_2020_12_tool() -> str:
    return "done"


# FastMCP has no public way to give a tool its schema, nor to take these three requests.
server._tool_manager._tools["json_schema_2020_12_tool"].parameters = {
    "$schema": "https://json-schema.org/draft/2020-12/schema",
    "type": "object",
    "$defs": {"address": {"type": "object", "properties": {"city": {"type": "string"}}}},
    "properties": {"name": {"type": "string"}, "address": {"$ref": "#/$defs/address"}},
    "additionalProperties": False,
}


@server._mcp_server.set_logging_level()
@server._mcp_server.subscribe_resource()
@server._mcp_server.unsubscribe_resource()
async def accept(_: object) -> None:
    pass


@server.completion()
async def complete(*_: object) -> types.Completion:
    return types.Completion(values=[])


@server.resource("test://static-text", description="Text.", mime_type="text/plain")
def static_text() -> str:
    return "text"


@server.resource("test://static-binary", description="An image.", mime_type="image/png")
def static_binary() -> bytes:
    return PIXEL


@server.resource("test://template/{id}/data", description="A record.", mime_type="application/json")
def record(id: str) -> str:
    return json.dumps({"id": id})


@prompt
def test_simple_prompt() -> str:
    return "text"


@prompt
def test_prompt_with_arguments(arg1: str, arg2: str) -> str:
    return f"{arg1} and {arg2}"


@prompt
def test_prompt_with_embedded_resource(resourceUri: str) -> list[UserMessage]:
    return [UserMessage(embedded(resourceUri)), UserMessage("Read this.")]


@prompt
def test_prompt_with_image() -> list[UserMessage]:
    return [UserMessage(IMAGE), UserMessage("Look at this.")]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--host", required=True)
    parser.add_argument("--port", type=int, required=True)
    parser.parse_args(namespace=server.settings)
    server.run("streamable-http")
