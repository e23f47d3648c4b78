"""Runs one notebook. Its kernel listens on files, because two that start at once can pick the same port."""

import sys
import tempfile
from pathlib import Path

import nbclient
import nbformat
from traitlets.config import Config

path = Path(sys.argv[1])
with tempfile.TemporaryDirectory() as folder:
    sockets = Config(KernelManager={"transport": "ipc", "ip": f"{folder}/kernel"})
    nbclient.execute(nbformat.read(path, 4), cwd=str(path.parent), timeout=600, config=sockets)
print(f"{path} ran")
