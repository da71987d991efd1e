"""A reward model behind vLLM's `/classify`, `/score` or `/pooling`. The OpenAI API has none."""

import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import httpx
from tenacity import retry, retry_if_exception_type, stop_after_attempt, wait_random_exponential

from ...jobs.errors import InputError, ManyvoteError
from ...jobs.formatting import clip
from ...jobs.masking import MASK, secrets_in, without_secrets
from ...jobs.scoring.reward import RewardScorer, chat_of, reward_of
from ...jobs.scoring.scorer import Inputs, Work
from ...jobs.store.contents.scores import Score

_AT_ONCE, _TRIES, _SECONDS = 16, 5, 300


def served_reward_model(scorer: RewardScorer) -> Work:
    spec, base = scorer.spec, str(scorer.spec.base_url).rstrip("/")
    address, mark, query = base.partition("?")
    url = f"{address.rstrip('/').removesuffix('/v1')}/{spec.api}{mark}{query}"
    is_known = os.environ.get("OPENAI_BASE_URL", "").rstrip("/") == base
    key = os.environ.get("OPENAI_API_KEY") if is_known else None
    client = httpx.Client(
        headers={"Authorization": f"Bearer {key}"} if key else {}, timeout=_SECONDS
    )
    title = f"{scorer.title}: {without_secrets(url)}"

    def masked(text: str) -> str:
        for secret in filter(None, (key, *secrets_in(base))):
            text = text.replace(secret, MASK)
        return text

    @retry(
        retry=retry_if_exception_type(httpx.HTTPError),
        stop=stop_after_attempt(_TRIES),
        wait=wait_random_exponential(multiplier=0.5),
        reraise=True,
    )
    def post(body: dict[str, Any]) -> httpx.Response:
        response = client.post(url, json=body | {"model": spec.model, "use_activation": False})
        is_transient = response.is_server_error or response.status_code == 429
        return response.raise_for_status() if is_transient else response

    def score(inputs: Inputs) -> Score:
        body: dict[str, Any] = {"text_1": inputs["question"], "text_2": inputs["reply"]}
        if spec.api != "score":
            body = {"messages": chat_of(spec, inputs)}
        try:
            response = post(body)
            if response.status_code == 400:
                return Score(output=clip(masked(response.text), 300), status="failed")
            data = response.raise_for_status().json()["data"][0]
            if spec.api == "pooling":
                last = data["data"][-1]  # of an entry for each token
                return Score(reward_of(last if isinstance(last, list) else [last], spec.label))
            return Score(reward_of(data["probs"], spec.label) if "probs" in data else data["score"])
        except (httpx.TransportError, httpx.HTTPStatusError, ValueError, LookupError) as error:
            status = getattr(getattr(error, "response", None), "status_code", None)
            is_down = isinstance(error, httpx.TransportError) or (status or 0) >= 429
            raise (ManyvoteError if is_down else InputError)(
                f"{title} gave no score ({status or type(error).__name__}). Check base_url, model "
                "and api. OPENAI_API_KEY is sent only if OPENAI_BASE_URL is this base_url."
            ) from None

    def score_all(batch: Sequence[Inputs]) -> list[Score]:
        with ThreadPoolExecutor(_AT_ONCE) as threads:
            return list(threads.map(score, batch))

    return score_all
