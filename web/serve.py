"""Serve web/dist on loopback, with the two headers that let the model use several threads."""

from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path


class Isolated(SimpleHTTPRequestHandler):
    def end_headers(self) -> None:
        self.send_header("Cross-Origin-Opener-Policy", "same-origin")
        self.send_header("Cross-Origin-Embedder-Policy", "require-corp")
        super().end_headers()


def server() -> ThreadingHTTPServer:
    return ThreadingHTTPServer(
        ("127.0.0.1", 0), partial(Isolated, directory=Path(__file__).with_name("dist"))
    )


if __name__ == "__main__":
    with server() as serving:
        print(f"Open http://127.0.0.1:{serving.server_port}/", flush=True)
        serving.serve_forever()
