"""HTTP to the server: streamed replies, how long to wait for them, and retries.

Every wait has its own timeout, so the driver need not watch these requests for a stall.
"""

import asyncio
import json
import time
from collections import Counter
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing
from email.utils import parsedate_to_datetime
from typing import Any

import httpx
from tenacity import AsyncRetrying, RetryCallState, retry_if_exception_type
from tenacity.wait import wait_random_exponential

from ....jobs.errors import ManyvoteError
from ....jobs.masking import secrets_in, without_secrets
from ..protocol import Request
from .arguments import ServerArgs
from .errors import BusyError, ServerError, SilenceError, TransientError, read_error
from .reply import Reply

FIRST_TOKEN_TIMEOUTS = 6
"""A request may queue, or reason unseen. By default this makes the 600 s of OpenAI's own client."""
KEEP_ALIVE_TIMEOUTS = 30
"""A proxy may keep a stream alive with nothing behind it."""
LONGEST_RETRY_AFTER = 3600
_NO_TOKEN = "the server may be queueing requests (engine.args.concurrency), or reasoning unseen"


class Client:
    def __init__(self, args: ServerArgs) -> None:
        self.url: str = without_secrets(args.base_url)
        tokens = (word for value in args.headers.values() for word in value.split()[1:])
        self.secrets = [args.api_key, *args.headers.values(), *tokens, *secrets_in(args.base_url)]
        login = {"Authorization": f"Bearer {args.api_key}"} if args.api_key else {}
        base, _, query = args.base_url.partition("?")  # Azure's has an api-version
        self._http = httpx.AsyncClient(
            base_url=base.rstrip("/").removesuffix("/chat/completions"),
            params=query,
            headers=login | args.headers,
            timeout=httpx.Timeout(args.timeout, connect=min(10, args.timeout), read=None),
            limits=httpx.Limits(max_connections=None, max_keepalive_connections=args.concurrency),
        )
        self._timeout, self._patience = args.timeout, FIRST_TOKEN_TIMEOUTS * args.timeout
        self._not_before, self._why_held = 0.0, ""
        self._last_token = 0.0
        """When any request last got a token."""

    async def models(self) -> list[dict[str, Any]]:
        """Return the models that the server lists. Not every server lists any."""
        for wait in (1, 2, 0):
            try:
                async with asyncio.timeout(self._timeout):
                    response = await self._http.get("models")
                if response.status_code < 500:
                    return [dict(card) for card in response.json()["data"]]
            except (ValueError, KeyError, TypeError):
                break
            except (httpx.RequestError, TimeoutError):
                pass
            await asyncio.sleep(min(wait, self._timeout))
        return []

    async def complete(
        self, request: Request, path: str, body: dict[str, Any], retries: int
    ) -> Reply:
        began, failures = time.monotonic(), Counter[bool]()

        async def once() -> Reply:
            # Retry-After speaks for the server, so it holds back every request.
            while (wait := self._not_before - time.monotonic()) > 0:
                request.waits_because = self._why_held
                await asyncio.sleep(wait)
            request.waits_because = _NO_TOKEN
            try:
                return await self._watched(path, body, Reply(request))
            except httpx.RequestError as error:
                raise TransientError(f"{type(error).__name__}: {error}".rstrip(": ")) from error

        def gives_up(state: RetryCallState) -> bool:
            error = state.outcome and state.outcome.exception()
            assert isinstance(error, TransientError)
            request.waits_because = f"a request is tried again ({error.masked(self.secrets)})"
            busy = isinstance(error, BusyError)
            failures[busy] += 1
            # Under a rate limit that lets others through, this one's turn will come.
            hopeful = busy and time.monotonic() < max(began, self._last_token) + self._patience
            return failures[busy] > retries and not hopeful

        retrying = AsyncRetrying(
            retry=retry_if_exception_type(TransientError),
            wait=wait_random_exponential(multiplier=0.5, max=min(30, self._timeout)),
            stop=gives_up,
            reraise=True,
        )
        return await retrying(once)

    async def close(self) -> None:
        await self._http.aclose()

    async def _watched(self, path: str, body: dict[str, Any], reply: Reply) -> Reply:
        last_activity = reply.sent

        def on_activity() -> None:
            nonlocal last_activity
            latest = (reply.last_token or reply.sent) + KEEP_ALIVE_TIMEOUTS * self._timeout
            last_activity = min(time.monotonic(), latest)

        def seconds_left() -> float:
            if reply.last_token:
                return max(last_activity, reply.last_token) + self._timeout - time.monotonic()
            # While others get tokens, the queue is moving.
            return max(last_activity, self._last_token) + self._patience - time.monotonic()

        post = asyncio.create_task(self._post(path, body, reply, on_activity))
        try:
            while not post.done() and (left := seconds_left()) > 0:
                await asyncio.wait([post], timeout=min(left, self._timeout))
            if post.done():
                return post.result()
        finally:
            post.cancel()
            await asyncio.gather(post, return_exceptions=True)
        if reply.last_token:
            raise TransientError(f"its reply stalled for {self._timeout:g} s")
        raise SilenceError(f"no token in {time.monotonic() - reply.sent:.0f} s")

    async def _post(
        self, path: str, body: dict[str, Any], reply: Reply, on_activity: Callable[[], None]
    ) -> Reply:
        try:
            async with self._http.stream("POST", path, json=body) as response:
                if not response.is_success:
                    raise await self._refusal(response)
                async with aclosing(_payloads(response, on_activity)) as payloads:
                    async for payload in payloads:
                        _take(payload, reply)
                        self._last_token = max(self._last_token, reply.last_token)
                        if reply.is_ended_here:  # closing the stream ends the server's work too
                            break
        except ServerError as error:
            if not reply.ends_with(error, body):
                raise
        if reply.broke_off:
            raise TransientError(
                f"its reply broke off: {reply.finish_reason or 'no finish_reason'}"
            )
        return reply

    async def _refusal(self, response: httpx.Response) -> Exception:
        delay = _delay(response.headers)
        error = read_error(await response.aread(), response.status_code, bool(delay))
        if delay and isinstance(error, TransientError):
            asked = f"asks for a wait of {delay:,.0f} s ({error.masked(self.secrets)})"
            if delay > LONGEST_RETRY_AFTER:
                return ManyvoteError(f"The server at {self.url} {asked}. Run the job again then.")
            self._not_before = max(self._not_before, time.monotonic() + delay)
            self._why_held = f"the server {asked}"
        return error


def _take(payload: bytes, reply: Reply) -> None:
    try:
        chunk = json.loads(payload)
        if chunk.get("error"):
            raise read_error(payload)
        reply.take(chunk)
    except (ValueError, KeyError, TypeError, AttributeError):
        raise TransientError("its reply is not that of the OpenAI API") from None


async def _payloads(
    response: httpx.Response, on_activity: Callable[[], None]
) -> AsyncGenerator[bytes, None]:
    streams, rest = "json" not in response.headers.get("content-type", ""), bytearray()
    async for data in response.aiter_bytes():
        on_activity()
        rest += data
        if streams:
            *lines, rest = rest.split(b"\n")  # httpx's lines also end at U+2028, inside text
            for line in lines:
                if line.startswith(b"data:") and line[5:].strip() != b"[DONE]":
                    yield bytes(line[5:])
    if not streams:
        yield bytes(rest)


def _delay(headers: httpx.Headers) -> float:
    value = headers.get("retry-after", "")
    try:
        return max(0, float(value))
    except ValueError:
        try:
            return max(0, parsedate_to_datetime(value).timestamp() - time.time())
        except ValueError:
            return 0
