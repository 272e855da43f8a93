"""What the proxy adds to a request, with translation and without, and how long it holds a chunk of a stream.

The agent, the proxy and an instant server are three processes. The agent sends each request twice, in turn
straight to the server and through the proxy, on connections that it keeps. `--quick` only shows that it runs.

On a two-core AMD EPYC, the proxy adds this much at the median:

    The agent's format          A request of 2 kB  Of 100 kB      Of 2 MB
    Chat completions            0.8 ms             1.8 ms         25 ms
    Responses                   0.8 ms             1.7 ms         22 ms
    Messages                    0.7 ms             1.6 ms         28 ms
    Any, translated to another  1.2 to 1.5 ms      3.0 to 3.6 ms  47 to 60 ms

A chunk of a stream is held for 0.4 ms, or 0.6 ms if it is translated, and each of 200 chunks arrived before
the next was sent.
"""

import asyncio
import json
import os
import re
import shlex
import socket
import subprocess
import sys
import tempfile
import time
from http.client import HTTPConnection
from pathlib import Path
from statistics import median
from typing import Any
from urllib.parse import urlsplit

REQUESTS = {2: 300, 100: 300, 2000: 30}
"""How often a request of so many kilobytes is sent."""
STREAMS, CHUNKS, CHUNK_GAP_S = 10, 20, 0.02
TARGET_MS, TRANSLATED_TARGET_MS, TARGET_KB = 5, 10, 100
# Each format's path, and how a model that speaks it is named.
FORMATS = {
    "chat": ("/chat/completions", "openai"),
    "responses": ("/responses", "openai-responses"),
    "messages": ("/messages", "anthropic"),
}


def serve() -> None:
    """Each format has a root of its own, such as /chat/v1, under which the others are not found."""
    from aiohttp import web

    from whyloop.schema.messages import Reply
    from whyloop.traces.wire.formats import wire_at

    reply = Reply("word " * 50, prompt_tokens=1, completion_tokens=1)

    async def answer(request: web.Request) -> web.StreamResponse:
        body = json.loads(await request.read())
        if len(body.get("input") or body["messages"]) > 1:
            _, headers, text = wire_at(request.path).write(reply, body)
            return web.Response(text=text, headers=headers)
        await (stream := web.StreamResponse(headers={"content-type": "text/event-stream"})).prepare(request)
        for number in range(1, CHUNKS + 1):
            delta = {"content": f"sent {time.time()};"}
            choice = {"delta": delta, "finish_reason": "stop" if number == CHUNKS else None}
            await stream.write(f"data: {json.dumps({'choices': [choice]})}\n\n".encode())
            await asyncio.sleep(CHUNK_GAP_S)
        await stream.write_eof(b"data: [DONE]\n\n")
        return stream

    app = web.Application(client_max_size=1 << 26)
    for name, (path, _) in FORMATS.items():
        app.router.add_post(f"/{name}/v1{path}", answer)
    listening = socket.create_server(("127.0.0.1", 0))
    print(listening.getsockname()[1], flush=True)
    web.run_app(app, sock=listening, print=None)


