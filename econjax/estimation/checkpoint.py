"""The state of a fit on disk, so that a killed run resumes."""

import os
import zipfile
from pathlib import Path
from typing import Any

import jax
import numpy as np

from econjax.errors import ModelError


class Checkpoint:
    """One `.npz` file with each search of one problem.

    `problem` holds the names and numbers that define the problem. They include the model's output at the
    start, so that a change to its code or its fixed parameters shows too.
    """

    def __init__(self, path: str | os.PathLike[str], problem: dict[str, Any]) -> None:
        self.path = Path(path)
        self.arrays = {f"problem/{name}": np.asarray(value) for name, value in problem.items()}
        if self.path.exists():
            self.arrays = self._read()
        else:
            self.path.parent.mkdir(parents=True, exist_ok=True)

    def restore(self, name: str, like: Any) -> Any:
        """The search saved under `name`, or `like` if there is none."""
        leaves, structure = jax.tree.flatten(like)
        count = sum(key.startswith(f"{name}/") for key in self.arrays)
        saved = [self.arrays[f"{name}/{i}"] for i in range(count)]
        if saved and [(a.shape, a.dtype) for a in saved] != [(a.shape, a.dtype) for a in leaves]:
            raise self._refusal("optimiser")
        return jax.tree.unflatten(structure, saved or leaves)

    def save(self, name: str, search: Any) -> None:
        self.arrays |= {f"{name}/{i}": np.asarray(leaf) for i, leaf in enumerate(jax.tree.leaves(search))}
        partial = self.path.with_name(f"{self.path.name}.partial")
        with partial.open("wb") as file:
            np.savez(file, allow_pickle=False, **self.arrays)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(self.path)

    def _read(self) -> dict[str, np.ndarray]:
        try:
            with self.path.open("rb") as file:
                saved = dict(np.lib.npyio.NpzFile(file, allow_pickle=False))
        except (ValueError, zipfile.BadZipFile) as error:
            raise ModelError(f"{self.path} is not a checkpoint. Delete it or give another path.") from error
        for key, now in self.arrays.items():
            if key not in saved or not _same(saved[key], now):
                raise self._refusal(key.removeprefix("problem/"))
        return saved

    def _refusal(self, part: str) -> ModelError:
        return ModelError(
            f"The checkpoint {self.path} belongs to a different problem: it does not have the same {part}. "
            "Delete it to start afresh, or give another path."
        )


def _same(saved: np.ndarray, now: np.ndarray) -> bool:
    if saved.shape == now.shape and saved.dtype.kind == now.dtype.kind == "f":
        # Another processor rounds the same model differently.
        return np.allclose(saved, now, rtol=1e4 * np.finfo(now.dtype).eps, atol=1e-14, equal_nan=True)
    return np.array_equal(saved, now)
