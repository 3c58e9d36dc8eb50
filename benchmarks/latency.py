"""A proxy that makes a local server seem far away, in a process of its own.

Each piece of a request is delayed from its own arrival, as on a real network. So a client that
sends several statements without waiting for their replies pays for the distance once.
"""

import socket
import socketserver
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from queue import SimpleQueue
from threading import Thread
from urllib.parse import urlsplit

from tests.support.proxy import through

ROUND_TRIP_SECONDS = 0.002


@contextmanager
def far_away(url):
    """Another URL for the same database."""
    command = [sys.executable, "-m", __name__, str(urlsplit(url).port)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as proxy:
        try:
            yield through(url, int(proxy.stdout.readline()))
        finally:
            proxy.kill()


class _Connection(socketserver.BaseRequestHandler):
    """On threads, because an event loop rounds its timers up to a millisecond."""

    def handle(self):
        with socket.create_connection(("127.0.0.1", int(sys.argv[1]))) as server:
            for end in (self.request, server):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            requests = SimpleQueue()
            Thread(target=self._receive_requests, args=[requests]).start()
            Thread(target=self._send_requests, args=[requests, server]).start()
            with suppress(OSError):
                while reply := server.recv(1 << 20):
                    self.request.sendall(reply)

    def _receive_requests(self, requests):
        with suppress(OSError):
            while data := self.request.recv(1 << 20):
                requests.put((time.monotonic() + ROUND_TRIP_SECONDS, data))
        requests.put(None)

    def _send_requests(self, requests, server):
        with suppress(OSError):
            for due, data in iter(requests.get, None):
                time.sleep(max(due - time.monotonic(), 0))
                server.sendall(data)
            server.shutdown(socket.SHUT_WR)


class _Proxy(socketserver.ThreadingTCPServer):
    request_queue_size = 128  # A pool opens all of its connections at once.


if __name__ == "__main__":
    with _Proxy(("127.0.0.1", 0), _Connection) as proxy:
        print(proxy.server_address[1], flush=True)
        proxy.serve_forever()
