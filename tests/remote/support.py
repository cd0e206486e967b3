"""A real host, and a proxy before it that can spoil its answers. Both serve on loopback, from threads of their own."""

import asyncio
import json
import shutil
import threading
from concurrent.futures import Future
from contextlib import suppress
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pinfold
from pinfold.web.gateway.serving import serve
from tests.cli.harness import FORBID_SECRETS, write


class Host:
    """A swarm with a buyer, in which nothing tagged `secret` may be sent."""

    def __init__(self, folder, **serving):
        self.folder, self._serving = folder, serving
        with pinfold.Swarm.create(folder) as swarm:
            swarm.add_agent("buyer")
            swarm.activate(write(folder / "policy.cedar", FORBID_SECRETS))

    def __enter__(self):
        self.swarm, started = pinfold.Swarm.open(self.folder, max_requests_per_second=10_000), Future()
        self.buyer = self.swarm.agent("buyer")

        async def run():
            try:
                async with serve(self.swarm, **self._serving) as gateway:
                    stop, loop = asyncio.Event(), asyncio.get_running_loop()
                    started.set_result((gateway.url, lambda: loop.call_soon_threadsafe(stop.set)))
                    await stop.wait()
            except Exception as error:
                started.set_exception(error)

        self._thread = threading.Thread(target=asyncio.run, args=[run()], daemon=True)
        self._thread.start()
        self.url, self._stop = started.result()
        return self

    def __exit__(self, *_):
        if self._thread.is_alive():
            self._stop()
            self._thread.join()
            self.swarm.close()

    stop = __exit__

    def allow(self, agent, **options):
        return self.swarm.issue(agent, pinfold.Scope.for_action("envelope.send", recipients=["buyer"]), **options)

    def mail(self):
        return [message.payload for message in self.swarm.inbox("buyer")]

    def back_up(self, front):
        """Gives a function that puts the host back as it is now."""

        def copy(source, target):
            self.stop()
            shutil.rmtree(target, ignore_errors=True)
            shutil.copytree(source, target)
            front.behind = self.__enter__().url

        backup = self.folder.with_name("backup")
        copy(self.folder, backup)
        return lambda: copy(backup, self.folder)


class _Handler(BaseHTTPRequestHandler):
    disable_nagle_algorithm = True

    def do_GET(self):
        front, body = self.server, self.rfile.read(int(self.headers["content-length"] or 0))
        front.seen.append((self.path, str(self.headers).encode() + body))
        upstream = HTTPConnection(front.behind.removeprefix("http://"))
        upstream.request(self.command, self.path, body, dict(self.headers))
        response = upstream.getresponse()
        answer = response.status, json.loads(response.read())
        upstream.close()
        if spoil := front.spoil.get(self.path.partition("?")[0]):
            answer = spoil(answer[1])
        if answer is None:
            return
        status, body, *headers = answer if isinstance(answer, tuple) else (200, answer)
        with suppress(ConnectionError):
            self.send_response(status)
            for header in headers:
                self.send_header(*header)
            self.end_headers()
            self.wfile.writelines([json.dumps(body).encode()] if isinstance(body, dict) else body)

    do_POST = do_GET

    def log_message(self, *_):
        pass


class Front(ThreadingHTTPServer):
    """`spoil[route]` takes the host's JSON. It gives JSON, (status, JSON or chunks, *headers), or None to hang up."""

    def __init__(self, behind):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url, self.behind, self.spoil, self.seen = f"http://127.0.0.1:{self.server_port}", behind, {}, []
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def lose_once(self, route):
        self.spoil[route] = lambda _: self.spoil.clear()


def hang_up(_):
    return None
