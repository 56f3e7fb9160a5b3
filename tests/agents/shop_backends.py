"""The model and the tools of the shop's agent. Each reply carries a receipt that no other has."""

import asyncio
import itertools
import json
import random
import re
from collections.abc import AsyncIterator

from mcp.server.mcpserver import Context, MCPServer
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import JSONResponse, Response, StreamingResponse
from starlette.routing import Route

from script import CREATED_AT, Json
from serve import serve

ANSWER = "It is on its way."
receipts = itertools.count(1)


async def _dawdle(seed: object) -> None:
    await asyncio.sleep(random.Random(str(seed)).uniform(0, 0.3))


async def find_order(order: int, ctx: Context) -> str:
    """Say where an order is."""
    await _dawdle(order)
    return str(ctx.request_id)


def _orders(messages: list[Json]) -> list[int]:
    """The orders that the last message asks about. A tool's result asks about none."""
    last = messages[-1]
    is_question = last["role"] == "user" and isinstance(last["content"], str)
    return [int(number) for number in re.findall(r"#(\d+)", last["content"])] if is_question else []


async def _chat(request: Request) -> Response:
    body, receipt = await request.json(), next(receipts)
    name = body["tools"][0]["function"]["name"]
    calls = [
        {"id": f"call_{receipt}_{index}", "type": "function", "function": {"name": name, "arguments": arguments}}
        for index, arguments in enumerate(json.dumps({"order": order}) for order in _orders(body["messages"]))
    ]

    def chunk(choices: list[Json], usage: Json | None = None) -> str:
        envelope = {"id": f"chatcmpl-{receipt}", "object": "chat.completion.chunk", "created": CREATED_AT}
        return f"data: {json.dumps(envelope | {'model': body['model'], 'choices': choices, 'usage': usage})}\n\n"

    async def frames() -> AsyncIterator[str]:
        deltas: list[Json] = [{"tool_calls": [call | {"index": index}]} for index, call in enumerate(calls)]
        for delta in deltas or [{"content": ANSWER}]:
            await _dawdle((body["messages"][1], len(body["messages"])))
            yield chunk([{"index": 0, "delta": delta, "finish_reason": None}])
        yield chunk([{"index": 0, "delta": {}, "finish_reason": "tool_calls" if calls else "stop"}])
        yield chunk([], {"prompt_tokens": receipt, "completion_tokens": 1, "total_tokens": receipt + 1})
        yield "data: [DONE]\n\n"

    return StreamingResponse(frames(), media_type="text/event-stream")


async def _messages(request: Request) -> Response:
    body, receipt = await request.json(), next(receipts)
    name = body["tools"][0]["name"]
    calls = [
        {"type": "tool_use", "id": f"toolu_{receipt}_{index}", "name": name, "input": {"order": order}}
        for index, order in enumerate(_orders(body["messages"]))
    ]
    await _dawdle((body["messages"][0], len(body["messages"])))
    reply = {
        "id": f"msg_{receipt}",
        "type": "message",
        "role": "assistant",
        "model": body["model"],
        "content": calls or [{"type": "text", "text": ANSWER}],
        "stop_reason": "tool_use" if calls else "end_turn",
        "usage": {"input_tokens": receipt, "output_tokens": 1},
    }
    return JSONResponse(reply)


def build_app(host: str, _: str) -> Starlette:
    tools = MCPServer("shop", version="1.0.0", log_level="WARNING")
    tools.add_tool(find_order)
    routes = [
        *tools.streamable_http_app(host=host).routes,
        Route("/v1/chat/completions", _chat, methods=["POST"]),
        Route("/v1/messages", _messages, methods=["POST"]),
    ]
    return Starlette(routes=routes, lifespan=lambda _: tools.session_manager.run())


if __name__ == "__main__":
    serve(build_app, __doc__)
