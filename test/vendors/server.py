"""The HTTP server under every stand-in: loopback only, with enforced limits and faults on demand."""

import asyncio
import bisect
import json
import math
import ssl
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import parse_qsl, urlsplit


@dataclass
class Request:
    method: str
    path: str
    query: dict[str, str]
    headers: dict[str, str]
    body: bytes
    at: float = field(default_factory=time.monotonic)
    status: int = 0

    @property
    def json(self) -> Any:
        return json.loads(self.body)

    @property
    def is_write(self) -> bool:
        return self.method != "GET"


@dataclass
class Reply:
    status: int
    body: Any = None
    headers: dict[str, str] = field(default_factory=dict)

    def encode(self) -> bytes:
        body = self.body if isinstance(self.body, bytes) else json.dumps(self.body).encode()
        headers = {"Content-Type": "application/json", "Content-Length": str(len(body))} | self.headers
        lines = "".join(f"{name}: {value}\r\n" for name, value in headers.items())
        return f"HTTP/1.1 {self.status} -\r\n{lines}\r\n".encode() + body


@dataclass
class Fault:
    """What to do with one request instead of simply answering it."""

    delay: float = 0  # before it is applied
    until: threading.Event | None = None  # the same, for as long as the test likes
    reply: Reply | bytes | None = None  # sent instead; bytes go out as they are, and the connection closes
    apply: bool = False  # apply it although the reply is replaced


class Vendor:
    def __init__(
        self,
        windows: dict[float, int] | None = None,
        in_flight: int = 100,
        latency: float = 0,
        tls: ssl.SSLContext | None = None,
    ) -> None:
        self.windows, self.in_flight_limit, self.latency, self._tls = windows or {}, in_flight, latency, tls
        self.fault: Callable[[Request], Fault | None] = lambda _: None
        self.requests: list[Request] = []
        self.connections = 0
        self.most_in_flight = 0
        self.over_limit = 0
        self.port = 0
        self._in_flight = 0
        self._counted: list[float] = []
        self._writers: set[asyncio.StreamWriter] = set()
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        self.listen()

    def handle(self, request: Request) -> Reply:
        raise NotImplementedError

    @property
    def url(self) -> str:
        return f"{'https' if self._tls else 'http'}://127.0.0.1:{self.port}/"

    @property
    def writes(self) -> list[Request]:
        return [request for request in self.requests if request.is_write]

    @property
    def contact_calls(self) -> list[Request]:
        """Those for records, as against checks."""
        return self.requests

    def fail(self, times: int, fault: Fault, matching: Callable[[Request], bool] = lambda r: r.is_write) -> None:
        faults = iter([fault] * times)
        self.fault = lambda request: next(faults, None) if matching(request) else None

    def listen(self) -> None:
        starting = asyncio.start_server(self._serve, "127.0.0.1", self.port, ssl=self._tls, backlog=1024)
        self._server = asyncio.run_coroutine_threadsafe(starting, self._loop).result()
        self.port = self._server.sockets[0].getsockname()[1]

    def go_down(self) -> None:
        async def close() -> None:
            self._server.close()
            for writer in self._writers:
                writer.transport.abort()

        asyncio.run_coroutine_threadsafe(close(), self._loop).result()

    def close(self) -> None:
        async def cancel() -> None:
            others = asyncio.all_tasks() - {asyncio.current_task()}
            for task in others:
                task.cancel()
            await asyncio.gather(*others, return_exceptions=True)

        self.go_down()
        asyncio.run_coroutine_threadsafe(cancel(), self._loop).result()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    async def _serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self.connections += 1
        self._writers.add(writer)
        try:
            while True:
                first, *lines = (await reader.readuntil(b"\r\n\r\n")).decode("latin-1").strip().split("\r\n")
                method, target, _ = first.split(" ")
                headers = {name.lower(): value.strip() for name, _, value in (line.partition(":") for line in lines)}
                body = await reader.readexactly(int(headers.get("content-length", 0)))
                url = urlsplit(target)
                request = Request(method, url.path, dict(parse_qsl(url.query)), headers, body)
                self.requests.append(request)
                reply = await self._answer(request)
                if isinstance(reply, bytes):
                    writer.write(reply)
                    return
                request.status = reply.status
                writer.write(reply.encode())
        except (asyncio.IncompleteReadError, asyncio.CancelledError, ConnectionError, ssl.SSLError):
            pass
        finally:
            self._writers.discard(writer)
            writer.close()

    def _wait_needed(self, now: float) -> float:
        """Every call that is let in counts in every window, whatever its outcome."""
        waits = [1.0] if self._in_flight >= self.in_flight_limit else [0.0]
        for length, limit in self.windows.items():
            if len(self._counted) - bisect.bisect_right(self._counted, now - length) >= limit:
                waits.append(self._counted[-limit] + length - now)
        return max(waits)

    async def _answer(self, request: Request) -> Reply | bytes:
        if wait := self._wait_needed(request.at):
            self.over_limit += 1
            return Reply(429, {"detail": "Request was throttled."}, {"Retry-After": str(math.ceil(wait))})
        self._counted.append(request.at)
        self._in_flight += 1
        self.most_in_flight = max(self.most_in_flight, self._in_flight)
        try:
            fault = self.fault(request) or Fault()
            if delay := fault.delay + self.latency:
                await asyncio.sleep(delay)
            while fault.until and not fault.until.is_set():
                await asyncio.sleep(0.005)
            if fault.reply is None:
                return self.handle(request)
            if fault.apply:
                self.handle(request)
            return fault.reply
        finally:
            self._in_flight -= 1


class Sink(Vendor):
    """Accepts anything."""

    def handle(self, request: Request) -> Reply:
        return Reply(200, {})
