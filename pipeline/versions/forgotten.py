"""The list of sources that were erased and must not come back. It holds digests, not names."""

import hashlib
import json
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field

from faceshard.store import layout
from faceshard.workers.storage.base import Store


@dataclass
class Forgotten:
    """What `forget` has erased, as stored in `forgotten.json`."""

    names: list[str] = field(default_factory=list)  # a digest of each source's name
    contents: dict[str, int] = field(default_factory=dict)  # each file's size, by its SHA-256

    @classmethod
    def read(cls, store: Store) -> "Forgotten":
        try:
            return cls(**json.loads(store.read(layout.FORGOTTEN)))
        except FileNotFoundError:
            return cls()

    def write(self, store: Store) -> None:
        store.write(layout.FORGOTTEN, json.dumps(asdict(self), indent=1).encode())

    def among(self, names: Iterable[str]) -> list[str]:
        digests = set(self.names)
        return [name for name in names if name_digest(name) in digests] if digests else []


def name_digest(name: str) -> str:
    return hashlib.sha256(name.encode()).hexdigest()
