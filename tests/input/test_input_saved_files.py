"""The same rows, as different programs save them."""

import bz2
import csv
import gzip
import io
import json
import lzma
import random
import subprocess
import tarfile

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from input.support import BUILD, SHARED_DATA, cases, read, run

ROWS = [["007", 'a "café", or; not'], ["9007199254740993", "two\nlines\u2028here"], ["x", "plain"]]
OBJECTS = [{"id": key, "text": text} for key, text in ROWS]
JSONL = "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in OBJECTS)


def table(rows=ROWS, header=("id", "text"), **dialect):
    out = io.StringIO()
    csv.writer(out, **{"lineterminator": "\n", **dialect}).writerows([header, *rows])
    return out.getvalue()


def zstd(text, *options):
    """The command writes a checksum, and pyarrow does not."""
    return subprocess.check_output(["zstd", "--check", "--stdout", *options], input=text.encode())


def tar(text):
    out, member = io.BytesIO(), tarfile.TarInfo("a.txt")
    member.size = len(text)
    with tarfile.open(fileobj=out, mode="w") as archive:
        archive.addfile(member, io.BytesIO(text.encode()))
    return out.getvalue()


CSV, TSV = table(), table(delimiter="\t")
SAVED = {
    "JSON lines": ("a.jsonl", JSONL, ""),
    "JSON lines with BOM, CRLF and blank lines": ("a.jsonl", "\ufeff\r\n" + JSONL.replace("\n", "\r\n \r\n"), ""),
    "JSON lines with CR": ("a.ndjson", JSONL.replace("\n", "\r"), ""),
    "JSON lines named .json": ("a.json", JSONL[:-1], ""),
    "JSON keys in capitals": ("a.jsonl", JSONL.replace('"id"', '"ID"').replace('"text"', '"Text"'), ""),
    "array on one line": ("a.json", json.dumps(OBJECTS), ""),
    "indented array named .jsonl": ("a.jsonl", json.dumps(OBJECTS, indent=2), ""),
    "indented objects, as jq writes": ("a.json", "\n".join(json.dumps(row, indent=2) for row in OBJECTS), ""),
    "CSV": ("A.CSV", CSV, ""),
    "CSV with BOM and CRLF": ("a.csv", "\ufeff" + table(lineterminator="\r\n"), ""),
    "CSV with CR": ("a.csv", table(lineterminator="\r", quoting=csv.QUOTE_ALL), ""),
    "CSV with CR CR LF": ("a.csv", table(lineterminator="\r\r\n"), ""),
    "no final line break": ("a.csv", table(quoting=csv.QUOTE_ALL)[:-1], ""),
    "semicolons": ("a.csv", table(delimiter=";"), ""),
    "pipes": ("a.csv", table(delimiter="|"), ""),
    "sep= line": ("a.csv", "sep=:\r\n" + table(delimiter=":"), ""),
    "blank rows": ("a.csv", "\n;\n" + table(delimiter=";", lineterminator="\n\n  \n") + ";\r\n\n;;", ""),
    "title": ("a.csv", "My report,\nsecond line\n\n" + CSV, ""),
    "title as wide as the header": ("a.csv", "made,today\n" + CSV, "--header 2"),
    "header in another case": ("a.csv", table(header=(" ID", "TEXT ")), ""),
    "named fields in another case": (
        "a.csv",
        table(header=("Doc No", "RÉSUMÉ")),
        "--id-field doc_no --text-field résumé",
    ),
    "space after commas": ("a.csv", table(delimiter="|", quoting=csv.QUOTE_ALL).replace("|", ", "), ""),
    "no header": ("a.csv", CSV.split("\n", 1)[1], "--header none --id-field 1 --text-field 2"),
    "TSV": ("a.tsv", TSV, ""),
    "TSV named .txt": ("a.txt", TSV, "--input-format tsv"),
    "UTF-16": ("a.tsv", TSV.encode("utf-16"), ""),
    "UTF-16 big-endian": ("a.jsonl", ("\ufeff" + JSONL).encode("utf-16-be"), ""),
    "UTF-32": ("a.csv", CSV.encode("utf-32"), ""),
    "UTF-16 without BOM": ("a.csv", CSV.encode("utf-16-le"), "--encoding UTF-16LE"),
    "GB18030": ("a.csv", CSV.encode("gb18030"), "--encoding gb18030"),
    "BOM against --encoding": ("a.csv", "\ufeff" + CSV, "--encoding cp1252"),
    "gz of UTF-16": ("a.csv.GZ", gzip.compress(CSV.encode("utf-16")), ""),
    "gz members": ("a.jsonl.gz", b"".join(gzip.compress(part.encode()) for part in (JSONL[:9], "", JSONL[9:])), ""),
    "zst frames": ("a.jsonl.zst", zstd(JSONL[:9]) + zstd(JSONL[9:]), ""),
    "zst with the longest window": ("a.jsonl.zst", zstd(JSONL, "--long=31"), ""),
    "zst after a skippable frame": ("a.jsonl.zst", b"\x5e\x2a\x4d\x18\2\0\0\0ab" + zstd(JSONL), ""),
    "gz padded with zeros": ("a.jsonl.gz", gzip.compress(JSONL.encode()) + bytes(200_000), ""),
    "JSON lines joined with their BOMs": ("a.jsonl", "\ufeff" + JSONL.replace("\n", "\n\ufeff"), ""),
    "indented objects joined so": ("a.json", "".join("\ufeff" + json.dumps(row, indent=2) for row in OBJECTS), ""),
    "unpacked but named .gz": ("a.csv.gz", CSV, ""),
    "piped JSON lines": ("-", JSONL, ""),
    "piped array": ("-", "\n" + json.dumps(OBJECTS, indent=1), ""),
    "piped CSV, all in quotes": ("-", table(quoting=csv.QUOTE_ALL), ""),
    "piped gz of CSV": ("-", gzip.compress(CSV.encode()), ""),
    "TSV with an unknown extension": ("a.dat", TSV, ""),
}


