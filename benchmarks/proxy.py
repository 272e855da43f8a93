"""What the proxy adds to a request, and how long it holds a chunk of a stream.

The agent, the proxy and an instant server are three processes. The agent sends each request twice, in turn
straight to the server and through the proxy, on connections that it keeps.
"""

import asyncio
import json
import os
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

REQUESTS, STREAMS, CHUNKS, CHUNK_GAP_S, TARGET_MS = 300, 10, 20, 0.02, 5
PATHS = ("/chat/completions", "/responses", "/messages")


def serve() -> None:
    from aiohttp import web

    from whyloop.schema.messages import Reply
    from whyloop.traces.wire.formats import wire_at

    reply = Reply("word " * 50, prompt_tokens=1, completion_tokens=1)

    async def answer(request: web.Request) -> web.StreamResponse:
        if not (await request.json()).get("stream"):
            _, headers, body = wire_at(request.path).write(reply, {"model": "m"})
            return web.Response(text=body, headers=headers)
        await (stream := web.StreamResponse(headers={"content-type": "text/event-stream"})).prepare(request)
        for number in range(1, CHUNKS + 1):
            choice = {"delta": {"content": "a"}, "finish_reason": "stop" if number == CHUNKS else None}
            await stream.write(f"data: {json.dumps({'choices': [choice], 'sent': time.time()})}\n\n".encode())
            await asyncio.sleep(CHUNK_GAP_S)
        await stream.write_eof(b"data: [DONE]\n\n")
        return stream

    (app := web.Application()).router.add_post("/{path:.*}", answer)
    listening = socket.create_server(("127.0.0.1", 0))
    print(listening.getsockname()[1], flush=True)
    web.run_app(app, sock=listening, print=None)


def play(server_url: str) -> None:
    """Print each figure in milliseconds, as the pair of direct and proxied."""
    urls = [urlsplit(each) for each in (server_url, os.environ["OPENAI_BASE_URL"])]
    sides = [(HTTPConnection(url.netloc), url.path) for url in urls]

    def timed(path: str, body: dict[str, Any], times: int) -> list[list[float]]:
        content, seconds = json.dumps(body).encode(), [[], []]
        for _ in range(times):
            for (connection, root), own in zip(sides, seconds, strict=True):
                began = time.time()
                connection.request("POST", root + path, content, {"content-type": "application/json"})
                response = connection.getresponse()
                assert response.status == 200
                if body.get("stream"):
                    own += [
                        time.time() - json.loads(line[5:])["sent"] for line in response if b"sent" in line
                    ]
                else:
                    response.read()
                    own.append(time.time() - began)
        return seconds

    figures = {}
    for path in PATHS:
        for kilobytes in (2, 100):
            history = [{"role": "user", "content": "word " * 200}] * kilobytes
            body = {"model": "m", "input" if path == "/responses" else "messages": history}
            figures[f"{path}, {kilobytes} kB"] = timed(path, body, REQUESTS)
    figures["a chunk of a stream"] = timed(PATHS[0], {"model": "m", "messages": [], "stream": True}, STREAMS)
    print(json.dumps(figures))


def main() -> None:
    from whyloop.runners import Study, run
    from whyloop.traces import Store

    serving = subprocess.Popen([sys.executable, __file__, "serve"], stdout=subprocess.PIPE)
    with serving as server, tempfile.TemporaryDirectory() as folder:
        try:
            url = f"http://127.0.0.1:{int(server.stdout.readline())}/v1"
            (tasks := Path(folder, "tasks.csv")).write_text("id,input,gold\n1,Go.,-")
            agent = "cmd:" + shlex.join([sys.executable, __file__, "play", url])
            run(
                Study(env="qa", data=tasks, agent=agent, models=f"openai:m@{url}"),
                store := Store(Path(folder, "s")),
            )
            [episode] = store.read()
        finally:
            server.terminate()
    assert episode.n_steps == 2 * len(PATHS) * REQUESTS + STREAMS, episode.error
    figures, added = json.loads(episode.answer), []
    for name, pair in figures.items():
        direct, proxied = (1000 * median(each) for each in pair)
        added.append(proxied - direct)
        print(
            f"{name:28} direct {direct:5.2f} ms, proxied {proxied:5.2f} ms: {added[-1]:+.2f} ms at the median"
        )
    delays = figures["a chunk of a stream"][1]
    print(
        f"{sum(each < CHUNK_GAP_S for each in delays)} of {len(delays)} chunks came before the next was sent."
    )
    if max(added) >= TARGET_MS:
        sys.exit(f"The target of {TARGET_MS} ms is missed.")


if __name__ == "__main__":
    {"serve": serve, "play": play, "main": main}[(sys.argv[1:] or ["main"])[0]](*sys.argv[2:])
