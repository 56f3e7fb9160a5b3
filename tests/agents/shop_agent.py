"""An A2A agent that serves all its users through one set of clients, and forwards no header.

A turn's answer lists the receipts of the calls that were made for it. BACKENDS is their base URL.
The first CROWD turns wait for each other before they start, so they are sure to overlap.
"""

import asyncio
import itertools
import json
import os
import random
from collections import defaultdict
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

from a2a.helpers import new_task_from_user_message, new_text_part
from a2a.server.agent_execution import AgentExecutor, RequestContext
from a2a.server.events import EventQueue
from a2a.server.tasks import TaskUpdater
from anthropic import AsyncAnthropic
from mcp import Client
from mcp.types import TextContent
from openai import AsyncOpenAI
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

import a2a_server
from serve import serve

BACKENDS, CROWD = os.environ["BACKENDS"], int(os.environ["CROWD"])
SYSTEM = "You answer the customers of a shop."
# Frameworks put the server's name before a tool's.
PREFIX = "shop__"
SCHEMA = {"type": "object", "properties": {"order": {"type": "integer"}}, "required": ["order"]}

tools = Client(f"{BACKENDS}/mcp")
openai = AsyncOpenAI(base_url=f"{BACKENDS}/v1", api_key="placeholder", timeout=None)
anthropic = AsyncAnthropic(base_url=BACKENDS, api_key="placeholder", timeout=None)
nods: asyncio.Queue[None] = asyncio.Queue()


class Turn:
    """One message's tool loop, which adds to the conversation's history."""

    def __init__(self, text: str, history: list[Any]) -> None:
        self.random = random.Random(text)
        self.history = history
        self.receipts: list[str] = []
        history.append({"role": "user", "content": f"A customer writes:\n{text}\nBe brief."})

    async def dawdle(self) -> None:
        await asyncio.sleep(self.random.uniform(0, 0.3))

    async def call(self, name: str, arguments: Any) -> str:
        await self.dawdle()
        result = await tools.call_tool(name.removeprefix(PREFIX), arguments)
        assert isinstance(result.content[0], TextContent) and not result.is_error
        self.receipts.append(f"mcp {result.content[0].text}")
        return "shipped"

    async def ask_openai(self) -> bool:
        """Ask once and run what the model proposes. Says whether it proposed anything."""
        stream = await openai.chat.completions.create(
            model="shop-model",
            messages=[{"role": "system", "content": SYSTEM}, *self.history],
            tools=[{"type": "function", "function": {"name": f"{PREFIX}find_order", "parameters": {**SCHEMA}}}],
            stream=True,
            stream_options={"include_usage": True},
        )
        text, calls = "", []
        async for chunk in stream:
            if chunk.usage:
                self.receipts.append(f"inference {chunk.usage.prompt_tokens}")
            for choice in chunk.choices:
                text += choice.delta.content or ""
                calls += [call.model_dump(exclude={"index"}) for call in choice.delta.tool_calls or []]
        self.history.append({"role": "assistant"} | ({"tool_calls": calls} if calls else {"content": text}))
        functions = [call["function"] for call in calls]
        results = await asyncio.gather(*(self.call(it["name"], json.loads(it["arguments"])) for it in functions))
        for call, result in zip(calls, results, strict=True):
            self.history.append({"role": "tool", "tool_call_id": call["id"], "content": result})
        return bool(calls)

    async def ask_anthropic(self) -> bool:
        """As `ask_openai`."""
        message = await anthropic.messages.create(
            model="shop-model",
            max_tokens=64,
            system=SYSTEM,
            messages=self.history,
            tools=[{"name": "find_order", "input_schema": {**SCHEMA}}],
        )
        self.receipts.append(f"inference {message.usage.input_tokens}")
        self.history.append({"role": "assistant", "content": [block.to_dict() for block in message.content]})
        results = [
            {"type": "tool_result", "tool_use_id": block.id, "content": await self.call(block.name, block.input)}
            for block in message.content
            if block.type == "tool_use"
        ]
        if results:
            self.history.append({"role": "user", "content": results})
        return bool(results)


class Shop(AgentExecutor):
    def __init__(self) -> None:
        models = itertools.cycle([Turn.ask_openai, Turn.ask_anthropic])
        self.conversations: dict[str, Any] = defaultdict(lambda: (next(models), []))
        self.arrivals = itertools.count()
        self.crowd = asyncio.Barrier(CROWD)

    async def execute(self, context: RequestContext, event_queue: EventQueue) -> None:
        assert context.message is not None
        task = new_task_from_user_message(context.message)
        await event_queue.enqueue_event(task)
        updater = TaskUpdater(event_queue, task.id, task.context_id)
        text = context.get_user_input()
        if text == "count":
            for number in range(5):
                await updater.add_artifact([new_text_part(str(number))])
                await nods.get()
        else:
            if next(self.arrivals) < CROWD:
                await self.crowd.wait()
            ask, history = self.conversations[task.context_id]
            turn = Turn(text, history)
            await turn.dawdle()
            while await ask(turn):
                await turn.dawdle()
            # Otherwise the slower of two would be alone at the end, which is evidence.
            if CROWD == 2:
                await self.crowd.wait()
            for receipt in turn.receipts:
                await updater.add_artifact([new_text_part(receipt)])
        await updater.complete()

    async def cancel(self, context: RequestContext, event_queue: EventQueue) -> None:
        raise NotImplementedError


async def _nod(_: Request) -> Response:
    nods.put_nowait(None)
    return Response()


@asynccontextmanager
async def _lifespan(_: Starlette) -> AsyncIterator[None]:
    async with tools:
        await tools.list_tools()
        yield


def build_app(_: str, public_url: str) -> Starlette:
    routes = [*a2a_server.routes(public_url, Shop()), Route("/nod", _nod)]
    return Starlette(routes=routes, lifespan=_lifespan)


if __name__ == "__main__":
    serve(build_app, __doc__)
