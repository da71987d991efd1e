"""A vision model's processor, which turns a prompt and its images into tokens and pixel values."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from ..errors import InputError
from .engine_config import EngineConfig
from .files import locate, read_json

PROCESSOR_ARGS = "mm_processor_kwargs"
"""The key in `engine.args` whose settings go to the processor. It is vLLM's name for them."""


class Processor:
    def __init__(self, engine: EngineConfig) -> None:
        """Load the processor of the engine's model. Refuse a model that reads no images."""
        assert engine.model
        folder = locate(engine.model, engine.revision, "model")
        self._settings = engine.args.get(PROCESSOR_ARGS) or {}
        self._processor = None
        try:
            if any(folder.glob("*processor_config.json")):
                self._processor = _load(folder, bool(engine.args.get("trust_remote_code")))
        except Exception as error:  # Transformers raises every kind
            cause = " ".join(str(error).split())[:300]
            raise InputError(
                f"The image processor of model={engine.model} cannot be loaded ({cause}). Check "
                "its files, or sample it from a server with engine.name=openai."
            ) from None
        if not hasattr(self._processor, "image_processor"):
            raise InputError(
                f"The questions have images, and model={engine.model} reads only text. Choose a "
                "vision model, or set data.images=false to ask without the images."
            )
        self.chat_template = getattr(self._processor, "chat_template", None)

    def __call__(self, text: str, images: Sequence[Any], tensors: str | None = None) -> Any:
        """Return the model's inputs for one prompt, which a chat template has written."""
        assert self._processor
        return self._processor(
            text=[text],
            images=[list(images)],
            add_special_tokens=False,
            return_tensors=tensors,
            **self._settings,
        )


def _load(folder: Path, trust_remote_code: bool) -> Any:
    import transformers

    with suppress(ImportError):
        return transformers.AutoProcessor.from_pretrained(
            folder, trust_remote_code=trust_remote_code
        )
    # The processor's video part needs torchvision, which the command line does not import.
    files = (read_json(path) for path in folder.glob("*processor_config.json"))
    whole = getattr(transformers, next(filter(None, (f.get("processor_class") for f in files))))
    parts = [part for part in whole.get_attributes() if part != "video_processor"]
    without_video = type(whole.__name__, (whole,), {"get_attributes": classmethod(lambda _: parts)})
    return without_video.from_pretrained(folder)  # type: ignore[attr-defined]
