"""A TCP proxy in front of the test's own server, which can delay, drop and swallow."""

import asyncio
import time
from contextlib import asynccontextmanager, suppress
from urllib.parse import urlsplit


def through(url, *ports):
    parts = urlsplit(url)
    hosts = ",".join(f"127.0.0.1:{port}" for port in ports)
    return url.replace(parts.netloc.rpartition("@")[2], hosts)


def refuse(client, code, message):
    fields = f"SFATAL\0C{code}\0M{message}\0\0".encode()
    client.write(b"E" + (len(fields) + 4).to_bytes(4) + fields)
    client.close()


class Link:
    def __init__(self, client, server):
        self.writers = client, server
        self.is_silent = False
        self.loses_reply = False

    def cut(self):
        for writer in self.writers:
            writer.transport.abort()


class Proxy:
    def __init__(self, url, delay=0):
        self.links = set()
        self.is_down = False
        self.requests = []
        """Everything that clients have sent, one entry per flight."""
        self.received = 0
        self.lose_reply_to = None
        """Bytes. The next request that holds them is served, and its reply never arrives."""
        self.connections = 0
        self.refusals = []
        """Each (SQLSTATE, message) answers one new connection, as a pooler's own error does."""
        self.bytes_per_second = None
        """How fast replies are passed on."""
        self._target = urlsplit(url)
        self._delay = delay

    def cut(self):
        for link in list(self.links):
            link.cut()

    def go_silent(self):
        """The open connections stay open, and carry nothing more."""
        for link in self.links:
            link.is_silent = True

    async def serve(self, from_client, to_client):
        if self.is_down:
            return to_client.transport.abort()
        if self.refusals:
            await from_client.read(1 << 20)
            return refuse(to_client, *self.refusals.pop())
        self.connections += 1
        from_server, to_server = await asyncio.open_connection(
            self._target.hostname, self._target.port
        )
        link = Link(to_client, to_server)
        self.links.add(link)
        with suppress(asyncio.CancelledError):
            await asyncio.gather(
                self._pump(link, from_client, to_server, is_request=True),
                self._pump(link, from_server, to_client, is_request=False),
            )
        self.links.discard(link)
        return None

    async def _pump(self, link, reader, writer, is_request):
        with suppress(OSError):
            while data := await reader.read(1 << 14 if self.bytes_per_second else 1 << 20):
                if self.bytes_per_second and not is_request:
                    await asyncio.sleep(len(data) / self.bytes_per_second)
                if link.is_silent:
                    continue
                if self._delay:
                    # The loop's own timers round up to a millisecond.
                    if is_request:
                        await asyncio.to_thread(time.sleep, self._delay)
                elif is_request:
                    self.requests.append(data)
                    if self.lose_reply_to is not None and self.lose_reply_to in data:
                        self.lose_reply_to, link.loses_reply = None, True
                elif link.loses_reply:
                    if b"Z\0\0\0\5I" in data and b"C\0\0\0" in data:  # It has committed.
                        break
                    if b"C\0\0\0" in data:
                        continue
                else:
                    self.received += len(data)
                writer.write(data)
                await writer.drain()
        link.cut()


@asynccontextmanager
async def proxy_to(url, delay=0):
    proxy = Proxy(url, delay)
    server = await asyncio.start_server(proxy.serve, "127.0.0.1", 0)
    proxy.port = server.sockets[0].getsockname()[1]
    proxy.url = through(url, proxy.port)
    try:
        yield proxy
    finally:
        server.close()
        proxy.cut()
        await asyncio.sleep(0)
