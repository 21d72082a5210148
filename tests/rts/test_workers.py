"""Real worker processes: joblib's own, and a Dask cluster on loopback."""

import os
import signal
import subprocess
import sys
import time

import joblib
import numpy as np
import pytest

from sm_ppi import RTSTest, datasets, rts
from tests.rts.functions import QUICK, normal_rows


def raw(model, **options):
    results = model.fit(**QUICK | options)
    return np.vstack([results.split_statistics, results.subsample_statistics])


@pytest.fixture(scope="module")
def client():
    distributed = pytest.importorskip("distributed")
    local = distributed.LocalCluster(
        2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None
    )
    with local, distributed.Client(local) as connected:
        yield connected


@pytest.mark.parametrize("backend", ["loky", "threading", "dask"])
def test_workers_change_nothing(backend, request):
    if backend == "dask":
        request.getfixturevalue("client")
    model = RTSTest(datasets.bent_regression(300, 3, rng=0), rts.GoodnessOfFit(0.5))
    alone = raw(model)
    with joblib.parallel_config(backend):
        assert np.array_equal(raw(model, n_jobs=2), alone)


def test_a_cluster_of_one_core():
    distributed = pytest.importorskip("distributed")
    model = RTSTest(normal_rows(), rts.SplitMean())
    alone = raw(model)
    options = {"n_workers": 1, "threads_per_worker": 1, "processes": False, "set_as_default": False}
    with (
        distributed.Client(**options, host="tcp://127.0.0.1", dashboard_address=None) as small,
        joblib.parallel_config("dask", client=small),
    ):
        assert np.array_equal(raw(model), alone)


def test_each_dask_worker_receives_the_data_once(client, tmp_path):
    class Logged:
        """A statistic, which is sent with the data, that records each arrival and each call."""

        def __init__(self):
            self.state = True

        def __setstate__(self, state):
            vars(self).update(state)
            with open(tmp_path / f"arrived-{os.getpid()}", "a") as log:
                log.write(".")

        def __call__(self, data, rng):
            (tmp_path / f"called-{os.getpid()}").touch()
            return rng.normal()

    with joblib.parallel_config("dask"):
        RTSTest(normal_rows(), Logged(), null="normal").fit(n_splits=2, n_subsamples=300)
    workers = client.run(os.getpid).values()
    assert [(tmp_path / f"arrived-{pid}").read_text() for pid in workers] == [".", "."]
    assert {path.name for path in tmp_path.glob("called-*")} == {f"called-{p}" for p in workers}


def test_a_dask_worker_may_die(client, tmp_path):
    victim, fuse = min(client.run(os.getpid).values()), tmp_path / "blown"

    def fatal(data, rng):
        if os.getpid() == victim:
            fuse.touch()
            os._exit(1)
        return data.mean() + rng.normal()

    model = RTSTest(normal_rows(), fatal, null="normal")
    with joblib.parallel_config("dask"):
        survived = raw(model)
    assert fuse.exists() and np.array_equal(survived, raw(model))


INTERRUPTED = """
import os, pathlib, sys, time, numpy
from sm_ppi import RTSTest

folder = pathlib.Path(sys.argv[1])

def slow(data, rng):
    (folder / str(os.getpid())).touch()
    time.sleep(60)

try:
    RTSTest(numpy.arange(200), slow, null="normal").fit(n_jobs=2, progress=False)
except KeyboardInterrupt:
    print("interrupted", flush=True)
    input()  # stay alive, as a notebook would
"""


@pytest.mark.skipif(sys.platform == "win32", reason="sends a POSIX signal")
def test_ctrl_c_leaves_no_workers(tmp_path):
    psutil = pytest.importorskip("psutil")
    script = "import signal; signal.signal(signal.SIGINT, signal.default_int_handler)" + INTERRUPTED
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", script, tmp_path], **pipes) as session:
        while len(list(tmp_path.iterdir())) < 2 and session.poll() is None:
            time.sleep(0.05)
        workers = [psutil.Process(int(path.name)) for path in tmp_path.iterdir()]
        session.send_signal(signal.SIGINT)
        assert session.stdout.readline() == "interrupted\n"
        assert len(workers) == 2 and not psutil.wait_procs(workers, timeout=20)[1]
        session.communicate("\n")
