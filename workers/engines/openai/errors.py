"""What a server's error means: whether to ask again, and who is at fault."""

import json
import re
from collections.abc import Iterable
from typing import Any

from ....jobs.masking import without_secrets

_SHORTEST_SECRET = 12


class ServerError(Exception):
    """An error in the server's own words. Mask its text before it is shown."""

    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(f"{status}: {message}" if status else message)
        self.status = status

    def says(self, pattern: str) -> bool:
        return bool(re.search(pattern, str(self), re.I))

    def masked(self, secrets: Iterable[str]) -> str:
        """Return the text without its secrets.

        A short key, such as `x` or `none`, is also a word. So it is masked only in a refused login.
        """
        text = str(self)
        for secret in filter(None, secrets):
            if len(secret) >= _SHORTEST_SECRET:
                text = text.replace(secret, "***")
            elif self.status == 401:
                text = re.sub(rf"(?<![\w-]){re.escape(secret)}(?![\w-])", "***", text)
        return str(without_secrets(text))[:500]


class TransientError(ServerError):
    """The server is down, or broke off."""


class BusyError(TransientError):
    """A rate limit, which is no fault of any prompt."""


class SilenceError(ServerError):
    """No token came. The wait may have been billed as reasoning, so the request is not retried."""


class RefusalError(ServerError):
    """Asking again would get the same answer."""


class AccountError(RefusalError):
    """The key is not accepted, or its credit is spent."""


def read_error(
    content: bytes, status: int | None = None, asks_to_wait: bool = False
) -> ServerError:
    """Return the error that a reply means. Inside a stream, the status comes from `content`."""
    fault = _fault(content)
    message = " ".join(str(fault.get("message") or fault).split())
    kinds = fault.get("code"), fault.get("type")
    if not status:
        stated = (fault.get("http_status_code"), fault.get("code"))
        invalid = "invalid_request_error" in kinds or message.startswith("Input validation error")
        usual = 400 if invalid else 500
        status = next((code for code in stated if isinstance(code, int)), usual)
    if status == 401 or "insufficient_quota" in kinds or (status == 402 and not asks_to_wait):
        return AccountError(message, status)
    if status == 429 and "request too large" in message.lower():  # for a whole minute's allowance
        return RefusalError(message, status)
    if status == 429 or (asks_to_wait and status in (402, 503, 529)):
        return BusyError(message, status)
    is_transient = status in (408, 409, 425) or status >= 500
    return (TransientError if is_transient else RefusalError)(message, status)


def _fault(content: bytes) -> dict[str, Any]:
    try:
        body = json.loads(content)
        body = body[0] if isinstance(body, list) else body  # as Gemini wraps it
        fault = body.get("error") or body
    except (ValueError, AttributeError, IndexError):
        fault = content.decode(errors="replace") or "no reason given"
    return fault if isinstance(fault, dict) else {"message": fault}
