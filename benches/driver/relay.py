"""Makes a broker on loopback seem distant, by relaying its answers late."""

import socket
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from queue import SimpleQueue

LOOPBACK = "127.0.0.1"
CHUNK_BYTES = 1 << 20


def free_port() -> int:
    with socket.create_server((LOOPBACK, 0)) as probe:
        return int(probe.getsockname()[1])


def in_background(work: Callable[[], None]) -> None:
    def until_disconnected() -> None:
        with suppress(OSError):
            work()

    threading.Thread(target=until_disconnected, daemon=True).start()


def forward(origin: socket.socket, destination: socket.socket, delay: float) -> None:
    chunks: SimpleQueue[tuple[float, bytes]] = SimpleQueue()

    def read() -> None:
        try:
            while chunk := origin.recv(CHUNK_BYTES):
                chunks.put((time.monotonic() + delay, chunk))
        finally:
            chunks.put((0, b""))

    def write() -> None:
        for due, chunk in iter(chunks.get, (0, b"")):
            time.sleep(max(0, due - time.monotonic()))
            destination.sendall(chunk)
        destination.shutdown(socket.SHUT_WR)

    destination.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    in_background(read)
    in_background(write)


def start(port: int, delay: float) -> str:
    """Relays to `port` until the process ends, and returns the relay's address."""
    server = socket.create_server((LOOPBACK, 0))

    def accept() -> None:
        while True:
            client, _ = server.accept()
            broker = socket.create_connection((LOOPBACK, port))
            forward(client, broker, 0)
            forward(broker, client, delay)

    in_background(accept)
    return f"{LOOPBACK}:{server.getsockname()[1]}"
