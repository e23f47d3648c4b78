"""A netCDF-4 file as data sets by group: written whole or not at all, and checked as it is read."""

import functools
import importlib.metadata
import os
import uuid
from collections.abc import Callable, Collection, Hashable
from pathlib import Path
from urllib.parse import unquote

import xarray as xr

from econjax.errors import ModelError

FORMAT_VERSION = 1

Groups = dict[tuple[str, ...], xr.Dataset]
"""Data sets by the path of their group. The root's path is empty."""


def under(groups: Groups, *path: str) -> Groups:
    """`groups`, moved down to `path`."""
    return {(*path, *key): dataset for key, dataset in groups.items()}


def inside(groups: Groups, *path: str) -> Groups:
    """The groups at and below `path`, with that as their root."""
    return {key[len(path) :]: dataset for key, dataset in groups.items() if key[: len(path)] == path}


def write(groups: Groups, kind: str, path: Path) -> None:
    """Write a file beside `path`, and move it there once it is on the disk."""
    if path.is_dir() or not path.parent.is_dir():
        problem = (
            "is a folder. Name a file in it"
            if path.is_dir()
            else "is in no folder that exists. Make it first"
        )
        raise ModelError(f"{path} {problem}.")
    stamp = {
        "econjax_format": FORMAT_VERSION,
        "econjax_kind": kind,
        "econjax_version": importlib.metadata.version("econjax"),
    }
    partial = path.with_name(f".{path.name[:100]}.{uuid.uuid4().hex}.partial")
    try:
        for key in sorted(groups):
            # netCDF would take a variable for an outer dimension of the same name.
            taken = groups[()].sizes.keys() - groups[key].sizes.keys()
            dataset = _renamed(groups[key], functools.partial(_escaped, taken=taken))
            dataset = dataset.assign_attrs({} if key else stamp)
            checksums = {
                name: {"fletcher32": True}
                for name, x in dataset.variables.items()
                if x.size > 100 and x.dtype.kind in "biuf"
            }
            group = "/".join(map(_escaped, key)) or None
            dataset.to_netcdf(
                partial, "a" if key else "w", group=group, engine="h5netcdf", encoding=checksums
            )
        with partial.open("r+b") as file:
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def read(path: Path) -> tuple[Groups, str]:
    """All that a file holds, and the kind of result that it is."""
    with path.open("rb") as file:
        try:
            with xr.open_dataset(file, engine="h5netcdf", decode_cf=False, phony_dims="sort") as root:
                stamp = root.attrs
            _check_stamp(stamp, path)
            opened = xr.open_groups(file, engine="h5netcdf", decode_times=False, decode_timedelta=False)
            groups = {
                tuple(map(unquote, filter(None, key.split("/")))): _renamed(dataset.load(), unquote)
                for key, dataset in opened.items()
            }
            for dataset in opened.values():
                dataset.close()
        except ModelError:
            raise
        except (OSError, ValueError, KeyError, RuntimeError) as error:
            raise ModelError(
                f"{path} is truncated, damaged or not a netCDF-4 file. Copy it or save it again. ({error})"
            ) from None
    return groups, str(stamp["econjax_kind"])


def _check_stamp(stamp: dict, path: Path) -> None:
    if "econjax_format" not in stamp:
        raise ModelError(f"{path} was not written by `ej.save`. Open it with `xarray.open_dataset`.")
    if int(stamp["econjax_format"]) > FORMAT_VERSION:
        raise ModelError(
            f"{path} has format {stamp['econjax_format']}, from econjax {stamp.get('econjax_version')}, "
            f"but this release reads up to format {FORMAT_VERSION}. Upgrade econjax, or open it with xarray."
        )


def _escaped(name: str, taken: Collection[Hashable] = ()) -> str:
    """`name` with URL escapes for what netCDF does not allow."""
    if name in taken:
        return _escaped(name[:-1]) + "".join(f"%{byte:02X}" for byte in name[-1].encode())
    return name.replace("%", "%25").replace("/", "%2F")


def _renamed(dataset: xr.Dataset, change: Callable[[str], str]) -> xr.Dataset:
    names = map(str, {*dataset.variables, *dataset.dims})
    return dataset.rename({name: change(name) for name in names if change(name) != name})
