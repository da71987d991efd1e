"""The engines. Nothing outside this package tests which one runs."""

import asyncio
from typing import NoReturn

from ...jobs.model.engine_config import EngineConfig
from .protocol import Engine
from .select import select_engine

__all__ = ["Engine", "follow_engine", "select_engine", "start_engine"]


async def start_engine(config: EngineConfig) -> Engine:
    """Load an engine; this may block the event loop. A wrong set-up is an `InputError`."""
    if config.name == "vllm":
        from .vllm.start import start
    elif config.name == "openai":
        from .openai.engine import start
    elif config.name == "replay":
        from .replay import start
    else:
        from .transformers.engine import start
    return await start(config)


async def follow_engine(config: EngineConfig) -> NoReturn:
    """Run this node's ranks of an engine that another node leads. Raise when they end."""
    if config.name == "vllm":
        from .vllm.start import follow

        await follow(config)
    while True:  # recorded samples have no ranks
        await asyncio.sleep(3600)
