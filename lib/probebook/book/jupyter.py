"""Jupyter kernels that serve one chapter after another, since importing torch takes seconds."""

import json
import os
import queue
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from jupyter_client import BlockingKernelClient, KernelManager
from jupyter_client.kernelspec import KernelSpecManager

from probebook.disk import write_atomically

SPEC = {"name": "python3", "display_name": "Python 3", "language": "python"}


class _Manager(KernelManager):
    """Remembers the client that papermill opens, and leaves open on a borrowed kernel."""

    last_client: Any = None

    def client(self, **options: Any) -> Any:
        self.last_client = super().client(**options)
        return self.last_client


class Kernels:
    """`count` kernels of this very Python, whatever else is installed, with files in `folder`."""

    def __init__(self, count: int, folder: Path, threads: int) -> None:
        folder = folder.resolve()
        argv = [sys.executable, "-P", "-m", "ipykernel_launcher", "-f", "{connection_file}"]
        argv += ["--InteractiveShellApp.ignore_cwd=True", "--HistoryManager.enabled=False"]
        spec = json.dumps(SPEC | {"argv": [*argv, "--log-level=ERROR"]})
        write_atomically(folder / "python3" / "kernel.json", spec.encode())
        self._variables = {"OMP_NUM_THREADS": str(threads), **os.environ, "IPYTHONDIR": str(folder)}
        self._idle: queue.Queue[_Manager] = queue.Queue()
        self._all = [
            _Manager(
                kernel_spec_manager=KernelSpecManager(kernel_dirs=[str(folder)]),
                client_class="jupyter_client.asynchronous.AsyncKernelClient",
            )
            for _ in range(count)
        ]

    def __enter__(self) -> "Kernels":
        for manager in self._all:
            manager.start_kernel(env=self._variables)
            self._idle.put(manager)
        return self

    def __exit__(self, failure: type[BaseException] | None, *_: object) -> None:
        for manager in self._all:
            if failure:
                manager.shutdown_kernel(now=True)
            else:  # `shutdown_kernel` interrupts first, and a worker process would print that.
                manager.request_shutdown()
                manager.finish_shutdown()
                manager.cleanup_resources()

    @contextmanager
    def borrow(self) -> Iterator[KernelManager]:
        """A kernel with no names defined."""
        manager, client = self._idle.get(), BlockingKernelClient()
        try:
            client.load_connection_info(manager.get_connection_info())
            client.start_channels(iopub=False, stdin=False, hb=False, control=False)
            client.execute("get_ipython().reset()", silent=True, reply=True, timeout=120)
            yield manager
        finally:
            for used in filter(None, (client, manager.last_client)):
                used.stop_channels()
            manager.last_client = None
            self._idle.put(manager)
