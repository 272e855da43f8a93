"""An OpenAI-compatible server on loopback, which streams what a test tells it to."""

import json
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


def refusal(status, message, **error):
    return status, {"error": {"message": message, **error}}


def chunks(*deltas, finish="stop", tokens=(10, 5), model="served"):
    """Usage comes last, in a chunk with no choices."""
    pieces = [{"content": each} if isinstance(each, str) else each for each in deltas]
    choices = [{"index": 0, "delta": piece} for piece in pieces] + [
        {"index": 0, "delta": {}, "finish_reason": finish}
    ]
    usage = {"prompt_tokens": tokens[0], "completion_tokens": tokens[1]}
    return [*({"model": model, "choices": [choice]} for choice in choices), {"choices": [], "usage": usage}]


def completion(content=None, *calls):
    made = [{"id": f"c{n}", "type": "function", "function": each} for n, each in enumerate(calls)]
    message = {"role": "assistant", "content": content, "tool_calls": made or None}
    usage = {"prompt_tokens": 1000, "completion_tokens": 0}
    return {
        "model": "m",
        "choices": [{"index": 0, "message": message, "finish_reason": "stop"}],
        "usage": usage,
    }


def native(name, arguments, index=0, id="c1"):
    return {"tool_calls": [{"index": index, "id": id, "function": {"name": name, "arguments": arguments}}]}


def _event(data):
    return f"event: {data.get('type')}\n" * ("type" in data) + f"data: {json.dumps(data)}\n\n"


class _Server(ThreadingHTTPServer):
    request_queue_size = 128  # With the default of 5, a busy machine resets connections that come at once.


@contextmanager
def serving(answer, pages=None, only=""):
    """`answer` turns a request's body into chunks, a whole response, or a refusal.

    A POST to a path that lacks `only` gets a 404, and is not among the requests.
    """

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            page = (pages or {}).get(self.path)
            self.send_response(200 if page else 404)
            self.end_headers()
            self.wfile.write(json.dumps(page).encode())

        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["content-length"])))
            if only not in self.path:
                return self.send_error(404)
            server.requests.append(body)
            server.paths.append(self.path)
            server.headers.append(self.headers)
            reply = answer(body)
            status, reply = reply if isinstance(reply, tuple) else (200, reply)
            streamed = not isinstance(reply, dict)
            self.send_response(status)
            self.send_header("content-type", "text/event-stream" if streamed else "application/json")
            self.send_header("retry-after-ms", "1")
            self.end_headers()
            with suppress(ConnectionError):  # The client may have given up.
                for text in map(_event, reply) if streamed else [json.dumps(reply)]:
                    self.wfile.write(text.encode())

        def log_message(self, *_):
            pass

    with _Server(("127.0.0.1", 0), Handler) as server:
        server.requests, server.paths, server.headers = [], [], []
        server.url = f"http://127.0.0.1:{server.server_port}/v1"
        server.chat = f"openai:m@{server.url}"
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


def in_turn(*replies):
    """These replies one after another, and the last one for ever."""
    left = list(replies)
    return lambda body: left.pop(0) if len(left) > 1 else left[0]
