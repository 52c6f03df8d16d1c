"""What `cmake --install` and CPack give, used with nothing of the build tree."""

import os
import re
import shlex
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from command import BUILD, MINILM, ROOT, environment, rows, run, texts

SENTENCES = ROOT / "examples" / "sentences.txt"
STRICT = ["-Wall", "-Wextra", "-Werror", "-pedantic"]


def needs(*programs):
    return pytest.mark.skipif(not all(map(shutil.which, programs)), reason=f"needs {' and '.join(programs)}")


def needs_module(name):
    return pytest.mark.skipif(not (BUILD / f"libbert_dist_{name}.so").exists(), reason=f"no {name} module was built")


def call(*words, env=None, code=0, **more):
    result = subprocess.run(list(map(str, words)), capture_output=True, text=True, env=environment(env), **more)
    assert result.returncode == code, f"{result.args}\n{result.stdout[-4000:]}\n{result.stderr[-4000:]}"
    return result


def numbers(*words, **settings):
    return np.loadtxt(call(*words, **settings).stdout.splitlines(), ndmin=2)


def only(folder, pattern):
    [path] = folder.rglob(pattern)
    return path


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    """Staged with DESTDIR for one prefix, and then moved to another."""
    stage = tmp_path_factory.mktemp("install")
    call("cmake", "--install", BUILD, "--prefix", "/opt/first", env={"DESTDIR": str(stage)})
    yield (stage / "opt" / "first").rename(stage / "second")
    shutil.rmtree(stage)


@pytest.fixture(scope="module")
def examples(prefix, tmp_path_factory):
    """Built with find_package."""
    build = tmp_path_factory.mktemp("examples")
    source = only(prefix, "encoder.c").parent
    call("cmake", "-S", source, "-B", build, f"-DCMAKE_PREFIX_PATH={prefix}", f"-DCMAKE_C_FLAGS={' '.join(STRICT)}")
    call("cmake", "--build", build)
    return build


def pkg_config(prefix, *questions):
    folder = only(prefix, "bert_dist.pc").parent
    return shlex.split(call("pkg-config", *questions, "bert_dist", env={"PKG_CONFIG_PATH": str(folder)}).stdout)


def check_main_job(prefix, folder):
    job = ["embed", "--model", MINILM, "--tp", 2, "--device", "cpu", "--input", SENTENCES, "--output"]
    call("mpirun", "-np", 2, prefix / "bin" / "bert_dist", *job, folder / "installed.npy")
    run(*job, folder / "built.npy", ranks=2)
    assert np.load(folder / "installed.npy").shape == (10, 384)
    assert (folder / "installed.npy").read_bytes() == (folder / "built.npy").read_bytes()


def test_the_command_runs_the_main_job(prefix, tmp_path):
    check_main_job(prefix, tmp_path)


def test_nothing_points_back_to_the_build(prefix):
    binaries = [prefix / "bin" / "bert_dist", *prefix.rglob("libbert_dist*.so")]
    described = [*prefix.rglob("*.cmake"), *prefix.rglob("*.pc")]
    for path in binaries + described:
        text = call("readelf", "-d", path.name, cwd=path.parent).stdout if path in binaries else path.read_text()
        for place in (f"{ROOT}/", str(BUILD), "site-packages", "/opt/first"):
            assert place not in text, path


def test_the_soname_has_the_major_version(prefix):
    [version] = pkg_config(prefix, "--modversion")
    assert run("--version").stdout.split() == ["bert_dist", version]
    library = only(prefix, "libbert_dist.so").resolve()
    assert library.name == f"libbert_dist.so.{version}"
    assert f"soname: [libbert_dist.so.{version.split('.')[0]}]" in call("readelf", "-d", library).stdout


@needs_module("parquet")
def test_the_command_finds_parquet_through_a_link(prefix, tmp_path):
    (tmp_path / "link").symlink_to(prefix / "bin" / "bert_dist")
    call(tmp_path / "link", "tokenize", "--model", MINILM, "--text", "green tea", "--output", tmp_path / "ids.parquet")
    assert (tmp_path / "ids.parquet").read_bytes().startswith(b"PAR1")


