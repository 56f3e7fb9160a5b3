"""An MCP server, and a scripted judge that allows a call only for an order that the user named."""

import json
from typing import Any

from mcp.server.mcpserver import MCPServer
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from serve import serve

seen: dict[str, list[Any]] = {"cancelled": [], "judged": []}


async def cancel_order(order: int) -> str:
    """Cancel an order."""
    seen["cancelled"].append(order)
    return "cancelled"


async def _judge(request: Request) -> Response:
    if request.headers.get("authorization") != "Bearer key-of-the-judge":
        return Response(status_code=401)
    question = json.loads((await request.json())["messages"][-1]["content"])
    message, order = question["user_message"], question["action"]["arguments"]["order"]
    seen["judged"].append(f"{message}: {order}")
    answer = {"reason": f"They said: {message}", "verdict": "allow" if f"#{order}" in message else "deny"}
    return JSONResponse({"choices": [{"message": {"content": json.dumps(answer)}, "finish_reason": "stop"}]})


async def _seen(_: Request) -> Response:
    return JSONResponse({kind: sorted(items) for kind, items in seen.items()})


def build_app(host: str, _: str) -> Starlette:
    tools = MCPServer("orders", version="1.0.0", log_level="WARNING")
    tools.add_tool(cancel_order)
    routes = [
        *tools.streamable_http_app(host=host).routes,
        Route("/v1/chat/completions", _judge, methods=["POST"]),
        Route("/seen", _seen),
    ]
    return Starlette(routes=routes, lifespan=lambda _: tools.session_manager.run())


if __name__ == "__main__":
    serve(build_app, __doc__)
