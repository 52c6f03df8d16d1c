"""Sources, chunks, the hash and the limits."""

import gzip
import json
import os
import random
import shutil
import subprocess
import threading

import pytest
from input.support import DRIVER, cases, read, run

MIB = 1 << 20
# What comes before the rows, each row, and what comes after.
FORMS = {
    "a.txt": ("", "%s\r\n", ""),
    "a.jsonl": ("", '{"id":1,"text":"%s"}\n', ""),
    "a.json": ("[", '{"id":1,"text":"%s"},\n', "]"),
    "a.csv": ("id,text\n", '"""1\n","%s"\r\n', ""),
    "a.tsv": ("id\ttext\n", "1\t%s\n", ""),
}


def content(name, texts):
    before, row, after = FORMS[name]
    return before + "".join(row % text for text in texts) + after


def mixed_texts(count):
    generator = random.Random(3)
    return ["é" * generator.choice([0, 1, 9, 80, 700]) + str(generator.randrange(50)) for _ in range(count)]


def peak_kb(*arguments, **keywords):
    # Under AddressSanitizer, freed memory is otherwise held back.
    environment = {**os.environ, "ASAN_OPTIONS": "quarantine_size_mb=0"}
    return run(*arguments, env=environment, **keywords).rows[0]["peak_kb"]