@pytest.mark.parametrize(("name", "content", "options"), **cases(SAVED))
def test_gives_the_clean_result(tmp_path, name, content, options):
    result = read(tmp_path, name, content, options)
    assert result.texts == [text for _, text in ROWS]
    assert result.fields == [{"id": key} for key, _ in ROWS]


LONG = "z" * 300_000
TEXTS = {
    "line i is row i": ("a.txt", "\na\n \n\nb\n\n", "", ["", "a", " ", "", "b", ""]),
    "BOM and CRLF": ("a.txt", "\ufeffa\r\n\r\nb", "", ["a", "", "b"]),
    "CR": ("a.txt", "a\rb\r", "", ["a", "b"]),
    "other breaks stay inside": ("a.txt", "a\rb\0c\u2028d\x0ce\n", "", ["a\rb\0c\u2028d\x0ce"]),
    "cp1252": ("a.txt", b"caf\xe9 \x80\n", "--encoding cp1252", ["café €"]),
    "a last letter that iconv holds back": ("a.txt", b"a\ne", "--encoding cp1258", ["a", "e"]),
    "piped brackets": ("-", "[MASK] is here\n{name} too\n", "", ["[MASK] is here", "{name} too"]),
    "piped prose with commas": ("-", "Hello, you\nYes, me\n", "", ["Hello, you", "Yes, me"]),
    "piped word": ("-", "text\n", "", ["text"]),
    "piped speech": ("-", 'She said\n"Yes, me"\nno\n', "", ["She said", '"Yes, me"', "no"]),
    "piped words, one in quotes": ("-", 'a\n"b"\nc\n', "", ["a", '"b"', "c"]),
    "a usual name first in .txt": ("a.txt", "Content\nhello\n", "", ["Content", "hello"]),
    "the same above quotes": ("a.txt", 'text\nhello\n"a, b"\n', "", ["text", "hello", '"a, b"']),
    "the same above commas": ("a.txt", "body\na,b\nc,d\n", "", ["body", "a,b", "c,d"]),
    "joined with their BOMs": ("a.txt", "\ufeffa\n\ufeffb\n", "", ["a", "b"]),
    "a CR in a long first line": ("a.txt", "a\r" + LONG + "\nb" * 1000, "", ["a\r" + LONG] + ["b"] * 1000),
    "CR after a long first line": ("a.txt", LONG + "\ra\rb", "", [LONG, "a", "b"]),
    "more CRs than LFs, on request": ("a.txt", "a\rb\rc\n", "--input-format text", ["a\rb\rc"]),
    "a CR in the first cell": ("a.csv", 'a\rb\n"c\rd\re"\nf\n', "--header none", ["a\rb", "c\rd\re", "f"]),
    "CR after a stray quote": ("a.csv", '5" disk\rb\r', "--header none", ['5" disk', "b"]),
    "a row of empty cells": ("a.csv", "title,text\nFox,red fox\n,\nSky,blue sky\n", "", ["red fox", "", "blue sky"]),
    "empty rows first and last": ("a.tsv", "n\tm\ttext\n\t\t\n\n\t\n1\t2\ta\n\t\t\n", "", ["", "", "a"]),
    "an empty row and no header": ("a.csv", ",\n1,a\n,\n2,b", "--header none", ["", "a", "", "b"]),
    "a name with spaces beside the text": ("a.csv", "Unnamed: 0,text\n0,a\n", "", ["a"]),
    "the same over short words": ("a.csv", "text,Written By\nsome words,Ann Lee\n", "", ["some words"]),
    "JSON as text on request": ("a.jsonl", '{"a":1}\n', "--input-format text", ['{"a":1}']),
    "bare strings": ("a.jsonl", '"a"\n{"text":"b"}\n""', "", ["a", "b", ""]),
    "array of strings": ("a.json", r'["a]", "b\\", "\"{",]', "", ["a]", "b\\", '"{']),
    "space before a quoted name": ("a.csv", '"n", "text"\n1, "a, b"\n', "", ["a, b"]),
    "one column": ("a.csv", 'text\na; b\n""\n5" disk\n', "", ["a; b", "", '5" disk']),
    "one column with no header": ("a.csv", "first\nsecond\n", "--header none", ["first", "second"]),
    "delimiter on request": ("a.csv", "a;1,5\nb;2,5\n", "--header none --input-format csv-semicolon", ["a", "b"]),
    "stray quotes in TSV": ("a.tsv", 'id\ttext\n1\t"a\n2\t"b" c\n3\t"d\n', "", ['"a', '"b" c', '"d']),
    "quotes across TSV cells": ("a.tsv", 'text\tnote\n"a\tb"\nc\t"d\ne"\tf\n', "", ['"a', "c", 'e"']),
    "raw TSV": ("a.tsv", 'id\ttext\n1\t"a\n2\tb"\n3\t"c"', "--input-format tsv-raw", ['"a', 'b"', '"c"']),
    "quoted TSV": ("a.tsv", 'id\ttext\n1\t"a\n2\tb"\n', "--input-format tsv-quoted", ["a\n2\tb"]),
    "empty file": ("a.csv", "", "", []),
    "empty array": ("a.json", "[ ]\n", "", []),
    "header only": ("a.csv", "id,text", "", []),
    "empty gz": ("a.txt.gz", gzip.compress(b""), "", []),
    "empty zst": ("a.txt.zst", zstd(""), "", []),
}


