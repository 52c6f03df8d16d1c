"""Fetching into the Hugging Face cache."""

import base64
import hashlib
import itertools
import os
import shutil
import ssl
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from checkpoint.mock_hub import COMMIT, MockHub, etag_of
from checkpoint.support import (
    MEAN,
    block,
    dense,
    encoded,
    load,
    picked,
    plain,
    refused,
    safetensors,
    sentence,
    sharded,
    values,
    write,
)
from checkpoint.torch_files import STORED, dictionary, only_pickle, unzipped, view, zipped

# By name, so that it reads the environment now and not once a test has changed it.
from huggingface_hub import _CACHED_NO_EXIST, constants, hf_hub_download, scan_cache_dir, try_to_load_from_cache

NAME = "owner/model"
NEEDED = encoded(
    sentence(("Dense", "2 Dense#"), ("Normalize", "unit")) | dense("2 Dense#", 8, 4) | {"tokenizer_config.json": {}}
)
UNUSED = {"README.md": b"hello", "pytorch_model.bin": b"PK", "onnx/model.onnx": b"graph"}
REPOSITORY = Path("cache/models--owner--model")
SNAPSHOT = REPOSITORY / "snapshots" / COMMIT


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """A mock hub, with an empty cache and home in the working folder, and none of the user's settings."""
    for variable in list(os.environ):
        if variable.startswith(("HF_", "HUGGING", "TRANSFORMERS_", "SENTENCE_", "XDG_")) or variable.lower().endswith(
            "_proxy"
        ):
            monkeypatch.delenv(variable)
    monkeypatch.chdir(tmp_path)
    with MockHub(NEEDED | UNUSED) as server:
        monkeypatch.setenv("HF_ENDPOINT", server.url + "/")
        monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path / "cache"))
        monkeypatch.setenv("HOME", str(tmp_path / "home"))
        yield server


def env(**variables):
    return {name: value for name, value in (os.environ | variables).items() if value is not None}


def offline():
    return env(HF_HUB_OFFLINE="1")