def request_of(format: str, kilobytes: int) -> dict[str, Any]:
    """Write a call and its result for every two kilobytes. With none, ask for a stream."""
    turns: list[dict[str, Any]] = [{"role": "user", "content": "Go."}]
    result = "word " * 360
    for number in range(kilobytes // 2):
        call_id, call = f"call_{number}", {"name": "read", "arguments": '{"path": "a.py"}'}
        if format == "chat":
            made = {"id": call_id, "type": "function", "function": call}
            turns.append({"role": "assistant", "tool_calls": [made]})
            turns.append({"role": "tool", "tool_call_id": call_id, "content": result})
        elif format == "responses":
            turns.append({"type": "function_call", "call_id": call_id, **call})
            turns.append({"type": "function_call_output", "call_id": call_id, "output": result})
        else:
            made = {"type": "tool_use", "id": call_id, "name": "read", "input": {"path": "a.py"}}
            given = {"type": "tool_result", "tool_use_id": call_id, "content": result}
            turns += [{"role": "assistant", "content": [made]}, {"role": "user", "content": [given]}]
    return {"model": "m", "stream": not kilobytes, "input" if format == "responses" else "messages": turns}


def play(origin: str, server_format: str) -> None:
    """Time the task on stdin, and print the seconds as the pair of direct and proxied."""
    format, kilobytes, times = sys.stdin.read().split()
    sides = []
    for root, spoken in [
        (f"{origin}/{server_format}/v1", server_format),
        (os.environ["OPENAI_BASE_URL"], format),
    ]:
        url, content = urlsplit(root + FORMATS[spoken][0]), json.dumps(request_of(spoken, int(kilobytes)))
        sides.append((HTTPConnection(url.netloc), url.path, content.encode()))
    seconds: list[list[float]] = [[], []]
    for _ in range(int(times)):
        for (connection, path, content), own in zip(sides, seconds, strict=True):
            began = time.time()
            connection.request("POST", path, content, {"content-type": "application/json"})
            response = connection.getresponse()
            assert response.status == 200, response.read()
            if int(kilobytes):
                response.read()
                own.append(time.time() - began)
                continue
            for line in response:
                if b"delta" in line and (sent := re.search(rb"sent ([\d.]+);", line)):
                    own.append(time.time() - float(sent[1]))
    print(json.dumps(seconds))


def measure(origin: str, server_format: str, is_quick: bool) -> dict[tuple[str, int], list[list[float]]]:
    """Play an episode for each format and size, one after another. A size of 0 stands for a stream."""
    from whyloop.runners import Study, run
    from whyloop.traces import Store

    counts = REQUESTS | {0: STREAMS} if server_format == "chat" else REQUESTS
    inputs = [
        f"{format} {size} {3 if is_quick else times}" for format in FORMATS for size, times in counts.items()
    ]
    with tempfile.TemporaryDirectory() as folder:
        tasks, store = Path(folder, "tasks.csv"), Store(Path(folder, "store"))
        tasks.write_text("input,gold\n" + "".join(f"{each},-\n" for each in inputs))
        agent = "cmd:" + shlex.join(
            [sys.executable, str(Path(__file__).resolve()), "play", origin, server_format]
        )
        model = f"{FORMATS[server_format][1]}:m@{origin}/{server_format}/v1"
        limits = {"concurrency": 1, "max_requests": max(counts.values())}
        run(Study(env="qa", data=tasks, agent=agent, models=model, folder=folder, **limits), store)
        episodes = store.read()
    figures = {}
    for episode in episodes:
        format, size, times = episode.task.input.split()
        assert episode.n_steps == int(times), episode.error
        figures[format, int(size)] = json.loads(episode.answer)
    return figures


def main(is_quick: bool) -> None:
    with subprocess.Popen([sys.executable, __file__, "serve"], stdout=subprocess.PIPE) as server:
        try:
            origin = f"http://127.0.0.1:{int(server.stdout.readline())}"
            measured = {name: measure(origin, name, is_quick) for name in FORMATS}
        finally:
            server.terminate()
    missed = []
    for server_format, figures in measured.items():
        for (format, size), pair in sorted(figures.items()):
            direct, proxied = (1000 * median(each) for each in pair)
            name = f"{format} on {server_format}, {f'{size} kB' if size else 'a chunk'}"
            print(
                f"{name:33} direct {direct:6.2f} ms, proxied {proxied:6.2f} ms: {proxied - direct:+7.2f} ms"
            )
            if not size:
                in_time = sum(each < CHUNK_GAP_S for each in pair[1])
                print(f"    {in_time} of {len(pair[1])} chunks came before the next was sent.")
            target = TARGET_MS if format == server_format else TRANSLATED_TARGET_MS
            if size <= TARGET_KB and proxied - direct >= target:
                missed.append(name)
    if missed and not is_quick:
        sys.exit(f"The target is missed for: {'; '.join(missed)}.")


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["serve"]:
            serve()
        case ["play", origin, server_format]:
            play(origin, server_format)
        case arguments:
            main("--quick" in arguments)
