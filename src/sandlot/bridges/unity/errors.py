"""What can go wrong with Unity. This imports neither gRPC nor protobuf."""

import importlib

from sandlot.core.errors import SandlotError


class UnityError(SandlotError):
    """Unity cannot be reached, started or understood."""


class PortError(UnityError):
    """A port on which the trainer cannot listen."""


class ProtocolError(UnityError, ValueError):
    """A message that is corrupt, too large, or at odds with earlier ones."""


class PlayerGoneError(UnityError):
    """No player is left. It is `orderly` if the last one said goodbye, as the editor does when stopped."""

    def __init__(self, message: str, orderly: bool = False) -> None:
        super().__init__(message)
        self.orderly = orderly


def require_unity() -> None:
    """Call this before importing a module that speaks Unity's protocol."""
    try:
        importlib.import_module("google.protobuf")
        importlib.import_module("grpc")
    except ImportError as error:
        raise UnityError(
            f"Unity's protocol and recordings need the unity extra ({error}). In the Sandlot folder, run: "
            'pip install ".[unity]"'
        ) from None