@pytest.mark.parametrize(("name", "content", "options", "texts"), **cases(TEXTS))
def test_texts(tmp_path, name, content, options, texts):
    assert read(tmp_path, name, content, options).texts == texts


# Each table's rows, with " / " between them, and the column of its texts.
WITH_HEADER = {
    "id,Review Text / 1,hello there": 1,
    "id,review / a,hello there": 1,
    "id,What did you think of it? / R_1x,It was all very good": 1,
    "text,Created At / hello,2024-01-01 10:00:00": 0,
    "text,Created At / hello,Jan 4 2024 10:00 AM": 0,
    "Product Name,Text / Acme Deluxe Drip Coffee Maker,Good": 1,
    "text,source url / hello there,https://example.com/a/long/path": 0,
    "text,part-of-speech / run,verb / cat,noun": 0,
    "text,catégorie / courir,verbe": 0,
    "text,作成者 / 猫,山田": 0,
    "text,definition / cat,a small animal with fur": 0,
    "text,label / hello,a / text,b": 0,
    "text,Label / the cat sat down,a / text,b / text,c": 0,
    "text,How would you rate us? / good,5": 0,
    "content,Would you buy it again? / It broke in a week,No": 0,
}
WITHOUT_HEADER = [
    "document,The quick brown fox",
    "document,The quick brown fox / image,A cat",
    "document,The quick brown fox / web page,A cat",
    "document,The quick brown fox / image,Figure 1",
    "document,The quick brown fox,N/A / image,A cat,5",
    "document,Hello / image,A cat on the mat",
    "document,Hello / image,Figure 1 shows a cat",
    "Document,Hello there / Image,A cat",
    "document,你好 / image,垫子上有一只猫",
    "text,Hello / image,A cat on the mat",
    "text,the quick brown fox / image,a cat",
    "text,document,The quick brown fox / image,photo,A cat",
    "text,document,Hello / image,photo,A cat on the mat",
    "text,Fox / image,Cat / text,Dog",
    "text,fox / image,a cat / text,dog",
    "text,fox / text,cat / text,dog",
    "id,Selamat pagi / en,Good morning",
]


