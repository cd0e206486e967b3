"""A TCP proxy on loopback that can fall silent, as a frozen client or a lost server does. It closes nothing then."""

import socket
import threading
from contextlib import suppress
from urllib.parse import urlsplit

from pinfold.worker.ports import LOOPBACK


class Proxy:
    def __init__(self, url):
        self._target = urlsplit(url).port
        self._listener = socket.create_server((LOOPBACK, 0), backlog=200)
        self.port = self._listener.getsockname()[1]
        self.url = url.replace(f":{self._target}/", f":{self.port}/")
        self.has_fallen_silent = threading.Event()
        self._speaking = threading.Event()
        self._speaking.set()
        self._last_words = None
        self._sockets = [self._listener]
        self._silenced = set()
        _start(self._accept)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for each in self._sockets:
            with suppress(OSError):
                each.shutdown(socket.SHUT_RDWR)
            each.close()
        self.resume()

    def fall_silent(self, new_connections=True):
        self._silenced = None if new_connections else set(self._sockets)
        self._speaking.clear()
        self.has_fallen_silent.set()

    def fall_silent_after(self, words):
        """In either direction, and so perhaps in the middle of a message."""
        self._last_words = words

    def resume(self):
        """Delivers all that it has held back."""
        self._speaking.set()

    def _accept(self):
        with suppress(OSError):
            while True:
                client, _ = self._listener.accept()
                server = socket.create_connection((LOOPBACK, self._target))
                self._sockets += [client, server]
                for source, sink in ((client, server), (server, client)):
                    sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    _start(self._carry, source, sink)

    def _carry(self, source, sink):
        with suppress(OSError):
            while True:
                data = source.recv(65536)
                if (words := self._last_words) and words in data:
                    before, _, rest = data.partition(words)
                    self._last_words = None
                    self.fall_silent()
                    sink.sendall(before + words)
                    self._speaking.wait()
                    sink.sendall(rest)
                    continue
                if self._silenced is None or source in self._silenced:
                    self._speaking.wait()
                if not data:
                    break
                sink.sendall(data)
        with suppress(OSError):
            sink.shutdown(socket.SHUT_WR)


def _start(work, *arguments):
    threading.Thread(target=work, args=arguments, daemon=True).start()
