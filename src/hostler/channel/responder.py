"""The host's side of a stream's handshake."""

import msgspec

from hostler.channel.hello import Hello, Welcome
from hostler.channel.noise import Broken, HostHandshake, PrivateKey, PublicKey, prologue
from hostler.channel.stream import PATIENCE, SecureStream, Write
from hostler.model.errors import HostlerError, Misuse
from hostler.model.nesting import decode_json

BAD_HANDSHAKE = 4400  # the close code for a stream whose first frame `read` refused


class Responder:
    """`read` a stream's first frame, then `accept` or `refuse` the device."""

    _handshake: HostHandshake

    def __init__(self, own_key: PrivateKey, host: str, registration: str, stream: int) -> None:
        self._own_key = own_key
        self._prologue = prologue(host, registration, stream)

    def read(self, frame: bytes | memoryview) -> tuple[PublicKey, Hello]:
        """The device's key, and what it asks for. Raises `Broken`."""
        self._handshake = HostHandshake(self._own_key, self._prologue, bytes(frame))
        try:
            return self._handshake.device_key, decode_json(self._handshake.payload, Hello)
        except Misuse:
            raise Broken("the device's hello is malformed") from None

    def accept(self, welcome: Welcome, write: Write, *, patience: float = PATIENCE) -> SecureStream:
        """Writes the answer, and returns the stream to feed with later frames."""
        answer = {"accepted": True, **msgspec.structs.asdict(welcome)}
        frame, ciphers = self._handshake.write(msgspec.json.encode(answer))
        write(frame)
        return SecureStream(ciphers, write, patience=patience)

    def refuse(self, error: HostlerError) -> bytes:
        """The frame to send before closing the stream. The device's `dial` raises that error."""
        answer = {"accepted": False, "code": error.code, "message": str(error)[:600]}  # at most 6 bytes a character
        return self._handshake.write(msgspec.json.encode(answer))[0]
