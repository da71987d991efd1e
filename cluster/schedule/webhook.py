"""Telling someone that a gate tripped. A webhook's URL is a credential: it is never shown."""

import logging
import os
import re
from typing import Any

import httpx
import tenacity

from ...jobs.errors import InputError
from ...jobs.results.comparison.regression import describe

_DISCORD = (".discord.com", ".discordapp.com")
_TEAMS = (
    ".logic.azure.com", ".api.powerplatform.com", ".powerautomate.com", ".flow.microsoft.com",
)  # fmt: skip


def webhook_variable(webhook: str) -> str | None:
    found = re.fullmatch(r"\$(\w+)|\$\{(\w+)\}", webhook)
    return found and (found[1] or found[2])


def webhook_url(webhook: str) -> str:
    variable = webhook_variable(webhook)
    url = os.environ.get(variable, "") if variable else webhook
    if not url:
        raise InputError(f"gate.webhook is ${variable}, which is not set. Export it.")
    if not re.match(r"https?://[^/\s]", url):
        raise InputError("gate.webhook is not an http(s) URL. Give one, or $NAME of a variable.")
    return url


def webhook_body(url: str, outcome: dict[str, Any]) -> dict[str, Any]:
    """Return the outcome, with a sentence under the key that the URL's service shows."""
    host, text = f".{httpx.URL(url).host}", describe(outcome)
    if host == ".chat.googleapis.com":  # it refuses any field that it does not know
        return {"text": text}
    body = {"text": text, **outcome}
    if host.endswith(_DISCORD):
        body["content"] = text
    elif host.endswith(_TEAMS):  # its workflows accept any body, and then fail unless it has a card
        block = {"type": "TextBlock", "text": text, "wrap": True}
        card = {"type": "AdaptiveCard", "version": "1.2", "body": [block]}
        attachment = {"contentType": "application/vnd.microsoft.card.adaptive", "content": card}
        body |= {"type": "message", "attachments": [attachment]}
    return body


def call_webhook(webhook: str, outcome: dict[str, Any]) -> str | None:
    """Post the outcome, and return what went wrong, if anything."""
    logging.getLogger("httpx").setLevel(logging.WARNING)  # it logs each request's URL
    url = webhook_url(webhook)
    retrying = tenacity.Retrying(
        retry=tenacity.retry_if_exception(_may_pass),
        wait=tenacity.wait_exponential(0.5),
        stop=tenacity.stop_after_attempt(4),
        reraise=True,
    )
    try:
        body = webhook_body(url, outcome)
        retrying(lambda: httpx.post(url, json=body, timeout=15).raise_for_status())
    except httpx.HTTPStatusError as error:
        return f"status {error.response.status_code}"
    except (httpx.HTTPError, httpx.InvalidURL) as error:
        return type(error).__name__
    return None


def _may_pass(error: BaseException) -> bool:
    if isinstance(error, httpx.HTTPStatusError):
        return error.response.is_server_error or error.response.status_code == 429
    return isinstance(error, httpx.TransportError)
