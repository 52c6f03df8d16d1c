"""Jobs across two hosts, with TCP between them."""

import json

import numpy as np
import pytest
from command import PROGRAM, write_rows
from corpus import mixed
from jobs.models import write_model
from jobs.network import TwoHosts, namespaces
from jobs.support import EMBED, SMALL_CHUNKS, Job, assert_same_vectors, journalled_rows, undisturbed, wait_until


@pytest.fixture
def hosts(tmp_path):
    with namespaces(2) as names:
        yield TwoHosts(names, tmp_path)


def launch(hosts, slots, *arguments):
    return Job(line=hosts.mpirun(slots, PROGRAM, *arguments, "--threads", 1))


def finish(hosts, slots, *arguments):
    with launch(hosts, slots, *arguments) as job:
        return job.finish()


@pytest.mark.parametrize(
    ("slots", "tp", "output"), [(1, 1, "out.npy"), (1, 2, "out.npy"), (2, 2, "out.npy"), (2, 1, "out/")]
)
def test_data_and_tensor_parallelism_cross_hosts(tmp_path, hosts, slots, tp, output):
    source = write_rows(tmp_path / "in.jsonl", mixed(2000))
    options = ["--tp", tp, "--input", source, "--output", f"{tmp_path}/{output}", "--stats", tmp_path / "stats.json"]
    code, errors = finish(hosts, slots, *EMBED, *SMALL_CHUNKS, *options)
    assert code == 0, errors
    assert_same_vectors(np.load(tmp_path / output.replace("/", "/in.npy")), undisturbed(source))
    ranks = json.loads((tmp_path / "stats.json").read_text())["ranks"]
    assert [rank["host"] for rank in ranks] == (sorted(hosts.names * slots) if tp > 1 else hosts.names * slots)
    assert all(rank["seconds"]["compute"] > 0 for rank in ranks)


@pytest.mark.parametrize("hidden", ["model", "in", "out"])
def test_what_only_rank_0_sees_is_reported_with_the_host(tmp_path, hosts, hidden):
    write_rows(tmp_path / "in/a.jsonl", ["a"])
    (tmp_path / "out").mkdir()
    hosts.hide_from_second_host(tmp_path / hidden, f"touch {tmp_path}/{hidden}/.job")
    options = ["--model", write_model(tmp_path / "model"), "--input", tmp_path / "in", "--output", tmp_path / "out"]
    code, errors = finish(hosts, 1, "embed", "--pooling", "mean", *options)
    assert code == 1
    (line,) = (line for line in errors.splitlines() if line.startswith("bert_dist: "))
    assert line.startswith(f"bert_dist: rank 1 on {hosts.names[1]}: ")
    assert str(tmp_path / hidden) in line


@pytest.mark.parametrize("tp", [1, 2])
def test_a_cut_link_ends_the_job_and_loses_nothing(tmp_path, hosts, tp):
    # If the second host holds no chunk at the cut, the first works on alone. The last row keeps it from finishing.
    records = mixed(12000)
    source, output = write_rows(tmp_path / "in.jsonl", [*records, {"text": None}]), tmp_path / "out.npy"
    arguments = [*EMBED, *SMALL_CHUNKS, "--tp", tp, "--input", source, "--output", output, "--timeout", 3]
    with launch(hosts, 1, *arguments) as job:
        wait_until(lambda: journalled_rows(output) > 1000)
        hosts.set_link("down")
        code, errors = job.finish()
    assert code != 0
    assert f"rank 1 on {hosts.names[1]} has been silent" in errors
    hosts.set_link("up")
    write_rows(source, records)
    kept = journalled_rows(output)
    code, errors = finish(hosts, 1, *arguments)
    assert code == 0, errors
    assert f"{kept} rows were done earlier" in errors
    assert_same_vectors(np.load(output), undisturbed(source))
