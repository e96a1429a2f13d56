"""The head node of a private Ray, with only the services that one machine needs.

`ray.init` starts the dashboard's server even with `include_dashboard=False`, and that server asks the clouds'
metadata addresses where it runs. Together with the autoscaler and the log forwarder, it also takes a third of
the start-up. So the node is made here, from classes of Ray's that are not public.
"""

import logging
import os
import resource
import site
from contextlib import suppress
from pathlib import Path

from ray._private.node import Node
from ray._private.parameter import RayParams

_OBJECT_STORE_BYTES = 80 * 2**20  # Ray's minimum; only weights and receipts pass through it


class PrivateHead(Node):
    """A running head node that keeps its sockets and logs in `folder`."""

    def __init__(self, folder: str, cpus: int, gpus: int) -> None:
        # `ray.init` takes these two steps too, but it runs only after this node has started.
        logging.getLogger("ray").setLevel(logging.ERROR)
        with suppress(ValueError):  # the system may refuse its own hard limit
            most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
            resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
        settings = RayParams(
            num_cpus=cpus,
            num_gpus=gpus,
            object_store_memory=_OBJECT_STORE_BYTES,
            temp_dir=folder,
            env_vars={"PYTHONPATH": _actors_path()},
            no_monitor=True,
            include_log_monitor=False,  # type: ignore[arg-type]
            include_dashboard=False,
        )
        super().__init__(settings, head=True, shutdown_at_exit=False, ray_init_cluster=True)

    def start_api_server(self, **_: object) -> None:
        """Leave out the dashboard's server."""

    def close(self) -> None:
        self.kill_all_processes(check_alive=False, allow_graceful=True)


def _actors_path() -> str:
    """Return a `PYTHONPATH` that lets actors, in their own working folder, import what the driver does."""
    ours = str(Path(__file__).parents[3])
    inherited = [os.path.abspath(each) for each in os.environ.get("PYTHONPATH", "").split(os.pathsep) if each]
    is_installed = ours in (*site.getsitepackages(), site.getusersitepackages())
    return os.pathsep.join(inherited if is_installed else [ours, *inherited])