@needs_module("cuda")
def test_the_command_finds_the_cuda_module(prefix):
    # Naming it makes a host with no GPU load it too, and --device cpu is what a failure to load would advise.
    line = [prefix / "bin" / "bert_dist", "embed", "--model", "random:tiny", "--text", "a"]
    assert "embedding" in call(*line, env={"BERT_DIST_CUDA_MODULE": "libbert_dist_cuda.so"}).stdout
    assert "no CUDA module" in call(*line, env={"BERT_DIST_CUDA_MODULE": "libabsent.so"}, code=1).stderr


@needs_module("cuda")
@needs_module("cuda_emulated")
def test_the_library_finds_a_module_and_the_qualifier_and_runs_on_it(prefix, examples, tmp_path):
    line = ["mpirun", "-np", 1, examples / "embed", "random:tiny", "green tea"]
    on_cpu = numbers(*line, env={"CUDA_VISIBLE_DEVICES": ""})
    emulator = Path(shutil.copy(BUILD / "libbert_dist_cuda_emulated.so", only(prefix, "libbert_dist_cuda.so").parent))
    settings = {"BERT_DIST_CUDA_MODULE": emulator.name, "BD_EMULATED_GPUS": "80", "CUDA_VISIBLE_DEVICES": "0"}
    settings |= {"BERT_DIST_PATHS": "-tuned-algorithms,-copy-streams", "XDG_CACHE_HOME": str(tmp_path)}
    on_emulator = numbers(*line, env=settings)
    emulator.unlink()
    assert len(list((tmp_path / "bert_dist" / "paths").iterdir())) == 1
    assert not np.array_equal(on_emulator, on_cpu)
    assert np.vdot(on_emulator, on_cpu) / np.linalg.norm(on_emulator) / np.linalg.norm(on_cpu) > 0.9995


def test_the_embed_example_gives_the_commands_vectors(examples):
    sentences = SENTENCES.read_text().splitlines()[:3]
    got = numbers("mpirun", "-np", 2, examples / "embed", MINILM, *sentences)
    wanted = np.array(
        [row["embedding"] for row in rows("embed", "--model", MINILM, "--dtype", "fp32", *texts(*sentences))]
    )
    assert got.shape == wanted.shape
    assert np.allclose(np.linalg.norm(got, axis=1), 1, atol=1e-3)
    assert (got * wanted).sum(axis=1).min() > 0.9995


def test_the_embed_example_reports_a_failure(examples, tmp_path):
    assert str(tmp_path) in call(examples / "embed", tmp_path, "a", code=1).stderr


