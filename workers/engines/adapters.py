"""The adapters that an engine holds: each is loaded once, and dropped when its last run leaves."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Generic, TypeVar

from ...jobs.model.adapter import Adapter
from .protocol import Settings

Loaded = TypeVar("Loaded")
_Version = tuple[Path, str]


class Adapters(Generic[Loaded]):
    def __init__(
        self,
        load: Callable[[Adapter, Path], Awaitable[Loaded]],
        drop: Callable[[Loaded], Awaitable[object]] | None = None,
    ) -> None:
        """Without `drop`, an adapter is freed by being forgotten."""
        self._load, self._drop = load, drop
        self._runs: dict[Settings, _Version] = {}
        self._held: dict[_Version, asyncio.Future[Loaded]] = {}
        self._dropping: set[asyncio.Task[None]] = set()

    def __getitem__(self, settings: Settings) -> Loaded:
        return self._held[self._runs[settings]].result()

    async def fetch(self, settings: Settings) -> None:
        """Do the part of `open` that may download."""
        if settings.adapter and settings not in self._runs:
            self._runs[settings] = await asyncio.to_thread(settings.adapter.fetch)

    async def open(self, settings: Settings) -> Loaded:
        assert settings.adapter
        await self.fetch(settings)
        if (version := self._runs[settings]) not in self._held:
            self._held[version] = asyncio.ensure_future(self._load(settings.adapter, version[0]))
        return await asyncio.shield(self._held[version])  # other runs may be waiting for it too

    def release(self, settings: Settings) -> None:
        version = self._runs.pop(settings, None)
        if version in self._held and version not in self._runs.values():
            loading = self._held.pop(version)
            task = loading.get_loop().create_task(self._drop_once_loaded(loading))
            self._dropping.add(task)
            task.add_done_callback(self._dropping.discard)

    def close(self) -> None:
        for loading in self._held.values():
            loading.cancel()
        for dropping in self._dropping:
            dropping.cancel()
        self._runs.clear()
        self._held.clear()

    async def _drop_once_loaded(self, loading: "asyncio.Future[Loaded]") -> None:
        await asyncio.wait([loading])
        try:
            if not loading.cancelled() and not loading.exception() and self._drop:
                await self._drop(loading.result())
        except Exception:  # the engine has died, which its requests report
            logging.getLogger(__name__).info("An adapter was not dropped.", exc_info=True)
