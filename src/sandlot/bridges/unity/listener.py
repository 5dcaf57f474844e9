"""The gRPC server for one player. Unity makes every call, and the reply to each holds the next actions."""

import errno
import socket
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Executor, Future
from contextlib import suppress
from queue import SimpleQueue
from typing import Any

import grpc
import psutil
from google.protobuf.message import DecodeError

from sandlot.bridges.unity.errors import PortError
from sandlot.bridges.unity.messages import CLOSE, METHOD, Message, Request

MOST_BYTES = 2**26  # in a message; Unity's own trainer takes 2**22

_GOODBYE = Message(header={"status": CLOSE}).SerializeToString()
_THREADS = 3  # one holds the player's call, and the others turn strangers away
_OPTIONS = {
    "grpc.so_reuseport": 0,  # or else a second trainer would share the port, and get some of the calls
    "grpc.max_receive_message_length": MOST_BYTES,
    "grpc.keepalive_time_ms": 2**31 - 1,  # a game at a breakpoint answers no pings
}


class Listener:
    """Serves the first client that greets it. `deliver` gets each of its requests, on another thread.

    It gets None for a call that brought no message, since that was too large or the client died.
    """

    def __init__(self, host: str, port: int, deliver: Callable[["Listener", bytes | None], None]) -> None:
        self._deliver = deliver
        self._replies: SimpleQueue[bytes] = SimpleQueue()
        self._peer: str | None = None
        self._turn = threading.Lock()
        self._closed = False
        # Unity dials "localhost", which may mean either.
        hosts = ["127.0.0.1", "::1"] if host in ("127.0.0.1", "localhost") else [host.strip("[]")]
        hosts = [each for each in hosts if _can_bind(each, port, needed=each == hosts[0])]
        service, method = METHOD[1:].split("/")
        # On the wire it is a unary method. Taken as a stream, a call is seen before its message is read.
        handler = grpc.stream_unary_rpc_method_handler(self._exchange)
        self._threads = _Daemons()
        self._server = grpc.server(
            self._threads,
            [grpc.method_handlers_generic_handler(service, {method: handler})],
            options=list(_OPTIONS.items()),
        )
        try:
            for each in hosts:
                port = self._server.add_insecure_port(f"[{each}]:{port}" if ":" in each else f"{each}:{port}")
        except RuntimeError:  # somebody took it just now
            self._server.start()  # only one that has started lets go of its other address
            self.close()
            raise _in_use(port) from None
        self.port: int = port
        self._server.start()

    def reply(self, data: bytes) -> None:
        self._replies.put(data)

    def is_connected(self) -> bool:
        """Whether the client's connection stands. Between calls, gRPC does not tell."""
        theirs = int((self._peer or ":0").rpartition(":")[2])
        return any(
            each.status == psutil.CONN_ESTABLISHED
            and (each.laddr.port, each.raddr.port) == (self.port, theirs)
            for each in psutil.Process().net_connections("tcp")
        )

    def dismiss(self) -> None:
        """Tell the player to quit, in reply to its open call or else its next."""
        self._closed = True
        self.reply(_GOODBYE)

    def close(self) -> None:
        """The port is free when this returns."""
        self.dismiss()
        self._server.stop(grace=0.2).wait()
        self._threads.shutdown()

    def _exchange(self, requests: Iterator[bytes], context: Any) -> bytes:
        peer = context.peer()
        if self._peer not in (None, peer):
            context.abort(grpc.StatusCode.FAILED_PRECONDITION, "This trainer already has a player.")
        with self._turn:
            request = None
            with suppress(grpc.RpcError):
                request = next(requests, None)
            if self._closed or self._peer not in (None, peer) or (self._peer is None and _is_stray(request)):
                return _GOODBYE
            self._peer = peer
            self._deliver(self, request)
            return self._replies.get()


class _Daemons(Executor):
    """Python waits for a ThreadPoolExecutor at exit, so a call left unanswered would hang it."""

    def __init__(self) -> None:
        self._jobs: SimpleQueue[Any] = SimpleQueue()
        for _ in range(_THREADS):
            threading.Thread(target=self._work, name="sandlot-unity", daemon=True).start()

    def submit(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
        future: Future[Any] = Future()
        self._jobs.put((future, function, args, kwargs))
        return future

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        for _ in range(_THREADS):
            self._jobs.put(None)

    def _work(self) -> None:
        for future, function, args, kwargs in iter(self._jobs.get, None):
            future.set_result(function(*args, **kwargs))


def _is_stray(request: bytes | None) -> bool:
    """Whether it is from the middle of a conversation, as when an earlier run's player wakes up."""
    try:
        return request is None or not Request.FromString(request).output.greeting.protocol_version
    except DecodeError:
        return False


def _can_bind(host: str, port: int, needed: bool) -> bool:
    """Try with a plain socket, since gRPC does not say why it failed."""
    try:
        socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET).close()
    except OSError as error:
        if error.errno == errno.EADDRINUSE:
            raise _in_use(port) from None
        if needed:
            raise PortError(f"Cannot listen for Unity on {host!r}, port {port}: {error.strerror}.") from None
        return False
    return True


def _in_use(port: int) -> PortError:
    return PortError(
        f"Port {port} is in use, perhaps by another run. Stop that, or give builds another port with "
        "unity.port (0 picks free ones) or --base-port."
    )
