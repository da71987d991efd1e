"""A mapping and a list that lie in a private temporary file, for what may not fit in memory.

The file has no name, so it vanishes with the process, however that ends.
"""

import pickle
import sqlite3
import weakref
from collections.abc import Iterator
from typing import Generic, TypeVar

T = TypeVar("T")


class DiskDict(Generic[T]):
    def __init__(self) -> None:
        self._db = sqlite3.connect("", check_same_thread=False)
        weakref.finalize(self, self._db.close)
        self._db.executescript(
            "pragma journal_mode = off; create table items (key primary key, value)"
        )

    def __setitem__(self, key: int | str, value: T) -> None:
        self._db.execute("insert or replace into items values (?, ?)", (key, pickle.dumps(value)))

    def __getitem__(self, key: int | str) -> T:
        if (value := self.get(key)) is None:
            raise KeyError(key)
        return value

    def __contains__(self, key: int | str) -> bool:
        return bool(self._db.execute("select 1 from items where key = ?", (key,)).fetchone())

    def get(self, key: int | str) -> T | None:
        found = self._db.execute("select value from items where key = ?", (key,)).fetchone()
        value: T | None = pickle.loads(found[0]) if found else None
        return value


class DiskList(Generic[T]):
    def __init__(self) -> None:
        self._items, self._count = DiskDict[T](), 0

    def append(self, item: T) -> None:
        self._items[self._count] = item
        self._count += 1

    def __getitem__(self, position: int) -> T:
        return self._items[int(position)]

    def __len__(self) -> int:
        return self._count

    def __iter__(self) -> Iterator[T]:
        return map(self.__getitem__, range(self._count))
