"""Which tokens a thinking budget wrote. A run stores only that a sample has some."""

from collections.abc import Sequence

from ....jobs.errors import InputError
from ....jobs.model.finding import Model
from ....jobs.sample import Prompt
from ....jobs.store.run_folder import RunFolder
from ....workers.engines.decoding.stop_and_ban import StopsAndBans
from ....workers.engines.decoding.thinking_budget import closing_of
from ....workers.engines.protocol import Request, Settings
from .template_check import tokenizer_config


class ForcedTokens:
    """Finds the forced tokens, as an engine does when it continues a stored sample."""

    def __init__(self, run: RunFolder) -> None:
        from tokenizers import Tokenizer
        from transformers import PreTrainedTokenizerFast

        self._sampling = sampling = run.job.sampling
        self._settings = Settings(sampling, prompt=run.job.prompt)
        try:
            backend = Tokenizer.from_buffer(run.folder.read_bytes("tokenizer/tokenizer.json"))
        except FileNotFoundError:
            raise InputError(
                f"{run.folder} has no tokenizer/, so the tokens that its thinking budget forced "
                "cannot be masked. Export --samples --logits instead."
            ) from None
        template = tokenizer_config(run).get("chat_template")
        tokenizer = PreTrainedTokenizerFast(tokenizer_object=backend, chat_template=template)
        self._stops = StopsAndBans(sampling, Model(tokenizer=tokenizer), None)

    def of(self, prompt: str | None, token_ids: Sequence[int]) -> slice:
        """Return the place of the forced tokens in a sample that is marked `forced`."""
        request = Request(Prompt(0, "", None, prompt), self._settings, 0, None)
        closing = closing_of(request, self._stops, token_ids, self._sampling.limit)
        start = self._sampling.thinking_budget or 0
        return slice(start, start + len(closing.tokens if closing else ()))
