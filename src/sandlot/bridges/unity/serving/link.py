"""A player's connection to its trainer. The trainer is the server, and the player makes every call."""

import contextlib
from collections.abc import Iterator
from typing import Any

import grpc
from google.protobuf.message import DecodeError

import sandlot
from sandlot.bridges.unity.errors import UnityError
from sandlot.bridges.unity.messages import CARRY_ON, CLOSE, METHOD, PROTOCOL_VERSION, Message

_OPTIONS = {
    "grpc.enable_http_proxy": 0,  # or else http_proxy would send even loopback calls to a proxy
    "grpc.enable_retries": 0,
    "grpc.use_local_subchannel_pool": 1,
    "grpc.initial_reconnect_backoff_ms": 100,
    "grpc.max_reconnect_backoff_ms": 200,
    "grpc.max_receive_message_length": 2**26,
}
_GONE = (grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.CANCELLED)
_FAREWELL_SECONDS = 1.0


class TrainerError(UnityError):
    """A trainer that cannot be reached, or that does not keep to the protocol."""


class Closed(Exception):
    """The trainer has ended the connection, which is how a player's work ends."""


class Link:
    def __init__(self, channel: Any, address: str) -> None:
        self.address = address
        self._call = channel.unary_unary(METHOD)

    def greet(self, wait: float, log_path: str) -> Any:
        """Wait for the trainer to be up, and return its `Welcome`."""
        request = Message(header={"status": CARRY_ON})
        greeting = request.output.greeting
        greeting.name, greeting.log_path = "AcademySingleton", log_path
        greeting.protocol_version = PROTOCOL_VERSION
        greeting.package_version = f"sandlot-{sandlot.__version__}"
        for capability in greeting.capabilities.DESCRIPTOR.fields:
            setattr(greeting.capabilities, capability.name, capability.name != "analytics")
        try:
            welcome = self.exchange(request.SerializeToString(), timeout=wait, wait_for_ready=True).welcome
        except Closed:
            raise TrainerError(f"The trainer at {self.address} hung up on the first call.") from None
        if welcome.protocol_version.partition(".")[0] != PROTOCOL_VERSION.partition(".")[0]:
            raise TrainerError(
                f"The trainer at {self.address} speaks protocol {welcome.protocol_version[:40]!r}, and this "
                f"player speaks {PROTOCOL_VERSION}. Their first numbers must be equal."
            )
        return welcome

    def exchange(self, request: bytes, **options: Any) -> Any:
        """Return the trainer's `Input`. It may take as long as it likes, since it learns meanwhile."""
        try:
            reply = Message.FromString(self._call(request, **options))
        except DecodeError:
            raise TrainerError(f"The reply from {self.address} is not a message of Unity's.") from None
        except grpc.RpcError as error:
            if error.code() in _GONE:
                raise Closed("The trainer has gone") from None
            raise TrainerError(self._explain(error, len(request), options.get("timeout"))) from None
        if reply.header.status != CARRY_ON:
            raise Closed("The trainer has finished")
        return reply.input

    def say_farewell(self) -> None:
        with contextlib.suppress(grpc.RpcError):  # the trainer need not answer
            self._call(Message(header={"status": CLOSE}).SerializeToString(), timeout=_FAREWELL_SECONDS)

    def _explain(self, error: Any, size: int, waited: float | None) -> str:
        if error.code() == grpc.StatusCode.DEADLINE_EXCEEDED and waited:
            return (
                f"No trainer answered at {self.address} in {waited:g} s. Start sandlot-learn or "
                "mlagents-learn with no --env, or name its port with --port. --wait sets the time."
            )
        if error.code() == grpc.StatusCode.RESOURCE_EXHAUSTED:
            return (
                f"A message was too large for the trainer or for this player, which sent {size:,} bytes "
                f"({error.details()}). mlagents-learn takes 4 MiB at most. Serve fewer copies."
            )
        if error.code() == grpc.StatusCode.UNIMPLEMENTED:
            return f"What listens at {self.address} is not a trainer for Unity. Name another --port."
        return f"The trainer at {self.address} failed: {error.details()}"


@contextlib.contextmanager
def dial(host: str, port: int) -> Iterator[Link]:
    address = f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
    with grpc.insecure_channel(f"dns:///{address}", list(_OPTIONS.items())) as channel:
        yield Link(channel, address)
