"""The usual servers, with a model that speaks before it calls a tool, and a record of what has arrived."""

import asyncio
import json
from collections import defaultdict
from collections.abc import AsyncIterator, Callable

from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import JSONResponse, Response, StreamingResponse
from starlette.routing import Route
from starlette.types import ASGIApp, Message, Receive, Scope, Send

import llm_chat
import llm_messages
import llm_responses
import servers
from llm_server import frame
from script import ANSWER, TOOL_ARGUMENT_CHUNKS, TOOL_NAME, Json
from serve import serve

arrived = bytearray()
heard: defaultdict[str, asyncio.Event] = defaultdict(asyncio.Event)


def _chat(text: list, call: list) -> list:
    return text[:-2] + call


def _messages(text: list, call: list) -> list:
    return text[:-2] + [event | {"index": 1} if "index" in event else event for event in call[1:]]


def _responses(text: list, call: list) -> list:
    call[-1]["response"]["output"].insert(0, llm_responses.MESSAGE)
    moved = [event | {"output_index": 1} if "output_index" in event else event for event in call[2:]]
    return [event | {"sequence_number": number} for number, event in enumerate(text[:-1] + moved)]


async def _stream(frames: list[str], handshake: str | None) -> AsyncIterator[str]:
    """Stops in the middle of the tool call's arguments, until the agent says that it has the text."""
    last_piece = json.dumps(TOOL_ARGUMENT_CHUNKS[-1])
    middle = next(position for position, text in enumerate(frames) if last_piece in text)
    yield "".join(frames[:middle])
    if handshake:
        await heard[handshake].wait()
    for text in frames[middle:]:
        yield text


def _model(path: str, api, join: Callable[[list, list], list]) -> Route:
    """A model that calls whichever tool it is offered."""

    async def endpoint(request: Request) -> Response:
        body: Json = await request.json()
        tool = body["tools"][0]

        def renamed(text: str) -> str:
            return text.replace(f'"{TOOL_NAME}"', json.dumps(tool.get("function", tool)["name"]))

        if not body.get("stream"):
            return Response(renamed(json.dumps(api.reply(body))), media_type="application/json")
        events = join(list(api.events(body | {"tools": []})), list(api.events(body)))
        frames = [renamed(frame(event)) for event in events]
        return StreamingResponse(_stream(frames, request.headers.get("x-handshake")), media_type="text/event-stream")

    return Route(path, endpoint, methods=["POST"])


async def _gemini(request: Request) -> Response:
    """Gemini gives a call in one piece, so it waits before that."""
    name = (await request.json())["tools"][0]["functionDeclarations"][0]["name"]
    text = {"text": ANSWER}
    call = {"functionCall": {"name": name, "args": json.loads("".join(TOOL_ARGUMENT_CHUNKS))}}

    def reply(*parts: Json, **more: str) -> Json:
        return {"candidates": [{"content": {"role": "model", "parts": parts}, **more}]}

    async def frames() -> AsyncIterator[str]:
        yield frame(reply(text))
        await heard[request.headers["x-handshake"]].wait()
        yield frame(reply(call, finishReason="STOP"))

    if request.path_params["call"].endswith(":streamGenerateContent"):
        return StreamingResponse(frames(), media_type="text/event-stream")
    return JSONResponse(reply(text, call, finishReason="STOP"))


async def _hear(request: Request) -> Response:
    heard[request.path_params["handshake"]].set()
    return Response()


async def _arrived(_: Request) -> Response:
    return JSONResponse(arrived.decode())


def _recording(app: ASGIApp) -> ASGIApp:
    async def record(scope: Scope, receive: Receive, send: Send) -> None:
        async def recorded() -> Message:
            message = await receive()
            arrived.extend(scope.get("raw_path", b"") + message.get("body", b""))
            return message

        await app(scope, recorded, send)

    return record


def build_app(host: str, public_url: str) -> Starlette:
    app = servers.build_app(host, public_url)
    app.router.routes[:0] = [
        _model("/v1/chat/completions", llm_chat, _chat),
        _model("/v1/responses", llm_responses, _responses),
        _model("/v1/messages", llm_messages, _messages),
        Route("/{version}/models/{call}", _gemini, methods=["POST"]),
        Route("/heard/{handshake}", _hear),
        Route("/arrived", _arrived),
    ]
    app.add_middleware(_recording)
    return app


if __name__ == "__main__":
    serve(build_app, __doc__)
