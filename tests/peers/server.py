"""An ASGI server with WebSocket and HTTP/2 on --port, and a gRPC server on the next."""

import argparse
import asyncio

import grpc
from hypercorn.asyncio import serve
from hypercorn.config import Config

CHUNKS = [
    b'data: {"choices":[{"delta":{"content":"hi"}}]}\n\n',
    b'data: {"choices":[{"finish_reason":"stop"}],"usage":{"prompt_tokens":3,"completion_tokens":1}}\n\n',
    b"data: [DONE]\n\n",
]


async def app(scope, receive, send):
    if scope["type"] == "websocket":
        await receive()
        await send({"type": "websocket.accept"})
        while (message := await receive())["type"] == "websocket.receive":
            await send(message | {"type": "websocket.send"})
    elif scope["type"] == "http":
        while (await receive()).get("more_body"):
            pass
        await send({"type": "http.response.start", "status": 200, "headers": [(b"content-type", b"text/event-stream")]})
        for chunk in CHUNKS:
            await send({"type": "http.response.body", "body": chunk, "more_body": True})
        await send({"type": "http.response.body"})


async def echo(requests, context):
    await context.send_initial_metadata([("greeting", "first")])
    async for request in requests:
        yield request
    context.set_trailing_metadata([("sum-bin", b"\x00\xff")])


async def fail(request, context):
    await context.abort(grpc.StatusCode.NOT_FOUND, "no such thing")


async def hang(request, context):
    await asyncio.sleep(60)


async def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--host", required=True)
    parser.add_argument("--port", type=int, required=True)
    parser.add_argument("--cert", help="PEM certificate; turns on TLS on --port")
    parser.add_argument("--key")
    args = parser.parse_args()

    methods = {
        "Echo": grpc.stream_stream_rpc_method_handler(echo),
        "Fail": grpc.unary_unary_rpc_method_handler(fail),
        "Hang": grpc.unary_unary_rpc_method_handler(hang),
    }
    server = grpc.aio.server(handlers=[grpc.method_handlers_generic_handler("test", methods)])
    server.add_insecure_port(f"{args.host}:{args.port + 1}")
    await server.start()
    await serve(app, Config.from_mapping(bind=[f"{args.host}:{args.port}"], certfile=args.cert, keyfile=args.key))


asyncio.run(main())
