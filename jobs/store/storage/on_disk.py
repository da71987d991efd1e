"""A mapping and a list that lie in a private temporary file, for what may not fit in memory.

The file has no name, so it vanishes with the process, however that ends.
"""

import pickle
import sqlite3
import weakref
from collections.abc import Iterator, MutableMapping
from typing import Generic, TypeVar

K = TypeVar("K")
T = TypeVar("T")


class DiskDict(MutableMapping[K, T]):
    """Keys are numbers, texts or tuples of those, and are told apart by their `repr`."""

    def __init__(self) -> None:
        self._db = sqlite3.connect("", check_same_thread=False)
        weakref.finalize(self, self._db.close)
        self._db.executescript(
            "pragma journal_mode = off; create table items (name primary key, key, value)"
        )

    def __setitem__(self, key: K, value: T) -> None:
        row = repr(key), pickle.dumps(key), pickle.dumps(value)
        self._db.execute("insert or replace into items values (?, ?, ?)", row)

    def __getitem__(self, key: K) -> T:
        found = self._db.execute("select value from items where name = ?", [repr(key)]).fetchone()
        if not found:
            raise KeyError(key)
        value: T = pickle.loads(found[0])
        return value

    def __delitem__(self, key: K) -> None:
        if not self._db.execute("delete from items where name = ?", [repr(key)]).rowcount:
            raise KeyError(key)

    def __iter__(self) -> Iterator[K]:
        return (pickle.loads(key) for (key,) in self._db.execute("select key from items"))

    def __len__(self) -> int:
        return int(self._db.execute("select count(*) from items").fetchone()[0])


class DiskList(Generic[T]):
    def __init__(self) -> None:
        self._items, self._count = DiskDict[int, T](), 0

    def append(self, item: T) -> None:
        self._items[self._count] = item
        self._count += 1

    def __getitem__(self, position: int) -> T:
        return self._items[int(position)]

    def __len__(self) -> int:
        return self._count

    def __iter__(self) -> Iterator[T]:
        return map(self.__getitem__, range(self._count))
