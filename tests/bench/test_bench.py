"""`bench`. No test compares a time with a limit: they check counts, and how the figures follow from each other."""

import itertools
import json
import os
import re
import subprocess
from html.parser import HTMLParser
from pathlib import Path
from types import SimpleNamespace
from xml.etree import ElementTree

import pytest
from command import refusal, rows, run, write_rows
from cuda.test_cuda import emulated, needs_emulator
from jobs.models import write_model

TINY = ("bench", "--model", "random:tiny", "--seconds", 0.001)
ON_CPU = (*TINY, "--device", "cpu", "--dtype", "fp32", "--threads", 1)
HIDDEN, INNER, LAYERS = 96, 384, 2
STORED = Path(__file__).parent / "stored"


def bench(folder, *options, **settings):
    result = run(*options, "--json", folder / "bench.json", **settings)
    return SimpleNamespace(text=result.stdout, errors=result.stderr, **json.loads((folder / "bench.json").read_text()))


def mesh(result):
    return "{dp}x{pp}x{tp}".format(**result)


def case(result):
    return f"{mesh(result)} {result['rows']}x{result['length']} {result['scaling']}"


def batch_rows(result):
    return result["rows"] * {"strong": 1, "replica": result["dp"], "weak": result["ranks"]}[result["scaling"]]


def kernels(result, prefix):
    return [kernel for kernel in result["kernels"] if kernel["name"].startswith(prefix)]


@pytest.fixture(scope="module")
def sweep(tmp_path_factory):
    """Every mesh of up to four ranks, with all three files."""
    folder = tmp_path_factory.mktemp("sweep")
    options = ["--meshes", "all", "--scaling", "both", "--shapes", "3x8", "--sequence-parallel", "no"]
    options += ["--overlap", "no", "--html", folder / "page.html", "--trace", folder / "trace.json"]
    report = bench(folder, *ON_CPU, *options, ranks=4)
    report.page = (folder / "page.html").read_text()
    report.events = json.loads((folder / "trace.json").read_text())["traceEvents"]
    return report


def test_all_meshes_come_in_order_of_ranks(sweep):
    wanted = ["1x1x1", "2x1x1", "1x1x2", "1x2x1", "3x1x1", "1x1x3", "4x1x1", "2x1x2", "1x1x4", "2x2x1", "1x2x2"]
    assert [mesh(r) for r in sweep.results if r["scaling"] == "weak"] == wanted
    assert [mesh(r) for r in sweep.results if r["scaling"] == "strong"] == [m for m in wanted if m != "4x1x1"]
    assert "strong scaling leaves out 3x8" in sweep.errors


def test_the_default_sweep_grows_one_axis_at_a_time(tmp_path):
    report = bench(tmp_path, *ON_CPU, "--shapes", "1x8", ranks=3)
    assert [mesh(r) for r in report.results] == ["1x1x1", "2x1x1", "1x1x2", "1x2x1", "3x1x1", "1x1x3"]


def test_figures_follow_from_each_other(sweep):
    for r in sweep.results:
        base = next(b for b in sweep.results if b["scaling"] == r["scaling"])
        rate, lowest, highest = (r[f"{which}tokens_per_second"] for which in ("", "lowest_", "highest_"))
        assert r["median_seconds"] <= r["p99_seconds"], case(r)
        assert 0 < lowest <= rate <= highest, case(r)
        derived = {
            "spread": (highest - lowest) / rate,
            "rows_per_second": rate / r["length"],
            "device_hours_per_million_rows": r["ranks"] * 1e6 / r["rows_per_second"] / 3600,
            "efficiency": rate / r["ranks"] / base["tokens_per_second"],
            "relative_time": r["median_seconds"] / base["median_seconds"],
            "compute_share": 1 - r["communication_share"] - r["waiting_share"],
            "rank_bytes": max(rank["weight_bytes"] + rank["activation_bytes"] for rank in r["by_rank"]),
        }
        assert {key: r[key] for key in derived} == pytest.approx(derived, rel=1e-6, abs=1e-8), case(r)
        assert len(r["by_rank"]) == r["ranks"], case(r)
        communicates = r["ranks"] > r["dp"]
        assert (r["communication_share"] > 0) == (r["bus_bytes_per_second"] is not None) == communicates, case(r)


