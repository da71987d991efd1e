"""Where a question's images go in its prompt, and the tokens that they take."""

import os
import re
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import Any

from ..data.asked.messages import Message, last_user_turn
from ..data.images.held import HeldImages
from ..data.question import Question
from ..errors import InputError
from ..interrupts import check_cancelled
from ..model.engine_config import EngineConfig
from ..model.finding import Model
from ..model.processor import Processor
from ..spec import Job
from ..store.contents.images import mark, marked
from .chat_template import uses_chat

_MENTION = re.compile(r"<image(?:[ _]?([1-9]\d?))?>")
"""MMMU's `<image 2>` is the second image. LLaVA's `<image>` is the next one."""
_THREADS = 8


def with_images(turns: list[Message], question: Question, system: str = "") -> list[Message]:
    """Mark the images where the text mentions them. The rest go before the last user message."""
    if not question.images:
        return turns
    names = list(filter(None, question.images))
    placed = marked([system, *(turn["content"] for turn in turns)], names)
    unplaced = (name for name in names if name not in placed)

    def image_for(found: re.Match[str]) -> str:
        place = int(found[1] or 0)
        name = "".join(question.images[place - 1 : place]) if place else next(unplaced, "")
        return mark(name) if name and name not in placed else found[0]

    turns = [{**turn, "content": _MENTION.sub(image_for, turn["content"])} for turn in turns]
    shown = [*placed, *marked((turn["content"] for turn in turns), names)]
    last = turns[last_user_turn(turns) or 0]
    last["content"] = "".join(mark(name) for name in names if name not in shown) + last["content"]
    return turns


def with_processor(job: Job, model: Model) -> Model:
    """Return the model of a job whose questions have images. Refuse a job that cannot show them."""
    if job.sampling.use_beam_search:
        raise InputError(
            "Beam search reads no images. Drop sampling.use_beam_search, or set data.images=false."
        )
    if job.engine.traits.loads_weights:  # a server has its own
        processor = Processor(EngineConfig.of(job))
        if isinstance(processor.chat_template, str):
            model.tokenizer.chat_template = processor.chat_template
            model = replace(model, chat_format="template")
        model = replace(model, processor=processor)
    if not uses_chat(job, model.tokenizer) or job.engine.args.get("api") == "completions":
        raise InputError(
            "Images are shown only in a chat. Choose a model with a chat template, and drop any "
            "prompt.chat=false and engine.args.api=completions; or set data.images=false."
        )
    return model


def add_image_tokens(records: list[dict[str, Any]], images: HeldImages, processor: Any) -> None:
    """Give records that have images their token ids, with the tokens that the images take.

    Without a processor, the server counts those tokens, and the records have no ids.
    """

    def add(values: dict[str, Any]) -> None:
        pixels = [images.read(name).pixels() for name in values["prompt_images"]]
        try:
            ids = processor(values["prompt"], pixels)["input_ids"][0]
            values["prompt_token_ids"] = [int(token) for token in ids]
        except Exception as error:  # a processor raises every kind
            cause = " ".join(str(error).split())[:300].rstrip(".")
            values["prompt_fault"] = (
                f"The model's processor refuses its images ({cause}). Check their sizes, and that "
                "its text does not hold the model's own image token."
            )

    for values in records:
        values["prompt_token_ids"] = None
    if not (usable := [values for values in records if processor and not values["prompt_fault"]]):
        return
    add(usable[0])  # alone, as it may change the tokenizer's settings
    with ThreadPoolExecutor(min(_THREADS, os.cpu_count() or 1)) as threads:
        try:
            for _ in threads.map(add, usable[1:]):
                check_cancelled()
        finally:
            threads.shutdown(cancel_futures=True)