@pytest.mark.parametrize("rows", WITH_HEADER)
def test_a_real_header_needs_no_option(tmp_path, rows):
    texts = [row.split(",")[WITH_HEADER[rows]] for row in rows.split(" / ")[1:]]
    assert read(tmp_path, "a.csv", rows.replace(" / ", "\n")).texts == texts


@pytest.mark.parametrize("rows", WITHOUT_HEADER)
def test_asks_about_a_first_row_that_may_be_data(tmp_path, rows):
    read(tmp_path, "a.csv", rows.replace(" / ", "\n")).assert_refused("whether this is a header", "--header none")


def test_an_option_that_names_a_column_settles_the_header(tmp_path):
    assert read(tmp_path, "a.csv", "key,Review\na,It was all very good", "--id-field key").fields == [{"id": "a"}]


REFUSED = {
    "no header": ("a.csv", "A man,A dog,5.0\nA cat,A hat,1\n", "", ["a.csv, line 1", "--header none"]),
    "no header, column by number": ("a.csv", "1,a\n2,b\n", "--text-field 1", ["--header none"]),
    "a usual name as data": ("a.csv", "7,content\n8,sad\n", "", ["--header none"]),
    "a usual name in a later row": ("a.csv", "a,b\nc,text\nd,e\n", "", ["--header LINE"]),
    "more CRs than LFs": ("a.txt", "a\rb\rc\n", "", ["2 CR and 1 LF", "--input-format text"]),
    "piped column": ("-", 'text\nhello\n"a, b"\n', "", ["standard input", "--input-format csv"]),
    "piped column with no header": ("-", '"a ""b"""\n"c"\n', "", ["standard input", "csv"]),
    "piped header alone": ("-", "id,text\n", "", ["--input-format csv"]),
    "piped array under a comment": ("-", "// today\n" + json.dumps(OBJECTS, indent=1), "", ["looks like JSON"]),
    "piped column of any name": ("-", 'review\nhello\n"a, b"\n', "", ["one column", "--input-format csv"]),
    "piped column with doubled quotes": ("-", 'review\r\n"a ""b"""\r\nc\r\n', "", ["one column"]),
    "column named .txt and by an option": ("a.txt", "body\nhello\n", "--text-field body", ["--input-format csv"]),
    "bzip2": ("a.txt.bz2", bz2.compress(b"a", 1), "", ["bzip2", "unpack"]),
    "xz, whatever the encoding": ("a.txt.xz", lzma.compress(b"a"), "--encoding cp1252", ["with xz", "unpack"]),
    "tar": ("a.tar", tar("a"), "", ["tar archive"]),
    "gz of tar": ("a.tgz", gzip.compress(tar("a")), "--input-format text", ["tar archive"]),
    "gz of gz": ("a.txt.gz", gzip.compress(gzip.compress(b"a")), "", ["compressed twice"]),
    "table in a code fence": ("a.csv", f"```csv\n{CSV}```\n", "", ["Markdown code fence"]),
    "JSON in a code fence": ("a.jsonl", f"```json\n{JSONL}```\n", "", ["Markdown code fence"]),
    "comment in an array": ("a.json", '[\n"a", // first\n"b"]', "", ["line 2", "a comment"]),
    "two delimiters fit": ("a.csv", "a;1,5\nb;2,5\n", "--header none", ["csv-semicolon"]),
    "commas in .tsv": ("a.tsv", CSV, "", ["--input-format", '"id,text"']),
    "header past the end": ("a.csv", CSV, "--header 9", ["line 9"]),
    "header in another encoding": ("a.csv", "id,résumé,b\n1,a,b".encode("cp1252"), "", ["--encoding"]),
    "UTF-16 without BOM": ("a.txt", "some text".encode("utf-16-le"), "", ["--encoding UTF-16LE"]),
    "JSON named .txt": ("a.txt", JSONL, "", ["looks like JSON", "--input-format"]),
    "TSV named .txt": ("a.txt", TSV, "", ["--input-format tsv"]),
    "piped strings": ("-", '"a"\n"b"\n', "", ["standard input", "--input-format jsonl"]),
    "piped JSON after a broken row": ("-", 'xt":"a"}\n' + JSONL, "", ["--input-format jsonl"]),
    "piped table with no header": ("-", "1\ta\n2\tb\n", "", ["--input-format tsv"]),
    "piped random bytes": ("-", random.Random(0).randbytes(5000), "", ["binary"]),
    "piped Parquet": ("-", b"PAR1\x15\0", "", ["Parquet", "plain file"]),
    "spreadsheet named .csv": ("a.csv", b"PK\3\4rest", "", ["a.csv is a zip file"]),
    "array cut in a row": ("a.json", '[\n"a",\n{"text": "b', "", ["a.json, line 3", "cut off"]),
    "array cut between rows": ("a.json", '["a",', "", ["cut off"]),
    "array without a comma": ("a.json", '[\n"a"\n"b"]', "", ["line 3", "comma"]),
    "two arrays": ("a.json", '[\n"a"]["b"]', "", ["follows the end"]),
}