def test_the_rate_counts_every_replica(sweep):
    """Below 100 runs p99 is the longest time, and no round is slower than if each of its batches took that long."""
    for r in sweep.results:
        if r["pp"] == 1 and r["runs"] * r["dp"] < 100:
            floor = batch_rows(r) * r["length"] / r["p99_seconds"]
            assert r["lowest_tokens_per_second"] >= floor * (1 - 1e-6), case(r)


def test_kernels_count_their_work_and_their_share_of_the_limit(sweep):
    for r in sweep.results:
        tokens = -(-batch_rows(r) // r["dp"]) * r["length"]
        if r["ranks"] == r["dp"]:
            products = 2 * tokens * LAYERS * HIDDEN * (4 * HIDDEN + 2 * INNER)
            assert sum(k["flops"] for k in kernels(r, "linear")) == products, case(r)
            assert kernels(r, "attention")[0]["flops"] == 4 * tokens * LAYERS * HIDDEN * r["length"], case(r)
        assert sum(k["share"] for k in r["kernels"]) == pytest.approx(1), case(r)
        for k in kernels(r, "linear"):
            least = {
                "compute": k["flops"] / sweep.limits["flops_per_second"],
                "memory": k["bytes"] / sweep.limits["bytes_per_second"],
            }
            assert k["limit"] == max(least, key=least.get), case(r)
            assert k["limit_share"] == pytest.approx(least[k["limit"]] / k["seconds"]), case(r)


def test_bytes_sent_are_those_of_the_reduces(sweep):
    for r in sweep.results:
        if r["pp"] == 1:
            reduced = batch_rows(r) * r["length"] * HIDDEN * 4 * (2 * LAYERS + 1)
            assert sum(rank["sent_bytes"] for rank in r["by_rank"]) == 2 * (r["tp"] - 1) * reduced, case(r)


def test_the_table_shows_the_same_figures_and_labels_predictions(sweep):
    lines = [line.split() for line in sweep.text.splitlines() if line.lstrip().startswith("3x8")]
    assert len(lines) == len(sweep.results) == sweep.text.count("predicted ms")
    for line, r in zip(lines, sweep.results, strict=True):
        assert float(line[2]) == pytest.approx(1e3 * r["median_seconds"], abs=6e-4), case(r)
        assert float(line[4]) == pytest.approx(r["tokens_per_second"], abs=0.6), case(r)
        assert float(line[-1]) == pytest.approx(1e3 * r["predicted_seconds"], abs=6e-4), case(r)
    assert re.search(r"% of limit.*\n(.*\n)*.* attention\n", sweep.text)


def test_ranks_on_one_core_are_flagged(tmp_path):
    core = {min(os.sched_getaffinity(0))}
    settings = {
        "env": {"OMPI_MCA_hwloc_base_binding_policy": "none"},
        "preexec_fn": lambda: os.sched_setaffinity(0, core),
    }
    report = bench(tmp_path, *ON_CPU, "--shapes", "1x8", "--meshes", "2x1x1,1x1x1", ranks=2, **settings)
    assert [(mesh(r), r["shared"]) for r in report.results] == [("1x1x1", False), ("2x1x1", True)]
    assert report.text.count("share a core") == 1


@needs_emulator
def test_ranks_on_one_gpu_are_flagged_and_their_transfers_counted(tmp_path):
    options = ["--device", "cuda", "--shapes", "2x4", "--meshes", "1x1x1,1x1x2,1x2x1", "--trace", tmp_path / "trace"]
    report = bench(tmp_path, *TINY, *options, ranks=2, env=emulated(90, BERT_DIST_PATHS="none"))
    found = [(mesh(r), r["shared"], r["by_rank"][-1]["sent_bytes"] > 0) for r in report.results]
    assert found == [("1x1x1", False, False), ("1x1x2", True, True), ("1x2x1", True, True)]
    assert_slices_nest(json.loads((tmp_path / "trace").read_text())["traceEvents"])


def test_tp_gives_that_one_mesh_and_overlapped_lanes_are_traced_apart(tmp_path):
    options = ["--shapes", "1x8,3x40", "--tp", 2, "--overlap", "--trace", tmp_path / "trace.json"]
    report = bench(tmp_path, *ON_CPU, *options, ranks=4)
    assert [case(r) for r in report.results] == ["2x1x2 1x8 replica", "2x1x2 3x40 replica"]
    assert all(r["overlap"] and r["efficiency"] is None for r in report.results)
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    assert len({(e["pid"], e["tid"]) for e in events if e.get("cat") == "collective"}) == 8
    assert_slices_nest(events)


def test_one_rank_of_a_split_model_does_its_share_and_sends_nothing(tmp_path):
    report = bench(tmp_path, *ON_CPU, "--shapes", "4x16", "--as-rank-of", "3,2")
    assert [(r["tp"], r["collectives_left_out"]) for r in report.results] == [(1, False), (2, True), (3, True)]
    flops = [sum(k["flops"] for k in r["kernels"]) * r["tp"] for r in report.results]
    assert flops == [flops[0]] * 3
    assert [[rank["sent_bytes"] for rank in r["by_rank"]] for r in report.results] == [[0]] * 3
    assert report.text.count("collectives are left out") == 2


def test_a_mesh_that_does_not_fit_is_left_out(tmp_path):
    options = ["--shapes", "1x8", "--meshes", "1x1x1,1x1x2", "--rank-memory", 10]
    report = bench(tmp_path, *ON_CPU, *options, ranks=2)
    assert [(mesh(r), r["baseline_ranks"]) for r in report.results] == [("1x1x2", 2)]
    assert "data 1 x tensor 1 is left out" in report.errors


def test_the_users_rows_are_tokenised_as_a_job_does(tmp_path):
    source = write_rows(tmp_path / "in.jsonl", [{"body": "a b " * n, "title": "c"} for n in range(1, 21)])
    reading = ["--input", source, "--text-field", "body", "--limit", 15]
    lengths = [len(row["input_ids"]) for row in rows("tokenize", "--model", "random:tiny", *reading)]
    mean = sum(lengths) / 15
    report = bench(tmp_path, *ON_CPU, *reading, "--meshes", "1x1x1,2x1x1", ranks=2)
    assert report.input == {"rows": 15, "mean_tokens": pytest.approx(mean)}
    assert [r["rows"] for r in report.results] == [1, int(1024 / mean)] * 2

    for r in bench(tmp_path, *ON_CPU, *reading, "--shapes", "15x10,30x64").results:
        cut_mean = sum(min(length, r["length"]) for length in lengths) / 15
        assert r["tokens_per_second"] / r["rows_per_second"] == pytest.approx(cut_mean), case(r)


def assert_slices_nest(events):
    slices = sorted((e["tid"], round(1e3 * e["ts"]), -round(1e3 * e["dur"])) for e in events if e["ph"] == "X")
    for _, thread in itertools.groupby(slices, key=lambda s: s[0]):
        open_ends = []
        for _, start, negative_length in thread:
            open_ends = [end for end in open_ends if end > start]
            assert start >= 0 >= negative_length
            assert all(start - negative_length <= end for end in open_ends)
            open_ends.append(start - negative_length)


def assert_reduces_coincide(events, ranks):
    """No rank can finish an all-reduce before all have started it."""
    reduces = [[e for e in events if e["name"] == "all-reduce" and e["pid"] == rank + 1] for rank in range(ranks)]
    assert len(reduces[0]) == 2 * LAYERS + 1
    for peers in zip(*reduces, strict=True):
        assert max(e["ts"] for e in peers) <= min(e["ts"] + e["dur"] for e in peers)


def test_the_trace_has_every_ranks_steps_on_one_clock(sweep):
    names = [e["args"]["name"] for e in sweep.events if e["name"] == "process_name"]
    assert names == [f"rank {rank} on {host['host']}" for rank, host in enumerate(sweep.ranks)]
    assert_slices_nest(sweep.events)
    batches = [e for e in sweep.events if e.get("cat") == "batch"]
    assert len(batches) == sum(r["ranks"] for r in sweep.results) - 1
    spans = [e for e in batches if e["name"].startswith("data 1 x tensor 4, 3x8 in all")]
    start, end = min(e["ts"] for e in spans), max(e["ts"] + e["dur"] for e in spans)
    assert_reduces_coincide([e for e in sweep.events if start <= e.get("ts", -1) <= end], 4)


def test_clocks_that_differ_are_aligned(tmp_path):
    if subprocess.run("unshare --time --fork true", shell=True, capture_output=True).returncode:
        pytest.skip("no time namespaces")
    skewed = ["sh", "-c", 'exec unshare --time --monotonic $((OMPI_COMM_WORLD_RANK * 1000)) --fork "$@"', "sh"]
    run(*ON_CPU, "--shapes", "1x8", "--tp", 2, "--trace", tmp_path / "trace.json", ranks=2, prefix=skewed)
    first, second = (
        e for e in json.loads((tmp_path / "trace.json").read_text())["traceEvents"] if e.get("cat") == "batch"
    )
    assert abs(first["ts"] - second["ts"]) < 100e6


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.attributes, self.texts = set(), set(), []
        self.feed(text)

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)
        self.attributes |= {name for name, _ in attrs}

    def handle_data(self, data):
        self.texts.append(data)