def files_under(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def fill_with_huggingface_hub(hub, names):
    for name in names:
        hf_hub_download(NAME, name, cache_dir="cache", endpoint=hub.url, token=False)
    hub.requests.clear()


def drafts():
    return list(Path("cache").rglob("*.incomplete"))


@pytest.mark.parametrize("bare", [False, True], ids=["hub", "mirror"])
def test_fetches_what_is_needed_and_then_nothing(hub, bare):
    hub.bare = bare
    model = load(NAME)
    assert (model["source"], model["pinned"], model["notices"]) == (str(SNAPSHOT.resolve()), f"{NAME}@{COMMIT}", "")
    assert hub.downloads() == sorted(NEEDED)

    def stamps():
        return {path: path.lstat().st_ctime_ns for path in Path("cache").rglob("*")}

    hub.requests.clear()
    before = stamps()
    assert load(NAME) == load(model["pinned"]) == load(NAME, env=offline()) == model
    assert hub.requests == []
    assert stamps() == before, "a full cache may be read-only"


def test_weights_only_on_request(hub):
    load(NAME, weights=False)
    assert hub.downloads() == sorted(name for name in NEEDED if not name.endswith(".safetensors"))
    refused(NAME, env=offline(), saying=["HF_HUB_OFFLINE", "model.safetensors"])
    load(NAME)
    assert hub.downloads() == sorted(NEEDED)


def test_shards(hub):
    hub.files = encoded(plain() | sharded(one={"a": values(3), "b": values(1)}, two={"c": values(2)}))
    assert (load(NAME, block("c", (2,)))["tensors"][0] == values(2)).all()
    assert hub.downloads() == sorted(hub.files)


def test_the_older_tokenizer_files(hub):
    hub.files = encoded(plain() | {"added_tokens.json": {"kettle": 8}, "special_tokens_map.json": {"sep_token": "pot"}})
    assert load(NAME, text="kettle")["ids"] == [2, 8, 7]


@pytest.mark.parametrize(("config", "words"), [({"model_type": "albert"}, "albert"), ({"vocab_size": 7}, "tokenizer")])
@pytest.mark.parametrize("weights", ["model.safetensors", "pytorch_model.bin"])
def test_a_refused_model_costs_no_weights(hub, config, words, weights):
    hub.files = encoded(plain(**config) | {"model.safetensors": None, weights: "any"})
    refused(NAME, saying=[words])
    assert weights not in hub.downloads()


def test_pickles_where_there_are_no_safetensors(hub):
    pickled = dictionary(w=view())
    files = NEEDED | only_pickle(unzipped(pickled), "2 Dense#/") | only_pickle(None)
    hub.files = encoded(
        files | {"pytorch_model.bin.index.json": {"weight_map": {"w": "1.bin"}}, "1.bin": zipped(pickled)}
    )
    for environment in (env(), offline()):
        model = load(NAME, block("w", (4, 6)), block("module.2.w", (4, 6)), env=environment)
        assert ([tensor.tobytes() for tensor in model["tensors"]], model["notices"]) == ([STORED.tobytes()] * 2, "")
    assert hub.downloads() == sorted(hub.files)


def test_huggingface_hub_reads_our_cache(hub):
    load(NAME)
    shutil.move("cache", "moved")
    for name, content in NEEDED.items():
        path = hf_hub_download(NAME, name, cache_dir="moved", local_files_only=True)
        assert Path(path).read_bytes() == content
    assert try_to_load_from_cache(NAME, "tokenizer.json", "moved") is _CACHED_NO_EXIST
    scan = scan_cache_dir("moved")
    assert (scan.warnings, [(repo.nb_files, list(repo.refs)) for repo in scan.repos]) == ([], [(len(NEEDED), ["main"])])


def test_a_cache_that_transformers_filled_is_completed(hub):
    fill_with_huggingface_hub(hub, plain())
    assert load(NAME)["modules"][-1] == "normalize"
    assert hub.downloads() == sorted(NEEDED.keys() - plain().keys())


@pytest.mark.parametrize("name", ["tokenizer_config.json", "sentence_bert_config.json", "pool/config.json"])
def test_settings_that_the_cache_lacks_are_not_guessed(hub, name):
    fill_with_huggingface_hub(hub, NEEDED.keys() - {name})
    refused(NAME, env=offline(), saying=[name, "HF_HUB_OFFLINE"])


def test_a_hub_that_fails_at_first_is_asked_again(hub):
    fill_with_huggingface_hub(hub, NEEDED.keys() - {"model.safetensors"})
    hub.answers = {"config.json": iter([(503,)] * 2)}
    assert load(NAME)["notices"] == ""
    assert files_under(SNAPSHOT) == NEEDED


@pytest.mark.parametrize("lists", [True, False])
def test_one_bare_404_changes_nothing(hub, lists):
    hub.lists, hub.answers = lists, {"modules.json": iter([(404,)])}
    assert load(NAME)["modules"][-1] == "normalize"


def test_a_listed_file_that_is_not_served(hub):
    hub.answers = {"modules.json": itertools.repeat((404,))}
    refused(NAME, saying=["has modules.json", "404"])
    hub.answers = {}
    assert load(NAME)["modules"][-1] == "normalize"


def test_absence_without_proof_is_said_and_not_cached(hub):
    hub.bare, hub.lists, hub.answers = True, False, {"modules.json": itertools.repeat((404,))}
    assert "no modules.json" in load(NAME)["notices"]
    assert not (REPOSITORY / ".no_exist").exists()
    hub.answers = {}
    assert load(NAME)["modules"][-1] == "normalize"


@pytest.mark.parametrize("bare", [False, True], ids=["hub", "mirror"])
def test_the_empty_marks_of_0_2_0_are_checked_once(hub, bare):
    fill_with_huggingface_hub(hub, plain())
    marks = REPOSITORY / ".no_exist" / COMMIT
    write(marks, {"modules.json": "", "adapter_config.json": ""})
    hub.bare = bare
    assert load(NAME)["modules"][-1] == "normalize"
    assert not (marks / "modules.json").exists()
    hub.requests.clear()
    load(NAME)
    assert hub.requests == []


def test_a_listing_in_the_cache_says_what_exists(hub):
    def list_files(names):
        write(REPOSITORY, {f"trees/{COMMIT}.json": {"format_version": 1, "files": {name: {} for name in names}}})

    fill_with_huggingface_hub(hub, plain())
    list_files(NEEDED)
    refused(NAME, env=offline(), saying=["lacks modules.json", "HF_HUB_OFFLINE"])
    list_files(plain())
    assert (load(NAME)["notices"], hub.requests) == ("", [])


def test_a_damaged_cache_is_repaired(hub):
    load(NAME)
    (SNAPSHOT / "modules.json").resolve().unlink()
    refused(NAME, env=offline(), saying=["lacks modules.json"])
    (REPOSITORY / "refs/main").write_text("../..")
    load(NAME)
    assert (files_under(SNAPSHOT), (REPOSITORY / "refs/main").read_text()) == (NEEDED, COMMIT)


@pytest.mark.parametrize("name", ["config.json", "model.safetensors"])
def test_a_cut_blob_is_fetched_again(hub, name):
    load(NAME)
    (SNAPSHOT / name).write_bytes(NEEDED[name][:40])
    refused(NAME, env=offline(), saying=[name, "hash", "HF_HUB_OFFLINE"])
    assert f"{name} of {NAME} is damaged" in load(NAME)["notices"]
    assert files_under(SNAPSHOT) == NEEDED


def test_a_blob_is_checked_before_it_is_linked(hub):
    weights = NEEDED["model.safetensors"]
    write(REPOSITORY / "blobs", {etag_of("model.safetensors", weights): weights[:-8] + bytes(8)})
    load(NAME)
    assert files_under(SNAPSHOT) == NEEDED


def test_two_hosts_whose_locks_are_local(hub):
    """The second begins while the first is half way, and is still half way when the first ends."""
    halfway, may_go_on = [threading.Event(), threading.Event()], [threading.Event(), threading.Event()]
    hub.faults = (lambda host=host: (halfway[host].set(), may_go_on[host].wait(60)) for host in range(2))
    with ThreadPoolExecutor(2) as pool:
        runs = []
        for event in halfway:
            runs.append(pool.submit(load, NAME))
            assert event.wait(60)
            shutil.rmtree("cache/.locks")
        for event, run in zip(may_go_on, runs, strict=True):
            event.set()
            run.result()
            assert files_under(SNAPSHOT) == NEEDED
    assert drafts() == []


def test_the_drafts_of_killed_runs_are_removed(hub):
    etag = etag_of("model.safetensors", NEEDED["model.safetensors"])
    old, recent, foreign = (f"{etag}.{tag}.incomplete" for tag in ("bert_dist-1", "bert_dist-2", "0a1b2c3d"))
    blobs = write(REPOSITORY / "blobs", dict.fromkeys([old, recent, foreign], "cut"))
    os.utime(blobs / old, (0, 0))
    meanwhile = []
    hub.faults = iter([lambda: meanwhile.extend([(blobs / old).exists(), (blobs / recent).exists()])])
    load(NAME)
    assert (meanwhile, drafts()) == ([False, True], [blobs / foreign])


def test_a_cache_without_links(hub):
    load(NAME, env=env(HF_HUB_DISABLE_SYMLINKS="1"))
    assert (files_under(SNAPSHOT), files_under(REPOSITORY / "blobs")) == (NEEDED, {})
    assert not any(path.is_symlink() for path in SNAPSHOT.rglob("*"))
    load(NAME, env=offline())


def test_processes_at_once_fetch_each_file_once(hub):
    hub.faults = itertools.repeat(lambda: time.sleep(0.2))
    with ThreadPoolExecutor(6) as pool:
        assert {model["pinned"] for model in pool.map(load, [NAME] * 6)} == {f"{NAME}@{COMMIT}"}
    assert hub.downloads() == sorted(NEEDED)


def test_a_large_file_gets_a_notice(hub):
    hub.files["model.safetensors"] = safetensors({"w": values(3_000_000)})
    assert load(NAME)["notices"] == f"notice: downloading model.safetensors of {NAME} (12 MB)\n"


@pytest.mark.parametrize(
    ("argument", "ref"),
    [("model", "models--model/refs/main"), (f"{NAME}@refs/pr/1", "models--owner--model/refs/refs/pr/1")],
)
def test_names_and_revisions(hub, argument, ref):
    assert load(argument)["pinned"] == f"{argument.partition('@')[0]}@{COMMIT}"
    assert Path("cache", ref).read_text() == COMMIT


def test_a_name_without_its_owner(hub):
    hub.model = "sentence-transformers/mini"
    assert load("mini")["pinned"] == f"{hub.model}@{COMMIT}"
    hub.requests.clear()
    assert (load("mini")["pinned"], hub.requests) == (f"{hub.model}@{COMMIT}", [])
    refused("maxi", saying=["no model maxi", "no model sentence-transformers/maxi"])


def test_a_folder_comes_before_a_name(hub):
    write(Path(NAME), plain())
    assert (load(NAME)["pinned"], hub.requests) == (NAME, [])


@pytest.mark.parametrize(
    ("variables", "cache"),
    [
        ({}, "home/.cache/huggingface/hub"),
        ({"XDG_CACHE_HOME": "xdg"}, "xdg/huggingface/hub"),
        ({"XDG_CACHE_HOME": "xdg", "HF_HOME": "~/hf"}, "home/hf/hub"),
        ({"HF_HOME": "hf", "HF_HUB_CACHE": "mine"}, "mine"),
        ({"HF_HUB_CACHE": "mine", "SENTENCE_TRANSFORMERS_HOME": "~/st"}, "home/st"),
    ],
)
def test_where_the_cache_is(hub, variables, cache):
    source = load(NAME, env=env(**{"HF_HUB_CACHE": None} | variables))["source"]
    assert Path(source).resolve().parents[2] == Path(cache).resolve()


def test_the_usual_cache_serves_beside_that_of_sentence_transformers(hub):
    assert load(NAME) == load(NAME, env=offline() | {"SENTENCE_TRANSFORMERS_HOME": "st"})


def test_a_cache_that_cannot_be_written(hub):
    Path("cache").write_text("a file in the way")
    refused(NAME, saying=["cannot create the folder", "HF_HUB_CACHE"])


@pytest.mark.parametrize("stored", [False, True], ids=["variable", "file"])
def test_the_token_goes_to_the_hub_alone(hub, stored):
    hub.token = "hf_example"
    refused(NAME, saying=["private", "HF_TOKEN", "401"])
    write(Path("home/.cache/huggingface"), {"token": "hf_example\n" if stored else "hf_older"})
    with MockHub(hub.files) as hub.store:
        hub.store.headers = {"ETag": '"of-the-store"', "X-Repo-Commit": None}
        load("model", env=env(HF_TOKEN=None if stored else hub.token))
    assert "model.safetensors" in hub.store.downloads()
    assert {headers["Authorization"] for _, _, headers in hub.store.requests} == {None}


@pytest.mark.parametrize(("profile", "sent"), [("work", "Bearer hf_work"), ("wor", None), ("bare", None)])
def test_a_profile_has_its_own_token_or_none(hub, profile, sent):
    stored = "[oauth-bare]\n\n[work]\nhf_token = hf_other\n\n[oauth-work]\nrefresh_token = r\nhf_token = hf_work\n"
    write(Path("home/.cache/huggingface"), {"token": "hf_default", "stored_tokens": stored})
    notices = load(NAME, env=env(HF_PROFILE=profile, HF_TOKEN="hf_variable"))["notices"]
    assert {headers["Authorization"] for _, _, headers in hub.requests} == {sent}
    assert ("HF_PROFILE" in notices) == (sent is None)


def test_a_password_in_the_endpoint_is_sent_and_never_shown(hub):
    secret = env(HF_ENDPOINT=hub.url.replace("//", "//ann:sesame@"), HF_TOKEN="hf_example")
    for refusal in [(401,), (403, {"X-Error-Code": "GatedRepo"}), (404,), (400,), (200,)]:
        hub.refusal = refusal
        assert "sesame" not in refused("owner/other", env=secret, saying=[hub.url])
    with MockHub(hub.files) as hub.store:
        load(NAME, env=secret)
    basic = "Basic " + base64.b64encode(b"ann:sesame").decode()
    assert {headers["Authorization"] for _, _, headers in hub.requests} == {basic}
    assert {headers["Authorization"] for _, _, headers in hub.store.requests} == {None}
    malformed = env(HF_ENDPOINT=hub.url.replace("//", "//ann:ses ame@"))
    assert "ses" not in refused("owner/other", env=malformed, saying=[hub.url])


def test_a_folder_of_authorities(hub):
    certificate = "req -x509 -newkey ed25519 -nodes -keyout key -out cert.pem -subj /CN=hub"
    for words in (f"{certificate} -addext subjectAltName=IP:127.0.0.1", "rehash ."):
        subprocess.run(["openssl", *words.split()], check=True, capture_output=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain("cert.pem", "key")
    with MockHub(hub.files, tls) as secure:
        refused(NAME, env=env(HF_ENDPOINT=secure.url), saying=["certificate"])
        load(NAME, env=env(HF_ENDPOINT=secure.url, SSL_CERT_DIR=os.getcwd()))


def test_a_token_cannot_add_a_header(hub):
    message = refused(NAME, env=env(HF_TOKEN="hf_example\r\nX-Extra: 1"), saying=["HF_TOKEN", "line break"])
    assert "hf_example" not in message
    assert hub.requests == []


UNAVAILABLE = {
    "a mistyped folder": ("models/bret", {}, "models/bret: no such folder exists", "has no model"),
    "an unknown name on a mirror": ("owner/other", {"refusal": (404,)}, "no such folder exists", "404"),
    "a gated model": ("owner/other", {"refusal": (403, {"X-Error-Code": "GatedRepo"})}, "gated", "HF_TOKEN"),
    "a hub in trouble": ("owner/other", {"refusal": (503,)}, "HTTP 503"),
    "an unknown revision": (f"{NAME}@v9", {}, "no revision v9"),
    "an unknown commit on a mirror": (f"{NAME}@{'f' * 40}", {"bare": True}, "f" * 40, "404"),
    "a loop of redirects": ("model", {"renamed": {"model": "model"}}, "redirects"),
    "a redirect to a file": ("owner/other", {"refusal": (302, {"Location": "file:///absent"})}, "protocol"),
    "no commit": (NAME, {"headers": {"X-Repo-Commit": None}}, "X-Repo-Commit"),
    "a commit that leaves": (NAME, {"headers": {"X-Repo-Commit": "../../../" + "a" * 31}}, "X-Repo-Commit"),
    "an etag that leaves": (NAME, {"headers": {"ETag": '"../../../escaped"'}}, "ETag"),
}


@pytest.mark.parametrize("case", UNAVAILABLE)
def test_unavailable(hub, case):
    argument, behaviour, *words = UNAVAILABLE[case]
    vars(hub).update(behaviour)
    refused(argument, saying=words)
    assert list(Path().iterdir()) == []


@pytest.mark.parametrize("argument", ["", "./bret", "../bret", "a/b/c", "bret/", "a/..", "a--b", "a b", "a?b", "a\nb"])
def test_what_cannot_be_a_name_is_a_missing_folder(hub, argument):
    refused(argument, saying=[f"{argument}: no such folder exists"])
    assert hub.requests == []


@pytest.mark.parametrize("revision", ["", "..", "../../x", "/x", "main\r\nX-Extra: 1"])
def test_impossible_revisions(hub, revision):
    refused(f"{NAME}@{revision}", saying=["not a branch"])
    assert hub.requests == []


@pytest.mark.parametrize(
    "files",
    [sentence(("Dense", "../../../../escaped")), plain() | sharded(**{"../../../../escaped": {"a": values(1)}})],
    ids=["module", "shard"],
)
def test_paths_from_the_server_stay_inside(hub, files):
    hub.files = encoded(files)
    refused(NAME, saying=["not inside the folder"])
    assert [name for _, name, _ in hub.requests if "escaped" in name] == []


def test_offline_with_an_empty_cache(hub):
    refused(NAME, env=offline(), saying=["no such folder exists", "HF_HUB_OFFLINE"])
    assert hub.requests == []


@pytest.mark.parametrize(
    ("faults", "ranges"),
    [(["cut"] * 5, True), (["cut", "cut"], False), ([503, 429], True), (["stall"], True), (["zeros"], True)],
    ids=["cut often", "cut, with no ranges", "busy", "stalled", "damaged"],
)
def test_a_download_recovers(hub, faults, ranges):
    hub.faults, hub.ranges = iter(faults), ranges
    load(NAME, env=env(HF_HUB_DOWNLOAD_TIMEOUT="1"))
    assert (files_under(SNAPSHOT), list(hub.faults)) == (NEEDED, [])


@pytest.mark.parametrize(
    ("fault", "words"),
    [("cut", "partial"), ("short", "partial"), ("long", "more than"), ("zeros", "hash"), (403, "403")],
)
def test_a_failed_download_leaves_nothing(hub, fault, words):
    hub.faults, hub.ranges = itertools.repeat(fault), False
    refused(NAME, saying=["model.safetensors", words])
    kept = {name: content for name, content in NEEDED.items() if name != "model.safetensors"}
    assert files_under(SNAPSHOT) == kept
    assert sorted(files_under(REPOSITORY / "blobs").values()) == sorted(kept.values())


def test_a_cut_download_with_no_stated_size(hub):
    hub.headers, hub.faults = {"Content-Length": None}, iter(["closed"])
    load(NAME)
    assert files_under(SNAPSHOT) == NEEDED


@pytest.mark.parametrize("digest", [hashlib.sha1, hashlib.md5])
def test_the_etags_of_mirrors(hub, monkeypatch, digest):
    monkeypatch.setattr("checkpoint.mock_hub.etag_of", lambda _, body: digest(body).hexdigest())
    load(NAME)
    assert files_under(SNAPSHOT) == NEEDED


def test_neither_a_size_nor_a_hash(hub):
    hub.headers = {"Content-Length": None, "ETag": '"opaque"'}
    refused(NAME, saying=["neither a size nor a hash"])


@pytest.mark.parametrize("headers", [{"Retry-After": 1}, {"RateLimit": '"resolvers";r=0;t=1', "Retry-After": 50}])
def test_a_stated_wait_is_kept(hub, headers):
    hub.answers = {"config.json": iter([(429, headers)])}
    assert "(HTTP 429): waiting 2 s" in load(NAME)["notices"]


def test_a_wait_of_hours_is_an_error(hub):
    hub.refusal = (429, {"Retry-After": 7200})
    refused("owner/other", saying=["HTTP 429", "7200 s"])


def test_the_time_limit_for_an_answer(hub):
    """The first answer comes only after the run, which asks again."""
    finished = threading.Event()
    hub.answers = {"config.json": iter([lambda: (finished.wait(20), (400,))[1]])}
    load(NAME, env=env(HF_HUB_ETAG_TIMEOUT="1"))
    finished.set()


def test_the_real_hub(tmp_path):
    if constants.HF_HUB_OFFLINE:
        pytest.skip("HF_HUB_OFFLINE is set")
    name = "sentence-transformers/all-MiniLM-L6-v2"
    model = load(name, weights=False, text="Hello world", env=env(HF_HUB_CACHE=str(tmp_path)))
    expected = dict(hidden=384, max_length=256, pooling=[MEAN], modules=["normalize"], ids=[101, 7592, 2088, 102])
    assert picked(model, expected) == expected
    assert list(tmp_path.rglob("*.safetensors")) == []
    ours = Path(model["source"], "tokenizer.json")
    theirs = Path(hf_hub_download(name, ours.name, revision=ours.parent.name))
    assert (ours.resolve().name, ours.read_bytes()) == (theirs.resolve().name, theirs.read_bytes())