@pytest.mark.parametrize(("name", "content", "options", "words"), **cases(REFUSED))
def test_refuses(tmp_path, name, content, options, words):
    read(tmp_path, name, content, options).assert_refused(*words)


@pytest.mark.parametrize("option", ["--input-format xml", "--encoding klingon", "--header 0", "--header first"])
def test_wrong_option_is_a_wrong_call(tmp_path, option):
    read(tmp_path, "a.csv", CSV, option).assert_refused(option, code=2)


def test_title_is_reported(tmp_path):
    assert "line 3 is taken as the header" in read(tmp_path, "a.csv", "Report\n\n" + CSV).message


compressions = pytest.mark.parametrize(
    "compress", [lambda text: gzip.compress(text.encode(), 0), zstd], ids=["gz", "zst"]
)


@compressions
def test_a_change_in_any_member_is_an_error(tmp_path, compress):
    texts = ["one", "two", "six"]
    members = [compress(text + "\n") for text in texts]
    assert read(tmp_path, "a.txt.gz", b"".join(members)).texts == texts
    for index, member in enumerate(members):
        # Such short texts are stored as they are. After them come the checksum and, in gzip, the length.
        for place in range(member.index(texts[index].encode()), len(member)):
            changed = bytearray(b"".join(members))
            changed[sum(map(len, members[:index])) + place] ^= 1
            result = read(tmp_path, "a.txt.gz", changed)
            assert result.code == 1, (index, place)
            assert "a.txt.gz is cut off or damaged" in result.message, (index, place)


@compressions
@pytest.mark.parametrize("stray", [b"\n", b"more rows\n", b"\0\0a"], ids=["one byte", "text", "after zeros"])
def test_bytes_after_the_last_member_are_an_error(tmp_path, compress, stray):
    read(tmp_path, "a.txt.gz", compress("one\n") + stray).assert_refused("a.txt.gz is cut off or damaged")


@compressions
@pytest.mark.parametrize("extra", [-1, 0, 1])
def test_members_that_end_with_a_buffer(tmp_path, compress, extra):
    text = "a" * ((256 << 10) - 1 + extra)
    assert read(tmp_path, "a.txt.gz", compress(text + "\n") * 3).texts == [text] * 3


@compressions
def test_every_cut_of_a_compressed_file_is_an_error(tmp_path, compress):
    first, second = compress("one\ntwo\n"), compress("three\n")
    for size in set(range(len(first + second))) - {len(first)}:
        result = read(tmp_path, "a.txt.gz", (first + second)[:size])
        assert result.code == 1, size
        assert "a.txt.gz is cut off" in result.message, size


@pytest.mark.parametrize(("delimiter", "form"), [(",", "csv"), (";", "csv"), ("\t", "tsv-quoted")])
def test_random_tables_match_pythons_writer(tmp_path, delimiter, form):
    generator = random.Random(1)
    rows = [[str(i), "".join(generator.choices('a é,;\t"\n\r\0\\', k=generator.randrange(40)))] for i in range(20000)]
    result = read(tmp_path, "a", table(rows, delimiter=delimiter, lineterminator="\r\n"), f"--input-format {form}")
    assert result.texts == [text for _, text in rows]