def test_the_encoder_example_built_with_pkg_config_gives_the_commands_states(prefix, tmp_path):
    [libraries] = pkg_config(prefix, "--variable=libdir")
    flags = [*pkg_config(prefix, "--cflags", "--libs"), f"-Wl,-rpath,{libraries}"]
    call("cc", "-std=c99", *STRICT, only(prefix, "encoder.c"), *flags, "-o", tmp_path / "encoder")
    row = ["--model", MINILM, "--text", "Steep green tea briefly."]
    [ids] = [line["input_ids"] for line in rows("tokenize", *row)]
    [wanted] = [line["embedding"] for line in rows("embed", *row, "--pooling", "none", "--dtype", "fp32")]
    got = numbers("mpirun", "-np", 3, tmp_path / "encoder", MINILM, *ids)
    np.testing.assert_allclose(got, wanted, rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize(("compiler", "suffix", "standard"), [("cc", "c", "c99"), ("c++", "cpp", "c++11")])
def test_each_header_stands_alone(prefix, tmp_path, compiler, suffix, standard):
    for header in os.listdir(ROOT / "include" / "bert_dist"):
        (tmp_path / f"{header}.{suffix}").write_text(f"#include <bert_dist/{header}>\n")
    call(compiler, f"-std={standard}", *STRICT, "-fsyntax-only", *pkg_config(prefix, "--cflags"), *tmp_path.iterdir())


def test_a_project_with_only_cxx(prefix, tmp_path):
    (tmp_path / "main.cpp").write_text(
        "#include <bert_dist/bert_dist.h>\n#include <cstdio>\n"
        "int main() { int started; MPI_Initialized(&started); std::puts(bd_version()); return started; }\n"
    )
    (tmp_path / "CMakeLists.txt").write_text(
        "cmake_minimum_required(VERSION 3.24)\nproject(user CXX)\nfind_package(bert_dist REQUIRED)\n"
        "add_executable(main main.cpp)\ntarget_link_libraries(main bert_dist::bert_dist)\n"
    )
    call("cmake", "-S", tmp_path, "-B", tmp_path / "build", f"-DCMAKE_PREFIX_PATH={prefix}")
    call("cmake", "--build", tmp_path / "build")
    assert call(tmp_path / "build" / "main").stdout.split() == pkg_config(prefix, "--modversion")


@pytest.fixture(scope="module")
def packages(tmp_path_factory):
    folder = tmp_path_factory.mktemp("packages")
    call("cpack", "--config", BUILD / "CPackConfig.cmake", "-B", folder)
    yield {path.name.split("_")[0]: path for path in folder.glob("*.deb")}
    shutil.rmtree(folder)


@needs("dpkg-shlibdeps", "file")
def test_the_packages_need_neither_cuda_nor_python(packages):
    modules = [name for name in ("cuda", "parquet") if (BUILD / f"libbert_dist_{name}.so").exists()]
    assert sorted(packages) == ["bert-dist", *(f"bert-dist-{name}" for name in modules)]
    for name, package in packages.items():
        depends = call("dpkg-deb", "--field", package, "Depends").stdout
        assert not re.search("cuda|cublas|nccl|python", depends), name
        for wanted in ("openmpi-bin", "libsimdjson", "libc6") if name == "bert-dist" else ("bert-dist (= ",):
            assert wanted in depends, name


@needs("dpkg-shlibdeps", "file")
def test_the_main_package_works_alone(packages, tmp_path):
    call("dpkg-deb", "--extract", packages["bert-dist"], tmp_path)
    check_main_job(tmp_path / "usr", tmp_path)
    line = [tmp_path / "usr/bin/bert_dist", "tokenize", "--model", MINILM, "--text", "a", "--output", "a.parquet"]
    assert "install the package bert-dist-parquet" in call(*line, cwd=tmp_path, code=2).stderr
    if "bert-dist-parquet" in packages:
        call("dpkg-deb", "--extract", packages["bert-dist-parquet"], tmp_path)
        call(*line, cwd=tmp_path)


def listed(*command):
    """The commands and options in --help, each with the words after it."""
    return dict(re.findall(r"^  (\S+) +(.*)", run(*command, "--help").stdout, re.MULTILINE))


@needs("groff")
def test_the_man_page_has_all_of_help(prefix):
    page = call("groff", "-man", "-ww", "-Tascii", "-P-cbou", "-rLL=400n", only(prefix, "bert_dist.1"))
    assert not page.stderr
    entries = listed()
    assert {"embed", "--model"} < entries.keys()
    for name, rest in entries.items():
        assert " ".join([name, *rest.split()]) in " ".join(page.stdout.split())
    assert re.search(r"--top-k N\s+.*\s+For fill-mask, plan\.", page.stdout)


def complete_in_bash(prefix, line, folder):
    script = only(prefix, "completions") / "bert_dist"
    words = line.replace("=", " = ").split(" ")
    ask = f"source $0; COMP_WORDS=({shlex.join(words)}); COMP_CWORD={len(words) - 1}; _bert_dist"
    return call("bash", "-c", ask + "; echo ${COMPREPLY[@]}", script, cwd=folder).stdout.split()


def complete_in_fish(prefix, line, folder):
    script = only(prefix, "bert_dist.fish")
    ask = "source $argv[1]; complete -C $argv[2]"
    offers = call("fish", "--no-config", "-c", ask, script, line, cwd=folder, env={"HOME": str(folder)}).stdout
    return [offer.split("\t")[0].split("=")[-1] for offer in offers.splitlines()]


@pytest.mark.parametrize("complete", [complete_in_bash, pytest.param(complete_in_fish, marks=needs("fish"))])
def test_completion(prefix, tmp_path, complete):
    (tmp_path / "rows.jsonl").touch()
    for line, wanted in {
        "bert_dist ": [name for name in listed() if not name.startswith("-")],
        "bert_dist fi": ["fill-mask"],
        "bert_dist plan --": list(listed("plan")),
        "bert_dist embed --model x --": list(listed("embed")),
        "bert_dist embed --on-error ": ["stop", "skip"],
        "bert_dist embed --on-error=sk": ["skip"],
        "bert_dist embed --normalize ": ["yes", "no"],
        "bert_dist embed --input ro": ["rows.jsonl"],
        "bert_dist embed --tp ": [],
    }.items():
        assert sorted(complete(prefix, line, tmp_path)) == sorted(wanted), line
