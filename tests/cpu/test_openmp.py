"""OpenMP may give a team fewer threads than were asked for, or say otherwise inside it."""

import functools

import numpy as np
import pytest
from command import rows, texts
from corpus import SENTENCES

SETTINGS = ["OMP_THREAD_LIMIT=1", "OMP_THREAD_LIMIT=3", "OMP_DYNAMIC=true", "OMP_MAX_ACTIVE_LEVELS=0"]
SETTINGS += ["OMP_NUM_THREADS=4,1", "OMP_NUM_THREADS=4,16"]


@functools.cache
def results(products, dtype, setting="OMP_DYNAMIC=false"):
    env = dict([setting.split("=")], BERT_DIST_PRODUCTS=products)
    job = ["--model", "random:mini", "--device", "cpu", "--dtype", dtype, "--threads", 4]
    vectors = [row["embedding"] for row in rows("embed", *job, *texts(*SENTENCES), env=env)]
    (masked,) = rows("fill-mask", *job, "--text", "a [MASK] b", env=env)
    return np.array(vectors), [candidate["score"] for candidate in masked["masks"][0]]


@pytest.mark.parametrize("setting", SETTINGS)
@pytest.mark.parametrize(("products", "dtype", "error"), [("own", "bf16", 0), ("onednn", "fp32", 1e-4)])
def test_results_do_not_depend_on_it(products, dtype, error, setting):
    for got, want in zip(results(products, dtype, setting), results(products, dtype), strict=True):
        np.testing.assert_allclose(got, want, rtol=1e-4, atol=error * np.abs(want).max())