def test_the_page_stands_alone_and_its_plots_are_labelled(sweep):
    page = Page(sweep.page)
    assert not page.tags & {"script", "link", "img", "iframe"}
    assert not page.attributes & {"src", "href"}
    plots = [ElementTree.fromstring(svg) for svg in re.findall(r"<svg.*?</svg>", sweep.page, re.DOTALL)]
    assert len(plots) == 6
    assert not re.search(r"\b(nan|inf)\b", sweep.page)
    labels = {element.text for element in plots[0].findall(".//{*}text")}
    assert {"ranks", "ideal", "predicted", "data parallel", "tensor parallel", "pipeline", "mixed"} <= labels
    assert len(plots[0].findall("{*}g")) == sum(r["scaling"] == "strong" for r in sweep.results)


def test_a_models_name_stays_text(tmp_path):
    folder = tmp_path / '<b>"R&D" %s'
    write_model(folder)
    options = ["--model", folder, "--shapes", "1x4", "--seconds", 0.001, "--html", tmp_path / "page.html"]
    assert bench(tmp_path, "bench", "--device", "cpu", *options).model == str(folder)
    page = Page((tmp_path / "page.html").read_text())
    assert "b" not in page.tags
    assert page.texts.count(str(folder)) == 2


def members(value, path=""):
    if isinstance(value, dict):
        return set().union(*(members(item, f"{path}.{key}") for key, item in value.items()))
    if isinstance(value, list):
        return set().union(*(members(item, path) for item in value))
    return set() if value is None else {(path, "number" if type(value) in (int, float) else type(value).__name__)}


