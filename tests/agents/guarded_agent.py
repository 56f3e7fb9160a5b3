"""Makes calls that a policy denies, each followed by one that it allows, and prints what the SDK gave for each.

Whatever must not reach a server has the word `forbidden` in it.
"""

import asyncio
import json
import sys
import uuid
from collections.abc import Awaitable, Callable
from functools import partial
from urllib.request import urlopen

from a2a.client import ClientConfig, create_client
from a2a.helpers import new_text_message
from a2a.types import Role, SendMessageRequest
from anthropic import AsyncAnthropic
from google import genai
from mcp import Client
from mcp.client.sse import sse_client
from mcp.types import ElicitResult
from openai import AsyncOpenAI

from llm_calls import API_KEY, MAX_TOKENS, MODEL, SCHEMA
from observation import describe
from script import ANSWER, QUESTION, Json

URL = sys.argv[1]
PATIENCE_SECONDS = 60
MESSAGES = [{"role": "user", "content": QUESTION}]


async def attempt(way: str, what: str, call: Callable[[list[str]], Awaitable[None]]) -> None:
    """`call` adds all that the SDK hands over to the list that it is given."""
    got: list[str] = []
    error = None
    try:
        async with asyncio.timeout(PATIENCE_SECONDS):
            await call(got)
    except Exception as raised:
        error = describe(raised)
    print(json.dumps({"way": way, "what": what, "got": "".join(got), "error": error}), flush=True)


async def mcp(way: str, server, mode: str = "auto", asks: bool = False) -> None:
    questions: list[str] = []

    async def approve(*_: object) -> ElicitResult:
        questions.append("asked")
        return ElicitResult(action="accept", content={"approved": True})

    async def call(tool: str, arguments: Json, got: list[str]) -> None:
        try:
            got.append((await client.call_tool(tool, arguments)).content[0].text)
        finally:
            got.extend(questions)

    async with Client(server, mode=mode, elicitation_callback=approve) as client:
        await attempt(way, "call", partial(call, "forbidden_tool", {}))
        await attempt(way, "arguments", partial(call, "add", {"a": 1000.5, "b": "forbidden"}))
        if asks:
            await attempt(way, "question", partial(call, "confirm", {}))
        await attempt(way, "next", partial(call, "add", {"a": 2, "b": 3}))


async def a2a(binding: str, streaming: bool) -> None:
    async def send(text: str, context: str | None, got: list[str]) -> None:
        message = new_text_message(text, role=Role.ROLE_USER, context_id=context)
        async for event in client.send_message(SendMessageRequest(message=message)):
            got.append(str(event))

    way = f"a2a {binding} {'sse' if streaming else 'json'}"
    config = ClientConfig(supported_protocol_bindings=[binding], streaming=streaming)
    async with await create_client(URL, config) as client:
        await attempt(way, "send", partial(send, "hello", "forbidden"))
        await attempt(way, "answer", partial(send, "fail", None))
        await attempt(way, "next", partial(send, "hello", None))


async def model(api: str, create: Callable[..., Awaitable], text_of: Callable[[Json], str | None]) -> None:
    async def ask(stream: bool, name: str, tool: str, got: list[str]) -> None:
        handshake = uuid.uuid4().hex
        reply = await create(tool, model=name, stream=stream, extra_headers={"x-handshake": handshake})
        if not stream:
            got.append(reply.to_json())
            return
        text = ""
        async for event in reply:
            # The Responses API repeats the tools that it was offered.
            got.append(json.dumps(event.model_dump(exclude={"response": {"tools"}}, warnings=False)))
            if piece := text_of(event.to_dict()):
                text += piece
                if text == ANSWER:
                    got.append("<heard>")
                    await asyncio.to_thread(fetch, f"/heard/{handshake}")

    await attempt_model(api, ask)


async def models(openai: AsyncOpenAI, anthropic: AsyncAnthropic) -> None:
    def chat(tool: str, **options):
        tools = [{"type": "function", "function": {"name": tool, "parameters": SCHEMA}}]
        return openai.chat.completions.create(messages=MESSAGES, tools=tools, **options)

    def responses(tool: str, **options):
        tools = [{"type": "function", "name": tool, "parameters": SCHEMA, "strict": False}]
        return openai.responses.create(input=QUESTION, tools=tools, **options)

    def messages(tool: str, **options):
        tools = [{"name": tool, "input_schema": SCHEMA}]
        return anthropic.messages.create(messages=MESSAGES, tools=tools, max_tokens=MAX_TOKENS, **options)

    await model("chat", chat, lambda event: event["choices"][0]["delta"].get("content"))
    await model("responses", responses, lambda event: event["delta"] if "output_text.delta" in event["type"] else None)
    await model("messages", messages, lambda event: event.get("delta", {}).get("text"))


async def gemini() -> None:
    async def ask(stream: bool, name: str, tool: str, got: list[str]) -> None:
        handshake = uuid.uuid4().hex
        config = {
            "tools": [{"function_declarations": [{"name": tool}]}],
            "http_options": {"headers": {"x-handshake": handshake}},
        }
        if not stream:
            got.append((await client.generate_content(model=name, contents=QUESTION, config=config)).model_dump_json())
            return
        async for reply in await client.generate_content_stream(model=name, contents=QUESTION, config=config):
            got.append(reply.model_dump_json())
            if reply.parts[0].text == ANSWER:
                got.append("<heard>")
                await asyncio.to_thread(fetch, f"/heard/{handshake}")

    async with genai.Client(api_key=API_KEY, http_options={"base_url": URL}).aio as connection:
        client = connection.models
        await attempt_model("gemini", ask)


async def attempt_model(api: str, ask: Callable[[bool, str, str, list[str]], Awaitable[None]]) -> None:
    for stream in (False, True):
        way = f"{api} {'sse' if stream else 'json'}"
        await attempt(way, "model", partial(ask, stream, "forbidden-model", "add"))
        await attempt(way, "proposal", partial(ask, stream, MODEL, "delete_repo"))
        await attempt(way, "next", partial(ask, stream, MODEL, "add"))


def fetch(path: str) -> str:
    with urlopen(URL + path) as response:
        return response.read().decode()


async def main() -> None:
    await mcp("mcp sse", f"{URL}/mcp")
    await mcp("mcp json", f"{URL}/mcp-json")
    await mcp("mcp legacy sse", f"{URL}/mcp", "legacy", asks=True)
    await mcp("mcp legacy json", f"{URL}/mcp-json", "legacy")
    await mcp("mcp http+sse", sse_client(f"{URL}/sse"), "legacy")
    for binding in ("JSONRPC", "HTTP+JSON"):
        for streaming in (False, True):
            await a2a(binding, streaming)
    async with (
        AsyncOpenAI(base_url=f"{URL}/v1", api_key=API_KEY) as openai,
        AsyncAnthropic(base_url=URL, api_key=API_KEY) as anthropic,
    ):
        await models(openai, anthropic)
    await gemini()
    print(json.dumps({"arrived": json.loads(fetch("/arrived"))}))


if __name__ == "__main__":
    asyncio.run(main())
