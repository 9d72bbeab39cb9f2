"""dask_batches.py MODEL BATCHES.npy OUT.npy: run a model of one input on each batch, across two Dask workers.

A Model pickles as a reference to its file, so each worker loads it once and only the batches travel.
"""

import os
import sys
from typing import Any

import numpy as np
from distributed import Client, LocalCluster

import slimtensor as st

WORKERS = 2


def predict(batch: Any, model: st.Model) -> tuple[int, Any]:
    return os.getpid(), model.run([batch])[0]


def main(path: str, batches: str, output: str) -> None:
    cluster = LocalCluster(
        n_workers=WORKERS, threads_per_worker=1, host="127.0.0.1", protocol="tcp", dashboard_address=None
    )
    with cluster, Client(cluster) as client, st.load(path) as model:
        client.run(st.set_num_threads, max(st.get_num_threads() // WORKERS, 1))
        [shared] = client.scatter([model], broadcast=True, hash=False)
        workers = list(client.nthreads())
        calls = [
            client.submit(predict, batch, shared, workers=[workers[at % WORKERS]], pure=False)
            for at, batch in enumerate(np.load(batches))
        ]
        processes, results = zip(*client.gather(calls), strict=True)
    np.save(output, np.stack(results))
    print(f"{len(results)} batches in {len(set(processes))} processes")


if __name__ == "__main__":
    main(*sys.argv[1:])