def test_stored_reports_keep_their_members_and_are_known_as_ours(sweep, tmp_path):
    stored = (STORED / "1" / "bench.json").read_text()
    assert members(json.loads(stored)) <= members(vars(sweep))
    (tmp_path / "bench.json").write_text(stored)
    assert bench(tmp_path, *ON_CPU, "--shapes", "1x8").version == 1


def test_earlier_files_are_replaced_and_others_only_on_request(tmp_path):
    paths = {option: tmp_path / option[2:] for option in ("--json", "--html", "--trace")}
    for option, path in paths.items():
        path.write_text("notes")
        assert "already exists" in refusal(*TINY, option, path, code=2), option
        assert path.read_text() == "notes"
    options = [*ON_CPU, "--shapes", "1x8", *itertools.chain(*paths.items())]
    run(*options, "--overwrite")
    run(*options)
    assert all("bert_dist" in path.read_text() for path in paths.values())


@pytest.mark.parametrize(
    ("options", "code", "message"),
    [
        (["--shapes", "1x8,"], 2, "--shapes takes"),
        (["--shapes", "4096x4096"], 2, "--shapes takes"),
        (["--seconds", "nan"], 2, "--seconds takes"),
        (["--meshes", "1x1"], 2, "--meshes takes"),
        (["--meshes", "1x1x2"], 2, "needs more ranks"),
        (["--meshes", "all", "--tp", 1], 2, "in one way"),
        (["--tp", 2], 2, "does not divide"),
        (["--as-rank-of", "2x"], 2, "--as-rank-of takes"),
        (["--as-rank-of", 99], 2, "cannot run as"),
        (["--rank-memory", 1], 1, "a rank needs"),
        (["--json", "-"], 2, "a file's name"),
        (["--json", "absent/out"], 1, "cannot write absent/out"),
        (["--html", "."], 1, "it is a folder"),
        (["--json", "out", "--trace", "./out"], 2, "the same file"),
        (["--input", "in.jsonl", "--html", "link", "--overwrite"], 2, "also an input"),
        (["--input", "in.jsonl"], 1, "in.jsonl:2"),
        (["--input", "empty.txt"], 1, "no rows"),
    ],
)
def test_refusals(tmp_path, options, code, message):
    write_rows(tmp_path / "in.jsonl", ["good", {"text": None}])
    (tmp_path / "empty.txt").touch()
    (tmp_path / "link").symlink_to("in.jsonl")
    assert message in refusal(*ON_CPU, *options, code=code, cwd=tmp_path)
    assert len(list(tmp_path.iterdir())) == 3
