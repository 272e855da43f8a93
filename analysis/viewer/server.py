"""Serve the viewer to its owner's browser on this machine, and to no one else."""

import logging
import re
import secrets
import socket

from flask import Flask, Response, abort, after_this_request, request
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
    app.register_error_handler(413, _too_long)
    return app


class Access:
    """Every account on a machine can reach its loopback, so a request has to show a token."""

    def __init__(self) -> None:
        self.token = secrets.token_hex(16)
        self._single_use: list[str] = []

    def single_use_token(self) -> str:
        """Make a token to start a browser with, since other accounts can read a program's arguments."""
        self._single_use.append(secrets.token_hex(16))
        return self._single_use[-1]

    def check(self) -> None:
        given = request.args.get("token", "")
        if given in self._single_use:
            self._single_use.remove(given)
            given = self.token
        if self._is_token(given):
            after_this_request(self._set_cookie)
        elif not self._is_token(request.cookies.get(self._cookie, "")):
            refusal = "Open the whole address that `traces view` printed, with its token.\n"
            abort(Response(refusal, 403, mimetype="text/plain"))

    @property
    def _cookie(self) -> str:
        """Browsers send a cookie to every port of its host, so each viewer's is named for its port."""
        return f"whyloop-{request.host.rpartition(':')[2]}"

    def _is_token(self, text: str) -> bool:
        return secrets.compare_digest(text.encode(), self.token.encode())

    def _set_cookie(self, response: Response) -> Response:
        response.set_cookie(self._cookie, self.token, httponly=True, samesite="Lax")
        return response


def open_server(
    store: Store, access: Access, *, port: int, study: str | None = None, where: str | None = None
) -> BaseWSGIServer:
    app = create_app(store, study=study, where=where)
    app.before_request(access.check)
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


def _too_long(error: HTTPException) -> tuple[str, int]:
    return render("error", message="That text is too long for a form. Go back, and shorten it."), 413


def _not_found(error: HTTPException) -> tuple[str, int]:
    return render("error", message="There is no such page. Start from the overview."), 404
