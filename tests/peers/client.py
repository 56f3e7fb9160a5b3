"""Calls server.py with real gRPC and WebSocket clients, and prints what they saw."""

import sys

import grpc
from websockets.sync.client import connect

host, port = sys.argv[1], int(sys.argv[2])
MESSAGES = [b"one", b"", bytes(range(256)) * 3000]

with grpc.insecure_channel(f"{host}:{port + 1}") as channel:
    for _ in range(2):
        call = channel.stream_stream("/test/Echo")(iter(MESSAGES))
        print("echo", list(call) == MESSAGES, call.code().name, call.initial_metadata(), call.trailing_metadata())
        for method, timeout in [("Fail", 60), ("Hang", 1)]:
            try:
                channel.unary_unary(f"/test/{method}")(b"", timeout=timeout)
            except grpc.RpcError as error:
                print(method, error.code().name, error.details() if method == "Fail" else "")

with connect(f"ws://{host}:{port}/socket") as socket:
    for message in ["text", *MESSAGES]:
        socket.send(message)
        print("websocket", socket.recv() == message)
print("closed", socket.close_code)
