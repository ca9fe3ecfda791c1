"""A new Jupyter kernel for each chapter, so that none sees what another has left behind.

Importing torch takes seconds, so on Linux each kernel is forked from a process that has imported
the libraries and run nothing.
"""

import json
import multiprocessing
import os
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from jupyter_client import KernelManager
from jupyter_client.kernelspec import KernelSpecManager
from jupyter_client.provisioning import LocalProvisioner

from probebook.book import phone
from probebook.book.folder import importing_nothing_here
from probebook.disk import write_atomically
from probebook.options import environment

SPEC = {"name": "python3", "display_name": "Python 3", "language": "python"}
_FORK = sys.platform == "linux"


def warm_up() -> None:
    """Start the process that kernels are forked from. It imports while the build prepares."""
    if _FORK:
        from multiprocessing import forkserver

        forkserver.set_forkserver_preload(["probebook.book.preload", __name__])
        # A user's own random.py must not be imported.
        with environment(PYTHONSAFEPATH="1"), importing_nothing_here():
            forkserver.ensure_running()


class Kernels:
    """Kernels of this very Python, whatever else is installed, with their files in `folder`."""

    def __init__(self, folder: Path, threads: int) -> None:
        self._folder, self._starting = folder.resolve(), threading.Lock()
        argv = [sys.executable, "-P", "-m", "ipykernel_launcher", "-f", "{connection_file}"]
        argv += ["--InteractiveShellApp.ignore_cwd=True", "--HistoryManager.enabled=False"]
        spec = json.dumps(SPEC | {"argv": [*argv, "--log-level=ERROR"]})
        write_atomically(self._folder / "python3" / "kernel.json", spec.encode())
        self._variables = {"OMP_NUM_THREADS": str(threads), phone.WANTED: "1", **os.environ}
        self._variables["IPYTHONDIR"] = str(self._folder)
        self._variables["PYDEVD_DISABLE_FILE_VALIDATION"] = "1"  # Or an old ipykernel warns.
        self._running: set[KernelManager] = set()
        self._stopped = False
        warm_up()

    def __enter__(self) -> "Kernels":
        return self

    def __exit__(self, *_: object) -> None:
        """After a failure, other chapters are still running."""
        with self._starting:
            self._stopped = True
            for manager in list(self._running):
                manager.signal_kernel(getattr(signal, "SIGKILL", signal.SIGTERM))

    @contextmanager
    def fresh(self) -> Iterator[KernelManager]:
        manager = _Manager(
            kernel_spec_manager=KernelSpecManager(kernel_dirs=[str(self._folder)]),
            client_class="jupyter_client.asynchronous.AsyncKernelClient",
        )
        if _FORK:
            manager.provisioner = _Forked(kernel_spec=manager.kernel_spec, parent=manager)
        with self._starting:
            if self._stopped:
                raise InterruptedError("The build has stopped.")
            manager.start_kernel(env=self._variables)
            self._running.add(manager)
        try:
            yield manager
        finally:
            with self._starting:
                self._running.remove(manager)
            if manager.last_client:
                manager.last_client.stop_channels()
            # `shutdown_kernel` interrupts first, and a worker process would print that.
            manager.request_shutdown()
            manager.finish_shutdown()
            manager.cleanup_resources()


class _Manager(KernelManager):
    """Remembers the client that papermill opens, and leaves open on a kernel of ours."""

    last_client: Any = None

    def client(self, **options: Any) -> Any:
        self.last_client = super().client(**options)
        return self.last_client


class _Forked(LocalProvisioner):
    async def launch_kernel(self, cmd: list[str], **kwargs: Any) -> Any:
        child: Any = _Child(cmd[cmd.index("-f") :], kwargs["env"], Path(__file__).parents[1])
        self.process, self.pid, self.pgid = child, child.pid, child.pid
        return self.connection_info


class _Child:
    """As much of `subprocess.Popen` as Jupyter uses."""

    stdin = stdout = stderr = None

    def __init__(self, *arguments: Any) -> None:
        process = multiprocessing.get_context("forkserver").Process(target=_serve, args=arguments)
        process.start()
        self._process, self.pid = process, process.pid
        self.kill, self.terminate = process.kill, process.terminate

    def poll(self) -> int | None:
        return self._process.exitcode

    def wait(self) -> int | None:
        self._process.join()
        return self.poll()

    def send_signal(self, number: int) -> None:
        if self.pid and self.poll() is None:
            os.kill(self.pid, number)


def _serve(argv: list[str], variables: dict[str, str], package: Path) -> None:
    """Become a kernel, in a process group that ends with the build."""
    import threadpoolctl
    import torch
    from ipykernel.kernelapp import IPKernelApp

    from probebook.book.preload import forget_if_stale

    def watch(parent: Any) -> None:
        parent.join()
        os.killpg(0, signal.SIGKILL)

    os.setsid()
    forget_if_stale(package)
    os.environ.clear()
    os.environ.update(variables)
    sys.path[:] = [entry for entry in sys.path if Path(entry).resolve() != Path.cwd()]
    torch.set_num_threads(threads := int(variables["OMP_NUM_THREADS"].partition(",")[0] or 1))
    threadpoolctl.threadpool_limits(threads)
    threading.Thread(target=watch, args=[multiprocessing.parent_process()], daemon=True).start()
    # With this parent, it neither watches one nor prints how to connect to it.
    IPKernelApp.launch_instance([*argv, "--IPKernelApp.parent_handle=1"])
