"""The users of the shop's agent. Prints one JSON line for each turn: its context and its artifacts."""

import argparse
import asyncio
import json
import random
import ssl
from urllib.request import urlopen

import httpx
from a2a.client import Client, ClientConfig, create_client
from a2a.helpers import get_artifact_text, new_text_message
from a2a.types import Role, SendMessageRequest, TaskState

# Never used, but each client would spend long on making its own.
TLS = ssl.create_default_context()
QUESTIONS = (
    "Where is my order #{0}?",
    'Hello,\nI was told "soon" about #{0} and #{1}. Any news?',
    "Où sont mes commandes #{0}, #{1} et #{2} ? 谢谢",
)


async def _turn(client: Client, text: str, context: str = "", nod: str | None = None) -> str:
    message = new_text_message(text, role=Role.ROLE_USER)
    message.context_id = context
    artifacts, state = [], None
    async for event in client.send_message(SendMessageRequest(message=message)):
        if event.HasField("task"):
            context, state = event.task.context_id, event.task.status.state
            artifacts += [get_artifact_text(artifact) for artifact in event.task.artifacts]
        elif event.HasField("status_update"):
            state = event.status_update.status.state
        elif event.HasField("artifact_update"):
            artifacts.append(get_artifact_text(event.artifact_update.artifact))
            if nod:
                (await asyncio.to_thread(urlopen, nod)).close()
    assert state == TaskState.TASK_STATE_COMPLETED, state
    print(json.dumps({"context": context, "artifacts": artifacts}))
    return context


async def _user(url: str, number: int, scene: str) -> None:
    """Some users choose their context's id and some leave it to the agent. Some do not stream."""
    chance = random.Random(number)
    binding = "HTTP+JSON" if number % 5 == 4 else "JSONRPC"
    http = httpx.AsyncClient(timeout=None, verify=TLS)
    config = ClientConfig(httpx_client=http, streaming=number % 3 != 2, supported_protocol_bindings=[binding])
    context = f"user-{number}" if number % 2 else ""
    async with await create_client(url, config) as client:
        if scene == "count":
            await _turn(client, "count", nod=f"{url}/nod")
        elif scene == "twins":
            await _turn(client, QUESTIONS[1].format(1, 2), context)
        else:
            for turn in range(2):
                await asyncio.sleep(chance.uniform(0, 0.5 if scene == "crowd" else 4))
                own = [1000 + 10 * number + 3 * turn + index for index in range(3)]
                orders = own if scene == "crowd" else chance.sample(range(6), 3)
                context = await _turn(client, chance.choice(QUESTIONS).format(*orders), context)


async def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("url")
    parser.add_argument("scene", choices=["crowd", "muddle", "twins", "count"])
    parser.add_argument("users", type=int)
    args = parser.parse_args()
    async with asyncio.timeout(300):
        await asyncio.gather(*(_user(args.url, number, args.scene) for number in range(args.users)))


if __name__ == "__main__":
    asyncio.run(main())
