"""Ray's Jobs server, over its REST API. Every fault becomes one line that names cause and fix.

Ray's own client sets no timeouts, so it hangs for ever on a connection that drops silently.
"""

import hashlib
import json
import logging
import os
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import quote

import httpx
import tenacity

from ....jobs.errors import InputError, ManyvoteError
from ....jobs.masking import without_secrets
from ...ray.allocator.messages import ACTOR, LISTING_FILE, ORDER, REPORTS, Order, Report, mailbox
from ...ray.nodes import Node

log = logging.getLogger(__name__)

T = TypeVar("T")
START_SECONDS = 20
"""How long a new server may take to open its port. It may answer with errors six times as long."""
ENDED = ("SUCCEEDED", "FAILED", "STOPPED")
_EXAMPLE = "Give the address of Ray's dashboard, as in --address http://HOST:8265."


class UnreachableError(ManyvoteError):
    """The server did not answer. A later request may succeed."""


class NotReadyError(UnreachableError):
    """The server answered with an error of its own, as it does until it has started."""


class JobsServer:
    def __init__(self, address: str | None, may_be_starting: bool = False) -> None:
        url = _parse_address(address)
        self.address: str = without_secrets(str(url)).rstrip("/")
        self._client = httpx.Client(
            base_url=url, headers=_extra_headers(), timeout=httpx.Timeout(60, connect=10)
        )
        # A server without token auth refuses a token, so one is sent only when it is expected.
        if os.environ.get("RAY_AUTH_MODE", "").lower() == "token":
            self._offer_token()
        ask = partial(self._request, "GET", "api/version")
        try:
            answer = self.patiently(ask) if may_be_starting else ask()
            self.ray_version = str(answer.json()["ray_version"])
        except (ValueError, KeyError, TypeError):
            raise InputError(f"{self.address} is not a Ray Jobs server. {_EXAMPLE}") from None

    def patiently(self, request: Callable[[], T]) -> T:
        """Repeat a request for as long as the server may still be starting."""

        def has_waited_enough(state: tenacity.RetryCallState) -> bool:
            assert state.outcome
            has_answered = isinstance(state.outcome.exception(), NotReadyError)
            if has_answered and state.attempt_number == 1:
                log.info(f"Waiting for the Jobs server at {self.address} to be ready.")
            return (state.seconds_since_start or 0) > START_SECONDS * (6 if has_answered else 1)

        retrying = tenacity.Retrying(
            retry=tenacity.retry_if_exception_type(UnreachableError),
            stop=has_waited_enough,
            wait=tenacity.wait_fixed(1),
            reraise=True,
        )
        return retrying(request)

    def submissions(self) -> list[dict[str, Any]]:
        jobs = self._expect(self._request("GET", "api/jobs/")).json()
        return [job for job in jobs if job["submission_id"]]

    def details(self, submission_id: str) -> dict[str, Any]:
        return dict(self._job_request("GET", submission_id))

    def logs(self, submission_id: str) -> str:
        return str(self._job_request("GET", submission_id, "/logs")["logs"])

    def stop(self, submission_id: str) -> None:
        self._job_request("POST", submission_id, "/stop")

    def reports(self) -> list[Report]:
        """Return the drivers' latest reports, from the allocator's file among Ray's logs."""
        for actor in self._list("actors", name=ACTOR, state="ALIVE"):
            place = {"node_id": actor["node_id"], "filename": LISTING_FILE}
            if (answer := self._request("GET", "api/v0/logs/file", params=place)).is_success:
                return REPORTS.validate_json(answer.content)
        return []

    def nodes(self) -> list[Node]:
        totals = {n["node_id"]: n["resources_total"] for n in self._list("nodes", state="ALIVE")}
        return [Node(name, n.get("CPU", 0), n.get("GPU", 0), 0) for name, n in totals.items()]

    def send(self, job: str, order: Order) -> None:
        path = f"api/packages/gcs/{mailbox(job)}"
        self._expect(self._request("PUT", path, content=ORDER.dump_json(order)))

    def _list(self, kind: str, **filters: str) -> list[dict[str, Any]]:
        query = {"filter_keys": list(filters), "filter_values": list(filters.values())}
        query |= {"filter_predicates": ["="] * len(filters), "limit": ["10000"]}
        answer = self._expect(self._request("GET", f"api/v0/{kind}", params=query))
        return list(answer.json()["data"]["result"]["result"])

    def upload(self, archive: bytes) -> str:
        """Store a zipped working folder, and return its URI."""
        name = f"_ray_pkg_{hashlib.sha256(archive).hexdigest()[:32]}.zip"
        if self._request("GET", f"api/packages/gcs/{name}").status_code == 404:
            self._expect(self._request("PUT", f"api/packages/gcs/{name}", content=archive))
        return f"gcs://{name}"

    def start(self, request: dict[str, Any]) -> bool:
        """Start a job, and return False if its id is taken."""
        response = self._request("POST", "api/jobs/", json=request)
        if response.is_error and "already exists" in response.text:
            return False
        self._expect(response)
        return True

    def _job_request(self, method: str, submission_id: str, path: str = "") -> Any:
        response = self._request(method, f"api/jobs/{quote(submission_id, safe='')}{path}")
        if response.status_code == 404 or not submission_id.strip("."):
            raise InputError(
                f"{self.address} has no job {submission_id!r}. Give the id that `manyvote submit` "
                "printed; a cluster that restarted has forgotten it, so submit again to resume."
            )
        return self._expect(response).json()

    def _expect(self, response: httpx.Response) -> httpx.Response:
        if response.is_success:
            return response
        cause = (response.text.strip().splitlines() or [response.reason_phrase])[-1][:200]
        error = NotReadyError if response.is_server_error else ManyvoteError
        raise error(
            f"The Ray Jobs server at {self.address} answered {response.status_code}: {cause}"
        )

    def _request(self, method: str, path: str, **body: Any) -> httpx.Response:
        try:
            response = self._client.request(method, path, **body)
        except httpx.RequestError as error:
            raise UnreachableError(
                f"Cannot reach the Ray Jobs server at {self.address} "
                f"({str(error) or type(error).__name__}). Check the address, and that the cluster "
                "and any port-forward to it are up."
            ) from None
        has_token = "X-Ray-Authorization" in self._client.headers
        if response.status_code == 401 and not has_token and self._offer_token():
            return self._request(method, path, **body)
        if response.status_code in (401, 403):
            problem = "refused the token" if has_token else "needs a token"
            fix = "Set RAY_AUTH_TOKEN to the cluster's"
            if has_token and response.status_code == 401:
                fix += ", or unset RAY_AUTH_MODE if it has none"
            raise InputError(f"The Ray Jobs server at {self.address} {problem}. {fix}.")
        return self._expect(response) if response.status_code in (502, 503, 504) else response

    def _offer_token(self) -> bool:
        """Send Ray's token from now on, and return whether there is one.

        The token is looked for where Ray looks. It goes in Ray's own header, which leaves
        `Authorization` free for a proxy.
        """
        token = os.environ.get("RAY_AUTH_TOKEN", "").strip()
        path = Path(os.environ.get("RAY_AUTH_TOKEN_PATH") or Path.home() / ".ray/auth_token")
        if not token and path.is_file():
            token = path.read_text(errors="replace").strip()
        if not (token.isascii() and token.isprintable()):
            raise InputError("The Ray token is not one line of ASCII. Check RAY_AUTH_TOKEN.")
        if token:
            self._client.headers["X-Ray-Authorization"] = f"Bearer {token}"
        return bool(token)


def named_server(address: str | None) -> str | None:
    """Return the address that is given, or else the environment's."""
    inherited = os.environ.get("RAY_ADDRESS", "")
    address = address or os.environ.get("RAY_API_SERVER_ADDRESS")
    # RAY_ADDRESS can also name the head's own port, which does not speak HTTP.
    return address or (inherited if inherited.startswith(("http://", "https://")) else None)


def _parse_address(address: str | None) -> httpx.URL:
    if not (address := named_server(address)):
        raise InputError(f"No cluster is named. {_EXAMPLE} RAY_API_SERVER_ADDRESS does the same.")
    try:
        url = httpx.URL(address if "://" in address else f"http://{address}")
    except httpx.InvalidURL:
        url = httpx.URL()
    if url.scheme not in ("http", "https") or not url.host or address == "auto":
        raise InputError(f"{without_secrets(address)} is not a Jobs server's address. {_EXAMPLE}")
    return url


def _extra_headers() -> httpx.Headers:
    try:
        return httpx.Headers(json.loads(os.environ.get("RAY_JOB_HEADERS") or "{}"))
    except (ValueError, TypeError, AttributeError):
        raise InputError(
            "RAY_JOB_HEADERS is not a JSON object of strings. Fix or unset it."
        ) from None
