"""A model's tokenizer and chat template. Whether vLLM is installed never changes a prompt."""

import re
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Literal

from .config import PlainConfig
from .files import read_json

ChatFormat = Literal["template", "tekken", "needs_mistral_common", "code", "none"]
"""Where a model's chat format is: `tekken` is a template made from that file, and `code` is
Python that only the model's makers and vLLM have."""

_TEKKEN = "tekken.json"
# vLLM's config/model.py gives these a `tokenizer_mode` that renders chats without a template.
_FORMAT_IN_CODE = re.compile(r"DeepseekV(32|4\d*)For|Inkling|KimiK3|HYV4VL|MoonshotKimia")
_BASE_MODEL = re.compile(r"(?<![a-z])base(?![a-z])", re.I)
_PROBE = "§§"


def load_tokenizer(folder: Path, config: Any, trust_remote_code: bool) -> Any:
    from transformers import AutoTokenizer, PreTrainedConfig, PreTrainedTokenizerFast

    has_json = (folder / "tokenizer.json").is_file()
    # With mistral_common at hand, AutoTokenizer would pick a class that has no chat template.
    if (folder / _TEKKEN).is_file():
        if has_json and (folder / "tokenizer_config.json").is_file():
            # Mistral's older files split words by another pattern than their models learnt.
            tokenizer = PreTrainedTokenizerFast.from_pretrained(folder, fix_mistral_regex=True)
        else:
            tokenizer = _from_tekken(folder)
        tokenizer.add_bos_token = True
        return tokenizer
    if isinstance(config, PlainConfig):
        if has_json:  # new models often name a tokenizer class that would misread this file
            return PreTrainedTokenizerFast.from_pretrained(folder)
        config = PreTrainedConfig()
    return AutoTokenizer.from_pretrained(folder, config=config, trust_remote_code=trust_remote_code)


def _from_tekken(folder: Path) -> Any:
    from transformers.integrations.mistral import convert_tekken_tokenizer

    # Given None, the converter would make up a template even for a base model.
    tokenizer = convert_tekken_tokenizer(str(folder / _TEKKEN), chat_template="")
    jinja = folder / "chat_template.jinja"
    tokenizer.chat_template = (
        jinja.read_text("utf-8")
        if jinja.is_file()
        else read_json(folder / "tokenizer_config.json").get("chat_template")
    )
    return tokenizer


def complete_chat_template(tokenizer: Any, name: str, folder: Path, config: Any) -> ChatFormat:
    """Give a tokenizer that has no template the one that the model's other files imply."""
    tokenizer.chat_template = tokenizer.chat_template or _processors_template(tokenizer, folder)
    if tokenizer.chat_template:
        return "template"
    # These makers give a base model the same files as its instruct model: only the name tells.
    if _BASE_MODEL.search(Path(name).name):
        return "none"
    if not (folder / _TEKKEN).is_file():
        return "code" if any(map(_FORMAT_IN_CODE.match, config.architectures or ())) else "none"
    if not find_spec("mistral_common"):
        return "needs_mistral_common"
    from mistral_common.integrations.chat_templates import chat_templates

    tokenizer.chat_template = chat_templates.convert_tokenizer_to_chat_template(folder / _TEKKEN)
    return "tekken"


def _processors_template(tokenizer: Any, folder: Path) -> str | None:
    """Return a multimodal model's template, unless it would drop a question that is plain text."""
    if template := read_json(folder / "chat_template.json").get("chat_template"):
        messages = [{"role": "user", "content": _PROBE}]
        with suppress(Exception):  # a template may raise anything
            text = tokenizer.apply_chat_template(messages, chat_template=template, tokenize=False)
            return str(template) if _PROBE in text else None
    return None
