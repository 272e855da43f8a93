"""Serve the viewer to this machine's own browser, and to no one else."""

import logging
import re
import socket

from flask import Flask, Response, abort, request
from werkzeug.exceptions import HTTPException
from werkzeug.serving import BaseWSGIServer, make_server

from ...traces import Store, UserError
from . import episodes, labelling, routes
from .site import Site, Snapshots, render

_LOOPBACK = "127.0.0.1"
# Any port, so that an SSH tunnel works.
_LOCAL_HOST = re.compile(r"(localhost|127\.0\.0\.1|\[::1\])(:\d+)?", re.IGNORECASE)
_HEADERS = {
    # The charts carry style attributes. No script runs but our own file.
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self' 'unsafe-inline'; connect-src 'self'; "
        "img-src data:; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


def create_app(store: Store, *, study: str | None = None, where: str | None = None) -> Flask:
    snapshots = Snapshots(store, where)
    snapshots.ask(lambda connection: None, study)  # A mistake in the flags belongs in the terminal.
    app = Flask(__name__)
    app.extensions["site"] = Site(snapshots, study)
    app.before_request(_refuse_strangers)
    app.after_request(_add_headers)
    for module in (routes, episodes, labelling):
        app.register_blueprint(module.pages)
    app.register_error_handler(UserError, lambda error: (render("error", message=str(error)), 400))
    app.register_error_handler(404, _not_found)
    return app


def open_server(
    store: Store, *, port: int, study: str | None = None, where: str | None = None
) -> BaseWSGIServer:
    app = create_app(store, study=study, where=where)
    logging.getLogger("werkzeug").setLevel(logging.WARNING)  # It would print a line for each request.
    try:
        listener = socket.create_server((_LOOPBACK, port))
    except OSError as error:
        raise UserError(
            f"Cannot listen on port {port}: {error.strerror}. Choose another, or --port 0."
        ) from error
    with listener:
        return make_server(_LOOPBACK, port, app, threaded=True, fd=listener.fileno())


def _refuse_strangers() -> None:
    """Another site can point its own name at this machine, or have the browser send requests here."""
    headers = request.headers
    host = headers.get("Host", "")
    if not _LOCAL_HOST.fullmatch(host):
        abort(Response("The viewer answers only as localhost or 127.0.0.1.\n", 403, mimetype="text/plain"))
    is_own = headers.get("Sec-Fetch-Site", "none") in ("none", "same-origin")
    is_followed_link = headers.get("Sec-Fetch-Dest") == "document" and request.method == "GET"
    if headers.get("Origin", f"http://{host}") != f"http://{host}" or not (is_own or is_followed_link):
        abort(Response("The viewer answers only its own pages.\n", 403, mimetype="text/plain"))


def _add_headers(response: Response) -> Response:
    response.headers.update(_HEADERS)
    return response


def _not_found(error: HTTPException) -> tuple[str, int]:
    return render("error", message="There is no such page. Start from the overview."), 404