def test_random_raw_tsv_keeps_its_rows(tmp_path):
    generator = random.Random(2)
    cells = ["".join(generator.choices('ab"', k=generator.randrange(4))) for _ in range(20000)]
    lines = [f"{i}\t{text}\t{note}\n" for i, (text, note) in enumerate(zip(cells, cells[::-1], strict=True))]
    result = read(tmp_path, "a.tsv", "id\ttext\tnote\n" + "".join(lines))
    assert result.fields == [{"id": str(i)} for i in range(len(lines))]


@pytest.mark.skipif(not SHARED_DATA.exists(), reason="no csv-spectrum and STS-B data")
def test_public_tables():
    paths = sorted(SHARED_DATA.glob("csv-spectrum/csvs/*.csv"))
    assert paths
    for path in paths:
        expected = json.loads((path.parents[1] / f"json/{path.stem}.json").read_text())
        names = list(expected[0])
        assert run("--text-field", names[0], "--keep-fields", ",".join(names), path).fields == expected, path.name
    stsb = SHARED_DATA / "stsb/stsb-en-dev.csv"
    run(stsb).assert_refused("--header none")
    expected = [row[1] for row in csv.reader(io.StringIO(stsb.read_text()))]
    assert run("--header", "none", "--text-field", "2", stsb).texts == expected


PARQUET = {
    "usual names": ("a.parquet", {"id": [2**62 + 1, 2], "note": ["x", "y"], "text": ["a", "b"]}, "", "text"),
    "only strings": (
        "a.pq",
        {"id": [2**62 + 1, 2], "at": pa.array([1, 2], pa.date32()), "review": ["a", "b"]},
        "",
        "text",
    ),
    "no extension": ("a", {"key": [2**62 + 1, 2], "x": ["a", "b"]}, "--id-field key --text-field x", "text"),
    "token ids": ("a.parquet", {"id": [2**62 + 1, 2], "input_ids": [[1], [2, 3]], "lang": ["x", "y"]}, "", "ids"),
}
needs_parquet = pytest.mark.skipif(not list(BUILD.glob("*bert_dist_parquet*")), reason="built without Parquet")


@needs_parquet
@pytest.mark.parametrize(("name", "columns", "options", "key"), **cases(PARQUET))
def test_parquet(tmp_path, name, columns, options, key):
    pq.write_table(pa.table(columns), tmp_path / name, row_group_size=1)
    result = run(*options.split(), tmp_path / name)
    assert [row[key] for row in result.rows] == {"text": ["a", "b"], "ids": [[1], [2, 3]]}[key]
    assert [row["line"] for row in result.rows] == [1, 2]
    assert result.fields == [{"id": 2**62 + 1}, {"id": 2}]


@needs_parquet
def test_parquet_with_a_binary_column(tmp_path):
    path = tmp_path / "a.parquet"
    pq.write_table(pa.table({"text": ["a"], "url": ["u"], "image": [b"\x89PNG"]}), path)
    run("--keep-fields", "urll", path).assert_refused('no field "urll" for --keep-fields', '"url"')
    assert 'the column "image" holds binary data' in run("--keep-fields", "url,image", path).rows[0]["error"]
    assert run("--text-field", "url", "--text-field", "text", path).texts == ["u a"]


@needs_parquet
def test_parquet_reads_only_the_columns_in_use(tmp_path):
    path = tmp_path / "a.parquet"
    pq.write_table(pa.table({"text": ["a", None], "unused": ["x", "y"], "tags": [[1], []]}), path)
    unused = pq.read_metadata(path).row_group(0).column(1)
    with path.open("r+b") as file:
        file.seek(unused.dictionary_page_offset)
        file.write(b"\xff" * unused.total_compressed_size)
    result = run("--keep-fields", "tags", path)
    assert (result.texts, result.fields) == (["a", None], [{"tags": [1]}, {"tags": []}])
    run("--keep-fields", "unused", path).assert_refused("a.parquet")
    run("--text-field", "body", path).assert_refused('"text", "unused", "tags"')


@needs_parquet
@pytest.mark.parametrize(
    ("column", "values", "expected"),
    [
        ("text", ['a "b"\n', "茶", None], "260bc0733475dec5"),
        ("input_ids", [[101, 0, 30521], [], [-1, 2**40]], "2946d2ce9f9070f3"),
    ],
)
def test_parquet_has_the_hash_that_journals_hold(tmp_path, column, values, expected):
    pq.write_table(pa.table({"id": range(900), column: values * 300}), tmp_path / "a.parquet")
    assert run(tmp_path / "a.parquet").chunks[-1]["hash"] == expected
