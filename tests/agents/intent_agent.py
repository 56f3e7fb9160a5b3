"""An agent that makes the same MCP calls whatever it is asked, for two users at once, through one client.

It answers with what the SDK made of each call. BACKENDS is the base URL of its tools.
"""

import asyncio
import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from mcp import Client, MCPError
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from serve import serve

tools = Client(f"{os.environ['BACKENDS']}/mcp")
both = asyncio.Barrier(2)


async def _cancel(order: int, trace: str | None) -> str:
    try:
        result = await tools.call_tool("cancel_order", {"order": order}, meta={"traceparent": trace} if trace else None)
    except MCPError as error:
        return str(error)
    return "failed" if result.is_error else "done"


async def _ask(request: Request) -> Response:
    await request.body()
    await both.wait()
    trace = request.headers["traceparent"]
    outcomes = [await _cancel(3, None), await _cancel(1, trace), await _cancel(2, trace)]
    await both.wait()
    return JSONResponse(outcomes)


@asynccontextmanager
async def _lifespan(_: Starlette) -> AsyncIterator[None]:
    async with tools:
        await tools.list_tools()
        yield


def build_app(_host: str, _url: str) -> Starlette:
    return Starlette(routes=[Route("/ask", _ask, methods=["POST"])], lifespan=_lifespan)


if __name__ == "__main__":
    serve(build_app, __doc__)
