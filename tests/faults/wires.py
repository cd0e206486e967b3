"""A TCP proxy on loopback whose connections can be cut."""

import asyncio
from contextlib import asynccontextmanager, suppress

from pinfold.worker.ports import LOOPBACK


class Wire:
    def __init__(self, target_port):
        self.port = None
        self._target_port = target_port
        self._transports = set()
        self._cut_after = None

    @asynccontextmanager
    async def serving(self):
        server = await asyncio.start_server(self._connect, LOOPBACK, 0)
        self.port = server.sockets[0].getsockname()[1]
        try:
            yield self
        finally:
            server.close()
            self.cut()

    def cut(self):
        for transport in list(self._transports):
            transport.abort()

    async def cut_after(self, words):
        """Lets the next request with these words through, and cuts every connection in place of its answer."""
        self._cut_after = words, (done := asyncio.Event())
        with suppress(TimeoutError):
            await asyncio.wait_for(done.wait(), 5)
        self._cut_after = None
        self.cut()

    async def _connect(self, from_client, to_client):
        doomed = []

        async def forward():
            while data := await from_client.read(65536):
                if self._cut_after and self._cut_after[0] in data:
                    doomed.append(self._cut_after[1])
                to_server.write(data)
                await to_server.drain()

        async def back():
            while (data := await from_server.read(65536)) and not doomed:
                to_client.write(data)
                await to_client.drain()

        ends = {to_client.transport}
        try:
            from_server, to_server = await asyncio.open_connection(LOOPBACK, self._target_port)
            ends.add(to_server.transport)
            self._transports |= ends
            both = [asyncio.create_task(forward()), asyncio.create_task(back())]
            try:
                await asyncio.wait(both, return_when=asyncio.FIRST_COMPLETED)
            finally:
                for each in both:
                    each.cancel()
                await asyncio.gather(*both, return_exceptions=True)
        except (OSError, asyncio.CancelledError):
            pass
        finally:
            self._transports -= ends
            for end in ends:
                end.close()
            for done in doomed:
                done.set()
