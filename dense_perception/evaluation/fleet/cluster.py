"""Connection to a running Dask cluster, or to a new one that listens on the loopback interface only."""

import contextlib
import logging
from collections.abc import Iterator

import dask
from distributed import Client, LocalCluster

from ...core.errors import InputError

LOOPBACK = "127.0.0.1"
CONNECT_TIMEOUT_S = 15
LOCAL_CONFIG = {
    # Dask always opens an HTTP port; without routes it serves nothing.
    "distributed.scheduler.http.routes": [],
    "distributed.worker.http.routes": [],
    # The profiler would interrupt a worker at 100 Hz.
    "distributed.worker.profile.enabled": False,
    # Assign a task only to an idle worker, since shards differ in duration.
    "distributed.scheduler.worker-saturation": 1.0,
}


@contextlib.contextmanager
def connect_to_cluster(address: str | None, worker_count: int) -> Iterator[Client]:
    """Yield a client for the scheduler at `address`, or for a new local cluster of `worker_count` processes."""
    for library in ("distributed", "tornado"):
        logging.getLogger(library).setLevel(logging.CRITICAL)  # errors are reported per recording
    with contextlib.ExitStack() as stack:
        if not address:
            stack.enter_context(dask.config.set(LOCAL_CONFIG))
            cluster = LocalCluster(
                host=LOOPBACK,
                n_workers=worker_count,
                threads_per_worker=1,
                processes=True,
                memory_limit=0,  # Dask would pause a worker near its limit, and no task holds data to spill
                dashboard_address=None,
                scheduler_kwargs={"dashboard_address": f"{LOOPBACK}:0"},
                silence_logs=logging.CRITICAL,
            )
            address = stack.enter_context(cluster).scheduler_address
        try:
            client = Client(address, timeout=CONNECT_TIMEOUT_S, set_as_default=False)
        except (OSError, ValueError) as error:
            raise InputError(f"cannot connect to a Dask scheduler at {address}: {error}") from None
        yield stack.enter_context(client)
