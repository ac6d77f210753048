"""A WebSocket client that does no more than a benchmark needs, and can put off parsing."""

import base64
import os
import socket
import struct
from collections.abc import Iterator

from scratch import require

TEXT, BINARY = 1, 2


class WebSocket:
    def __init__(self, port: int, path: str, bearer: str) -> None:
        self.socket = socket.create_connection(("127.0.0.1", port), timeout=120)
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
        head = [f"GET {path} HTTP/1.1", f"Host: 127.0.0.1:{port}", f"Authorization: {bearer}",
                "Connection: Upgrade", "Upgrade: websocket", "Sec-WebSocket-Version: 13",
                f"Sec-WebSocket-Key: {base64.b64encode(os.urandom(16)).decode()}", "", ""]
        self.socket.sendall("\r\n".join(head).encode())
        answer, _, rest = self.socket.recv(4096).partition(b"\r\n\r\n")
        require(b" 101 " in answer, f"the WebSocket was refused: {rest[:200]!r}")
        self.reads, self.begun = [rest], b""

    def write(self, body: bytes, kind: int = TEXT) -> None:
        size = bytes([0x80 | len(body)]) if len(body) < 126 else struct.pack("!BH", 0xFE, len(body))
        self.socket.sendall(bytes([0x80 | kind]) + size + bytes(4) + body)

    def read(self) -> None:
        self.reads.append(self.socket.recv(1 << 20))
        require(self.reads[-1], "the WebSocket was closed")

    def arrived(self) -> Iterator[bytes]:
        """Takes out the whole messages among what has been read."""
        data, at, messages = b"".join(self.reads), 0, []
        while at + 2 <= len(data):
            width = {126: 2, 127: 8}.get(data[at + 1], 0)
            start = at + 2 + width
            end = start + (int.from_bytes(data[at + 2:start]) if width else data[at + 1])
            if end > len(data):
                break
            self.begun += data[start:end]
            if data[at] & 0x80:
                messages.append(self.begun)
                self.begun = b""
            at = end
        self.reads = [data[at:]]
        return iter(messages)

    def until(self, text: bytes) -> list[bytes]:
        """Reads until a message holds `text`, and gives all that came."""
        messages = list(self.arrived())
        seen = 0
        while not any(text in message for message in messages[seen:]):
            seen = len(messages)
            self.read()
            messages += self.arrived()
        return messages
