"""Keeping credentials out of all that is named, stored, printed or sent to a tracker."""

import re
from collections.abc import Callable
from typing import Any
from urllib.parse import unquote

MASK = "***"

_SECRET_KEY = re.compile(
    r"(^|[._-]|(?<=[a-z])(?=[A-Z]))"
    r"(?i:token|key|apikey|secret|passw(or)?d|auth(orization)?|cookie|credentials?|headers(\..+)?)$"
)
_CREDENTIAL = re.compile(
    r".*(token|key|key_?id|secret|passw(or)?d|credentials?|signature|auth(orization)?|cookie)"
    r"|code|sig|pwd",
    re.I,
)
# A password may hold any character, but `host:8000/a@b` is a port and a path.
_URI = re.compile(
    r"(?<=://)(?<!file://)(?P<login>[^/\s:]*:(?!\d+[/?])[^@\s]*(?:@[^/?@\s]*)*@|[^/?\s]+@)?"
    r"(?P<place>[^\s?]*)(?:\?(?P<query>\S+))?"
)
# Azure's version, and the options of Arrow's S3 and GCS clients.
_HARMLESS_PARAMETER = re.compile(
    r"(api[-_]version|region|location|scheme|endpoint_override|project_id|retry_limit_seconds"
    r"|allow_\w+|tls_ca_\w+_path|tls_verify_certificates|smart_defaults)=[\w.:/\[\]-]*"
)


def without_secrets(value: Any, by_name: bool = True) -> Any:
    """Return a copy of JSON-like `value` with credentials masked: inside URIs, and by key name.

    A URI loses its login, and every query value that is not known to be harmless.
    """
    if isinstance(value, dict):
        return {
            key: _masked_item(str(key), item) if by_name else without_secrets(item, by_name)
            for key, item in value.items()
        }
    if isinstance(value, list):
        return [without_secrets(item, by_name) for item in value]
    return _masked_uris(value, _may_be_secret) if isinstance(value, str) else value


def without_credentials(value: Any, key: str = "") -> Any:
    """Mask only what is surely a credential. Other headers and query values may choose a model."""
    if isinstance(value, dict):
        return {name: without_credentials(item, str(name)) for name, item in value.items()}
    if _CREDENTIAL.fullmatch(key.rpartition(".")[2]):
        return MASK
    if isinstance(value, list):
        return [without_credentials(item) for item in value]
    return _masked_uris(value, _is_credential) if isinstance(value, str) else value


def secrets_in(uri: str) -> list[str]:
    """Return a URI's secrets, as written and as decoded, since an error may quote either."""
    found: list[str] = []
    for match in _URI.finditer(uri):
        found += (match["login"] or "").removesuffix("@").split(":", 1)
        parameters = filter(_may_be_secret, (match["query"] or "").split("&"))
        found += (parameter.split("=", 1)[-1] for parameter in parameters)
    return [form for secret in found if secret for form in (secret, unquote(secret))]


def _masked_item(key: str, value: Any) -> Any:
    if value and _SECRET_KEY.search(key):
        return MASK
    if key.endswith("base_url") and isinstance(value, str) and "://" not in value:
        return _masked_uris(f"://{value}", _may_be_secret).removeprefix("://")
    return without_secrets(value)


def _may_be_secret(parameter: str) -> bool:
    return bool(parameter) and not _HARMLESS_PARAMETER.fullmatch(unquote(parameter))


def _is_credential(parameter: str) -> bool:
    return bool(_CREDENTIAL.fullmatch(parameter.partition("=")[0]))


def _masked_uris(text: str, is_secret: Callable[[str], bool]) -> str:
    def masked_parameter(parameter: str) -> str:
        name, _, value = parameter.partition("=")
        if not is_secret(parameter):
            return parameter
        return f"{name}={MASK}" if value.strip("=") else MASK  # a bare key may end in padding

    def masked_uri(uri: re.Match[str]) -> str:
        if not uri["query"]:
            return uri["place"]
        return f"{uri['place']}?{'&'.join(map(masked_parameter, uri['query'].split('&')))}"

    return _URI.sub(masked_uri, text)