def write_tree(folder, names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(name + "\n")


def test_folder_lists_its_data_files(tmp_path):
    wanted = ["B.TXT", "a.txt", "a/b.v21.jsonl.gz", "a0.csv"]
    write_tree(tmp_path, [*wanted, "README.md", "a/x.gz", ".hidden.txt", ".git/a.txt", "out/a.jsonl"])
    (tmp_path / "a/loop").symlink_to(tmp_path)
    (tmp_path / "link.txt").symlink_to(tmp_path / ".hidden.txt")
    for folder in (tmp_path, f"{tmp_path}/"):
        result = run("--mode", "list", "--exclude", tmp_path / "a/../out", tmp_path / "README.md", folder)
        assert [source["name"] for source in result.rows] == ["README.md", *wanted, "link.txt"]
        assert [source["stem"] for source in result.rows] == [9, 1, 1, 7, 2, 4]
        assert "passed over 2 files" in result.message
    info = (tmp_path / "a.txt").stat()
    assert (result.rows[2]["bytes"], result.rows[2]["modified"]) == (info.st_size, info.st_mtime_ns)


FOLDERS = {
    "Spark's and Delta's own": (
        ["a.txt", "_temporary/0/a.txt", "_delta_log/0.json", "_b.txt"],
        {},
        ["a.txt"],
        "with _",
    ),
    "a link to a folder": (["v2/a.txt"], {"latest": "v2"}, ["v2/a.txt"], "under another name"),
    "a link to a file": (["b.txt"], {"a.txt": "b.txt"}, ["b.txt"], "under another name"),
    "two links out": (["../x/a.txt"], {"q": "../x", "p": "../x"}, ["p/a.txt"], "under another name"),
    "a link to the parent": (["a.txt", "../b.txt"], {"up": ".."}, ["a.txt", "up/b.txt"], "under another name"),
    "24 levels of double links": (
        [f"../{level}/.keep" for level in range(24)] + ["../24/a.txt"],
        {"a": "../0"} | {f"../{level}/{name}": f"../{level + 1}" for level in range(24) for name in "ab"},
        ["a/" * 25 + "a.txt"],
        "passed over 24",
    ),
    "an archive beside its content": (["a.txt", "a.txt.xz"], {}, ["a.txt"], "a.txt.xz"),
    "a note among the data": (["README.txt", "a.jsonl"], {}, ["README.txt", "a.jsonl"], "several formats"),
}


@pytest.mark.parametrize(("files", "links", "names", "words"), **cases(FOLDERS))
def test_folder_gives_each_file_once_and_says_what_it_leaves(tmp_path, files, links, names, words):
    folder = tmp_path / "in"
    folder.mkdir()
    write_tree(folder, files)
    for name, target in links.items():
        (folder / name).symlink_to(target)
    result = run("--mode", "list", folder)
    assert [source["name"] for source in result.rows] == names
    assert words in result.message


def test_only_a_file_that_is_named_is_read_again(tmp_path):
    write_tree(tmp_path, ["_in/a/x.txt"])
    os.link(tmp_path / "_in/a/x.txt", tmp_path / "_in/copy.txt")
    result = run("--mode", "list", tmp_path / "_in", tmp_path / "_in/a", tmp_path / "_in/a/x.txt")
    assert [source["name"] for source in result.rows] == ["a/x.txt", "copy.txt", "x.txt"]
    assert "more than once" in result.message


def test_folder_with_data_that_cannot_be_unpacked(tmp_path):
    write_tree(tmp_path, ["a.jsonl", "b.jsonl.bz2"])
    run(tmp_path).assert_refused("b.jsonl.bz2", "only gzip and zstd")


def replace_with_a_twin(path):
    twin = path.with_name("twin")
    twin.write_bytes(path.read_bytes().upper())
    shutil.copystat(path, twin)
    twin.replace(path)


def rewrite_in_place(path):
    with path.open("r+b") as file:
        file.seek(-4, os.SEEK_END)
        file.write(b"ROW")


CHANGES = {
    "cut": ("a.txt", lambda path: os.truncate(path, 500_000), "a.txt was cut short"),
    "cut within a JSON array": ("a.json", lambda path: os.truncate(path, 500_001), "a.json was cut short"),
    "cut behind standard input": ("-", lambda path: os.truncate(path, 500_000), "standard input was cut short"),
    "rewritten": ("a.txt", rewrite_in_place, "a.txt was changed"),
    "replaced, with the same size and time": ("a.txt", replace_with_a_twin, "a.txt was replaced"),
    "removed": ("a.txt", os.unlink, "a.txt was removed"),
    "cut before its turn": ("a.txt", lambda path: os.truncate(path.with_name("b.txt"), 2), "b.txt was changed"),
}


@pytest.mark.parametrize(("name", "change", "words"), **cases(CHANGES))
def test_file_that_changes_while_it_is_read(tmp_path, name, change, words):
    path = tmp_path / name
    path.write_text(content(name if name in FORMS else "a.txt", ["some words in a row"] * 50_000))
    os.utime(path, (1, 1))
    (tmp_path / "b.txt").write_text("a\nb\n")
    with path.open() as file:
        pipes = {"stdin": file, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        with subprocess.Popen([DRIVER, name, "b.txt"], cwd=tmp_path, text=True, **pipes) as driver:
            driver.stdout.readline()  # The driver now waits for room in the pipe.
            change(path)
            assert words in driver.communicate()[1]
    assert driver.returncode == 1


def test_sources_that_cannot_be_read(tmp_path):
    run(tmp_path).assert_refused(str(tmp_path), "has no .txt")
    run(tmp_path / "a.txt").assert_refused("a.txt", "No such file")
    run("-", "-").assert_refused("twice", code=2)
    (tmp_path / "a.txt").symlink_to(tmp_path / "gone")
    run(tmp_path).assert_refused("a.txt", "missing file")


def test_each_file_has_its_own_chunks_and_fields(tmp_path):
    for name, text in {"1.csv": "text,id\na,1\n", "2.txt": "", "3.jsonl": '{"body":"b"}\n"c"'}.items():
        (tmp_path / name).write_text(text)
    result = run(tmp_path)
    assert result.texts == ["a", "b", "c"]
    assert [(chunk["chunk"], chunk["position"]) for chunk in result.chunks] == [(1, 12), (2, 28)]


def test_literal_texts():
    texts = ["a\nb", "", '{"text":1}']
    result = run("--max-rows", 2, *(f"--text={text}" for text in texts))
    assert [(row["path"], row["line"], row["text"]) for row in result.rows] == [
        ("--text", i + 1, text) for i, text in enumerate(texts)
    ]
    assert [chunk["chunk"] for chunk in result.chunks] == [2, 1]


def test_process_substitution():
    done = subprocess.run(["bash", "-c", f"'{DRIVER}' <(echo '{{\"text\":\"a\"}}')"], capture_output=True, check=True)
    assert json.loads(done.stdout.splitlines()[0])["text"] == "a"


def test_chunk_ends_with_the_row_that_fills_it(tmp_path):
    result = read(tmp_path, "a.txt", "abcd\nefgh\nijklmnopqrst\n\n\n\n\nu", "--max-bytes 10 --max-rows 3")
    assert [chunk["chunk"] for chunk in result.chunks] == [2, 1, 3, 2]


@pytest.mark.parametrize("name", FORMS)
def test_rows_and_hash_do_not_depend_on_the_cuts(tmp_path, name):
    texts = mixed_texts(5000)
    data = content(name, texts)
    singles = read(tmp_path, name, data, "--max-rows 1")
    assert singles.texts == texts
    hashes = [chunk["hash"] for chunk in singles.chunks]
    assert len(set(hashes)) == len(texts)
    for other in (read(tmp_path, "b" + name, data), read(tmp_path, name + ".gz", gzip.compress(data.encode("utf-16")))):
        assert other.texts == texts
        given = 0
        for chunk in other.chunks:
            given += chunk["chunk"]
            assert chunk["hash"] == hashes[given - 1]
        positions = [chunk["position"] for chunk in other.chunks]
        assert positions == sorted(positions)
        assert positions[-1] == pytest.approx(os.path.getsize(other.rows[0]["path"]), rel=0.01)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
@pytest.mark.parametrize("name", FORMS)
def test_chunks_do_not_depend_on_how_reads_return(tmp_path, name, encoding):
    data = content(name, mixed_texts(300)).encode(encoding)
    whole = read(tmp_path, name, data)
    fifo = tmp_path / ("fifo" + name)
    os.mkfifo(fifo)

    def trickle():
        with fifo.open("wb", buffering=0) as pipe:
            for start in range(0, len(data), 3):
                pipe.write(data[start : start + 3])

    threading.Thread(target=trickle, daemon=True).start()
    piped = run(fifo)
    assert piped.texts == whole.texts
    assert [chunk["hash"] for chunk in piped.chunks] == [chunk["hash"] for chunk in whole.chunks]


HASHES = {
    "text": ("a.txt", "a\n\nb", "8889051f2b91c02e"),
    "JSON": ("a.jsonl", '{"id":1,"text":"a"}', "6f1bf1accdee7e0e"),
    "table": ("a.csv", 'id,text\n1,"a"', "3a4f290967114724"),
    "table with another header": ("a.csv", 'text,id\n1,"a"', "ac327b3d07744f56"),
}


@pytest.mark.parametrize(("name", "data", "expected"), **cases(HASHES))
def test_hash_is_the_one_that_journals_hold(tmp_path, name, data, expected):
    assert read(tmp_path, name, data).chunks[-1]["hash"] == expected


@pytest.mark.parametrize("name", FORMS)
def test_row_limit(tmp_path, name):
    assert read(tmp_path, name, content(name, ["a", "z" * (64 * MIB - 20)]), "--mode parse").rows[0]["rows"] == 2
    result = read(tmp_path, name, content(name, ["a", "z" * (64 * MIB + 1)]), "--mode parse")
    line = content(name, ["a"]).count("\n") + 1
    result.assert_refused(f"{name}, line {line}", "64 MiB")
    (tmp_path / name).unlink()


@pytest.mark.parametrize("filler", ["rows", "blank lines"])
@pytest.mark.parametrize("name", FORMS)
def test_memory_does_not_grow(tmp_path, name, filler):
    before, row, after = FORMS[name]

    def peak(count):
        rows, blanks = (count, "") if filler == "rows" else (1, "\n" * 8 * count)
        data = before + blanks + (row % "some words") * 2000 + blanks + (row % "some words") * rows + after
        arguments = ["--mode", "parse", "--max-rows", 1000, "--input-format", name[2:].replace("txt", "text"), "-"]
        return peak_kb(*arguments, input=data.encode())

    assert peak(1_000_000) < peak(50_000) + 1024


def test_an_array_on_one_line_is_not_held(tmp_path):
    def peak(count):
        (tmp_path / "a.json").write_text(json.dumps(["some words"] * count))
        return peak_kb("--mode", "read", tmp_path / "a.json")

    assert peak(500_000) < peak(50_000) + 1024


UNUSED = {
    "numbers": ('"v":[', "0.5,", "0]"),
    "lists": ('"v":[', "[1.5],", "0]"),
    "keys": ("", '"k":1,', '"v":0'),
}


@pytest.mark.parametrize(("before", "item", "after"), **cases(UNUSED))
def test_unused_json_takes_a_small_multiple_of_its_size(tmp_path, before, item, after):
    def peak(size):
        (tmp_path / "a.jsonl").write_text("{" + before + item * (size // len(item)) + after + ',"text":"a"}')
        return peak_kb("--mode", "parse", tmp_path / "a.jsonl") << 10

    assert peak(8 * MIB) - peak(0) < 10 * 8 * MIB


@pytest.mark.parametrize(("name", "delimiter", "good"), [("a.tsv", "\t", True), ("a.csv", ",", False)])
def test_quotes_that_pair_up_across_all_lines(tmp_path, name, delimiter, good):
    """Each row follows them for two lines at most, so the reader holds no more than for other rows."""

    def peak(count):
        (tmp_path / name).write_text(f"text{delimiter}note\n" + f'size 5"{delimiter}"big\n' * count)
        return peak_kb("--mode", "read", tmp_path / name)

    assert peak(300_000) < peak(50_000) + 1024
    assert run(tmp_path / name).texts[:49_990] == ['size 5"' if good else None] * 49_990
