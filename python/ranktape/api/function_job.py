"""The files through which a caller hands a function to the ranks, and learns how it ended."""

import os
import pickle
from dataclasses import dataclass
from pathlib import Path

from .parcels import Parcel
from .runs import RankEnd


@dataclass(frozen=True)
class FunctionJob:
    folder: Path  # private to the caller
    call: Parcel  # of the function and its arguments
    ranks: int
    backend: str | None
    group_timeout: float | None

    def save(self) -> None:
        (self.folder / "job").write_bytes(pickle.dumps(self))

    @staticmethod
    def load(folder: Path) -> "FunctionJob":
        job: FunctionJob = pickle.loads((folder / "job").read_bytes())
        return job

    def save_end(self, end: RankEnd) -> None:
        draft = self.folder / f"draft{end.rank}"  # the rank may be killed at any moment
        draft.write_bytes(pickle.dumps(end))
        os.replace(draft, self.folder / f"rank{end.rank}")

    def load_end(self, rank: int) -> RankEnd:
        file = self.folder / f"rank{rank}"
        end: RankEnd = pickle.loads(file.read_bytes()) if file.exists() else RankEnd(rank, "lost")
        return end
