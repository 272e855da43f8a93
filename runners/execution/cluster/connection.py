"""Start or join a Ray cluster, and work out how many workers it holds."""

import ipaddress
import logging
import math
import os
import re
import socket
from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any, Self
from unittest.mock import patch

import ray
from ray._private import ray_constants
from ray._private.node import Node

from ....traces.errors import UserError
from ...concurrency import in_thread
from ...models.base import Backend

_FORM = re.compile(
    r"(?P<cluster>local|auto|\[?(?P<host>[\w.:-]+?)\]?:(?P<port>\d{1,5}))(,workers=(?P<workers>[1-9]\d*))?"
)
_KNOCK_S = 5
_QUIETLY: dict[str, Any] = {"logging_level": logging.ERROR, "log_to_driver": False}


@dataclass(frozen=True)
class RayAddress:
    cluster: str
    endpoint: tuple[str, int] | None
    workers: int | None

    @classmethod
    def parse(cls, text: str) -> Self:
        if "://" in text:
            raise UserError(
                f"--ray cannot use {text}, since Ray Client and the dashboard stream no results. "
                "Run this on a node of the cluster, or through `ray job submit`, with --ray auto."
            )
        match = _FORM.fullmatch("".join(text.lower().split()))
        if not match or int(match["port"] or 0) >= 2**16:
            raise UserError(
                f"--ray cannot be {text!r}. Write local, auto or HOST:PORT, "
                "and to choose the number of workers, add it as in local,workers=4."
            )
        endpoint = (match["host"], int(match["port"])) if match["host"] else None
        return cls(match["cluster"], endpoint, int(match["workers"]) if match["workers"] else None)

    @property
    def is_local(self) -> bool:
        return self.cluster == "local"


@contextmanager
def on_loopback() -> Iterator[None]:
    """Ray's nodes, while they start in this block, neither listen nor call beyond this machine.

    Ray has no options for that. On Linux it finds its address by a route to a public DNS server, and
    listens there. With the dashboard and usage statistics off, it still starts the dashboard's process,
    which asks three clouds' metadata services where it is.
    """
    off = dict.fromkeys(["RAY_USAGE_STATS_ENABLED", ray_constants.ENABLE_RAY_CLUSTERS_ENV_VAR], "0")
    with (
        patch.dict(os.environ, off),
        patch.object(ray_constants, "ENABLE_RAY_CLUSTER", False),
        patch.object(Node, "start_api_server"),
    ):
        yield


async def connect(address: RayAddress, held: ExitStack) -> None:
    """Stay connected until `held` is closed. A connection that the program made is used, and left open."""
    if ray.is_initialized():
        if address.cluster not in ("auto", ray.get_runtime_context().gcs_address):
            raise UserError('This program is already connected to Ray. Give ray="auto" to use that cluster.')
    elif address.is_local:
        held.callback(ray.shutdown)
        # Not in a thread of its own: Ray's processes end with the thread that started them.
        with on_loopback():  # Counting TPUs would ask a cloud about them.
            ray.init("local", include_dashboard=False, resources={"TPU": 0}, **_QUIETLY)
    else:
        await in_thread(lambda: _join(address))
        held.callback(ray.shutdown)


def _join(address: RayAddress) -> None:
    try:
        with ExitStack() as settings:
            if address.endpoint:  # Ray would keep trying for minutes.
                with socket.create_connection(address.endpoint, _KNOCK_S) as knock:
                    if ipaddress.ip_address(knock.getpeername()[0]).is_loopback:
                        settings.enter_context(on_loopback())
            ray.init(address.cluster, **_QUIETLY)
    except (OSError, RuntimeError) as error:
        raise UserError(
            f"Cannot join a Ray cluster at {address.cluster}: {str(error).rstrip('.')}. Run this on one of "
            "its nodes, with the address that `ray start --head` printed, or use --ray local."
        ) from error


def worker_sizes(backends: Collection[Backend], wanted: int | None) -> tuple[int, dict[str, float]]:
    """Return how many workers to start, and what each asks for: a GPU, or a CPU for each of its threads."""
    on_gpu = any(backend.environment.get("device", "cpu") != "cpu" for backend in backends)
    kind = "GPU" if on_gpu else "CPU"
    sizes = [int(node["Resources"].get(kind, 0)) for node in ray.nodes() if node["Alive"]]
    nodes = [size for size in sizes if size]
    threads = 1 if on_gpu else max(int(backend.environment.get("threads", 1)) for backend in backends)
    if nodes:
        share = min(threads, max(nodes))
        count = wanted or sum(size // share for size in nodes)
        while share > 1 and sum(size // share for size in nodes) < count:
            share -= 1
        # Ray counts in ten-thousandths, and a worker's fraction has to come from one device.
        share = math.floor(1e4 * share / math.ceil(count / sum(nodes))) / 1e4
    elif wanted:
        count, share = wanted, threads
    else:
        raise UserError(
            f"The model runs on a {kind}, and this Ray cluster has none. Add a node that has one or, for a "
            "cluster that grows on demand, say how many workers to wait for, as in --ray auto,workers=4."
        )
    return count, {"num_cpus": 0, f"num_{kind.lower()}s": share}
