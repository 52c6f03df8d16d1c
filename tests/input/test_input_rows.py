"""Fields, token ids and bad rows."""

import json

import pytest
from input.support import cases, read

CHOSEN = {
    "text beats other usual names": ("a.jsonl", '{"body":"x","text":"a"}', "", ["a"]),
    "a usual name beats other strings": ("a.jsonl", '{"title":"x","content":"a"}', "", ["a"]),
    "the only string beside the id": ("a.jsonl", '{"_id":"x","n":1,"review":"a"}', "", ["a"]),
    "the only column of words": ("a.csv", "id,score,review\nx,-1.5e3,a\ny,,7\n", "", ["a", "7"]),
    "a header that an option names": ("a.csv", "2023,review\n1,a\n", "--text-field review", ["a"]),
    "the exact spelling": ("a.csv", "Text,text\nx,a\n", "", ["a"]),
    "fixed for the file": ("a.jsonl", '{"review":"a"}\n' * 100 + '{"other":"b"}', "", ["a"] * 100 + [None]),
    "a broken first row": ("a.jsonl", '{"rev\n{"review":"a"}', "", [None, "a"]),
    "a first row with no text": ("a.jsonl", '{"id":"x","review":null}\n{"id":"y","review":"a"}', "", [None, "a"]),
    "a first row that is an array": ("a.jsonl", '["x"]\n{"review":"a"}', "", [None, "a"]),
    "many broken rows first": ("a.jsonl", "x\n" * 200 + '{"review":"a"}', "", [None] * 200 + ["a"]),
    "a short first row": ("a.csv", "x\n1,a\n2,b\n", "--header none", [None, "a", "b"]),
    "text beats token ids": ("a.jsonl", '{"input_ids":[1],"text":"a"}', "", ["a"]),
}


@pytest.mark.parametrize(("name", "content", "options", "texts"), **cases(CHOSEN))
def test_finds_the_text(tmp_path, name, content, options, texts):
    assert read(tmp_path, name, content, options).texts == texts


TOLD = {
    "nothing to choose": ("a.jsonl", '{"id":1,"text":"a"}', "", ""),
    "all is stated": ("a.csv", "k,v,w\n1,a,b", "--text-field v --id-field k", ""),
    "another name": ("a.jsonl", '{"review":"a"}', "", 'the text is "review", with no id'),
    "a title left behind": (
        "a.jsonl",
        '{"_id":"1","title":"a","text":"b"}',
        "",
        'the text is "text", and the id is "_id"; not used: "title"',
    ),
    "an id left behind": (
        "a.csv",
        "doc_id,a,b\n1,x,y",
        "--text-field a --text-field b",
        'the text is "a" + "b", with no id; not used: "doc_id"',
    ),
    "token ids": (
        "a.jsonl",
        '{"input_ids":[1],"attention_mask":[1],"q":"a"}',
        "",
        '"input_ids", with no id; not used: "q"',
    ),
    "a piped table": ("-", "id,text\n1,a", "", "is read as a table"),
    "piped text": ("-", "a\nb", "", "is read as plain text, a row for each line"),
    "a field of plain text": ("a.txt", "a", "--text-field body", "whatever --text-field names"),
    "quotes in TSV": ("a.tsv", 'id\ttext\n1\t"a"\n2\t"b"', "", "tsv-raw keeps them as text"),
    "a blank line in one column": ("a.csv", "text\na\n\nb\n\nc", "", 'no row; an empty text is written ""'),
    "a blank line after one column": ("a.csv", "text\na\n\n", "", ""),
}


@pytest.mark.parametrize(("name", "content", "options", "ending"), **cases(TOLD))
def test_a_guess_is_told_in_one_line(tmp_path, name, content, options, ending):
    result = read(tmp_path, name, content, options)
    assert result.code == 0
    assert [line.endswith(ending) for line in result.message.splitlines()] == [True] * bool(ending)


JOINED = {
    "a.jsonl": '{"text":"red fox","title":"Fox"}\n{"title":null,"text":"sky"}\n{"title":"Sea"}\n{"text":""}\n{"n":1}',
    "a.csv": 'text,title\nred fox,"Fox"\nsky,\n,Sea\n,\nx',
}


@pytest.mark.parametrize("name", JOINED)
def test_text_fields_are_joined(tmp_path, name):
    result = read(tmp_path, name, JOINED[name], "--text-field title --text-field text --keep-fields title")
    assert result.texts == ["Fox red fox", "sky", "Sea", "", None]
    assert result.fields[0] == {"title": "Fox"}
    read(tmp_path, name, JOINED[name], "--text-field text --text-field Text").assert_refused("twice", code=2)


@pytest.mark.parametrize("name", ["a.jsonl", "a.csv"])
def test_thousands_of_kept_fields(tmp_path, name):
    kept = {f"k{i}": str(i) for i in range(10_000)}
    row = kept | {"text": "a"}
    content = json.dumps(row) if name == "a.jsonl" else ",".join(row) + "\n" + ",".join(row.values())
    assert read(tmp_path, name, content, "--keep-fields " + ",".join(kept)).fields == [kept]


UNCHOSEN = {
    "two strings": ("a.jsonl", '{"q":"a","r":"b"}', "", ["--text-field", '"q", "r"']),
    "two usual names": ("a.csv", "body,content\na,b", "", ["--text-field", '"body", "content"']),
    "one name twice": ("a.csv", "text,text\na,b", "--text-field text", ["several fields"]),
    "a wrapper around the rows": ("a.json", '{"version":"1","data":[{"text":"a"}]}', "", ['"version", "data"']),
    "missing text": ("a.jsonl", '{"q":"a","n":1}', "--text-field body", ['"body" for --text-field', '"q", "n"']),
    "missing text column": ("a.csv", "q,n\na,1", "--text-field body", ['"body" for --text-field', '"q", "n"']),
    "missing id": ("a.csv", "text,n\na,1", "--id-field key", ['"key" for --id-field', '"text", "n"']),
    "missing kept field": ("a.json", '[{"text":"a"}]', "--keep-fields text,x", ['"x" for --keep-fields', '"text"']),
    "id in plain text": ("a.txt", "a", "--id-field id", ["plain text", "--id-field"]),
    "kept field of bare strings": ("a.jsonl", '"a"\n"b"', "--keep-fields x", ["no field for --keep-fields"]),
    "missing joined field": ("a.jsonl", '{"q":"a"}', "--text-field q --text-field r", ['"r" for --text-field']),
    "text field of no known format": ("a.dat", "a", "--text-field body", ["plain text", "--text-field"]),
    "header of plain text": ("a.txt", "a", "--input-format text --header 1", ["plain text", "--header"]),
    "token ids in a table": ("a.csv", "input_ids\n[1]", "", ["not from a table"]),
}


@pytest.mark.parametrize(("name", "content", "options", "words"), **cases(UNCHOSEN))
def test_asks_for_a_field(tmp_path, name, content, options, words):
    read(tmp_path, name, content, options).assert_refused(name, *words)


FIELDS = {
    "large integer": ('"id":123456789012345678901234567890', "", ',"id":123456789012345678901234567890'),
    "spelling": (r'"id": 1.50 ,"s":"\u00e9"', "--keep-fields s", r',"id":1.50,"s":"\u00e9"'),
    "id under its key": ('"doc":"007"', "--id-field doc", ',"id":"007"'),
    "nested, on lines": ('"m": {\n"a\\n": [true,\n null, {}]}', "--keep-fields m", r',"m":{"a\u000a":[true,null,{}]}'),
    "not finite": ('"m":[NaN,-Infinity]', "--keep-fields m", ',"m":[null,null]'),
    "beyond a double": ('"id":1e999,"m":-1e999', "", ',"id":1e999'),
    "the last of two": ('"id":1,"id":2', "", ',"id":2'),
    "the mark of a cut row": ('"truncated":1', "--keep-fields truncated", ',"source_truncated":1'),
    "broken but unused": (r'"m":"\ud83d"', "", ""),
    "id kept again": ('"id":1,"m":2', "--keep-fields m,id,m", ',"id":1,"m":2'),
    "id kept under its name": ('"doc":1', "--id-field doc --keep-fields doc", ',"id":1,"doc":1'),
    "output key": ('"id":1,"k":2,"end":3', "--id-field k --keep-fields id,end", ',"id":2,"source_id":1,"source_end":3'),
}


@pytest.mark.parametrize(("members", "options", "fields"), **cases(FIELDS))
def test_fields_pass_through(tmp_path, members, options, fields):
    (row,) = read(tmp_path, "a.json", '[{"text":"a",' + members + "}]", options).rows
    assert (row["text"], row["fields"]) == ("a", fields)


def test_two_fields_never_share_a_key(tmp_path):
    result = read(tmp_path, "a.csv", "text,row,source_row\na,b,c", "--keep-fields row,source_row")
    result.assert_refused('"source_row"', code=2)


def test_rare_kept_field_is_null_elsewhere(tmp_path):
    result = read(tmp_path, "a.jsonl", '{"text":"a"}\n' * 500 + '{"text":"b","note":1}', "--keep-fields note")
    assert result.fields == [{"note": None}] * 500 + [{"note": 1}]


TOKENS = {
    "alone": ({"input_ids": [0, 2**31 - 1], "lang": "en"}, "", {"ids": [0, 2**31 - 1]}),
    "on request": ({"text": "a", "input_ids": [5]}, "--text-field input_ids", {"ids": [5]}),
    "types and positions": (
        {"input_ids": [5, 6], "token_type_ids": [0, 1], "position_ids": [3, 4]},
        "",
        {"ids": [5, 6], "types": [0, 1], "positions": [3, 4]},
    ),
    "padding": ({"input_ids": [5, 6, 0], "attention_mask": [1, 1, 0], "position_ids": None}, "", {"ids": [5, 6]}),
}


@pytest.mark.parametrize(("given", "options", "expected"), **cases(TOKENS))
def test_token_ids(tmp_path, given, options, expected):
    (row,) = read(tmp_path, "a.jsonl", json.dumps(given), options).rows
    assert {key: row[key] for key in row.keys() - {"path", "line", "fields"}} == expected


AROUND = {
    "a.jsonl": b'{"id":"1","text":"a"}\n\n%s\n{"id":"3","text":"c"}\n',
    "a.json": b'[{"id":"1",\n"text":"a"},\n%s,\n{"id":"3","text":"c"}]',
    "a.csv": b'id,text\n1,a\n%s\n3,"c"\n',
    "a.tsv": b"id\ttext\n1\ta\n%s\n3\tc\n",
}
BAD = {
    "broken JSON": ("a.jsonl", b'{"id":"2","text":"b', "not valid JSON", False),
    "broken where it is not used": ("a.jsonl", b'{"text":"b","m":[{"k":tru}]}', "not valid JSON", False),
    "a comma after the row": ("a.jsonl", b'{"text":"b"},', "ends with a comma", False),
    "a comment": ("a.jsonl", b'// a 5" disk', "a comment", False),
    "a comment after the row": ("a.jsonl", b'{"text":"b"} # old', "a comment", False),
    "a comment in an element": ("a.json", b'{"text":"b" /* old */}', "a comment", False),
    "the header again": ("a.csv", b"id,text", "repeats the header", False),
    "the header again, after a BOM": ("a.tsv", b"\xef\xbb\xbfid\ttext", "repeats the header", False),
    "two objects": ("a.jsonl", b'{"text":"b"}{"text":"b"}', "not valid JSON", False),
    "null text": ("a.jsonl", b'{"id":"2","text":null}', '"text" is null', True),
    "number as text": ("a.jsonl", b'{"id":"2","text":5}', '"text" is a number', True),
    "no text": ("a.jsonl", b'{"id":"2"}', 'no field "text"', True),
    "byte 0xFF": ("a.jsonl", b'{"text":"\xff","id":"2"}', "--encoding", True),
    "byte 0xFF in the id": ("a.jsonl", b'{"text":"b","id":"\xff"}', "UTF-8", False),
    "lone surrogate": ("a.jsonl", rb'{"id":"2","text":"\ud83d"}', "lone surrogate", True),
    "lone low surrogate": ("a.jsonl", rb'{"id":"2","text":"\ude00"}', "lone surrogate", True),
    "lone surrogate in the id": ("a.jsonl", rb'{"id":"\ud83d","text":"b"}', "lone surrogate", False),
    "too deep": ("a.jsonl", b"[" * 100000 + b"]" * 100000, "nested more than 200", False),
    "no tokens": ("a.jsonl", b'{"id":"2","input_ids":[]}', "no tokens", True),
    "negative token": ("a.jsonl", b'{"id":"2","input_ids":[1,-1]}', "input_ids[1]", True),
    "fractional token": ("a.jsonl", b'{"id":"2","input_ids":[1.5]}', "input_ids[0]", True),
    "huge token": ("a.jsonl", b'{"id":"2","input_ids":[2147483648]}', "input_ids[0]", True),
    "tokens as a string": ("a.jsonl", b'{"id":"2","input_ids":"1 2"}', "not an array", True),
    "too few types": ("a.jsonl", b'{"id":"2","input_ids":[1,2],"token_type_ids":[0]}', "has 1 values", True),
    "padding first": ("a.jsonl", b'{"id":"2","input_ids":[0,2],"attention_mask":[0,1]}', "attention_mask", True),
    "broken element": ("a.json", b'{"text" "b"}', "not valid JSON", False),
    "null element": ("a.json", b"null", "the row is null", False),
    "too many columns": ("a.csv", b"2,b,b", "3 columns, but the table has 2", True),
    "too few columns": ("a.tsv", b"2", "1 column,", True),
    "quote never closed": ("a.csv", b'2,"b', "not closed", True),
    "quote not doubled": ("a.csv", b'2,"b" b', "not doubled", True),
    "byte 0xFF in a cell": ("a.csv", b"2,\xff", "--encoding", True),
}


@pytest.mark.parametrize(("name", "bad", "words", "keeps_id"), **cases(BAD))
def test_bad_row_shifts_nothing(tmp_path, name, bad, words, keeps_id):
    result = read(tmp_path, name, AROUND[name] % bad)
    assert result.texts == ["a", None, "c"]
    assert result.fields == [{"id": "1"}, {"id": "2"} if keeps_id else {}, {"id": "3"}]
    assert [(row["path"], row["line"]) for row in result.rows[1:]] == [(str(tmp_path / name), line) for line in (3, 4)]
    assert words in result.rows[1]["error"]


SPOILED = {
    "byte 0xFF": ("a.txt", b"a\n\xff\nc", "", "--encoding"),
    "undefined in cp1252": ("a.txt", b"a\n\x81\nc", "--encoding cp1252", "cp1252"),
    "lone surrogate in UTF-16": ("a.txt", "a\n\ud83d\nc".encode("utf-16", "surrogatepass"), "", "not valid"),
    "no id": ("a.jsonl", '{"k":1,"text":"a"}\n{"text":"b"}\n{"k":3,"text":"c"}', "--id-field k", 'no field "k"'),
    "TSV quotes that could merge rows": ("a.tsv", 'text\tn\na\t1\nb\t"2\nc\t3"\n', "", "tsv-raw"),
}


@pytest.mark.parametrize(("name", "content", "options", "words"), **cases(SPOILED))
def test_only_the_middle_row_is_spoiled(tmp_path, name, content, options, words):
    result = read(tmp_path, name, content, options)
    assert result.texts == ["a", None, "c"]
    assert words in result.rows[1]["error"]


def test_lines_count_quoted_breaks_and_blank_rows(tmp_path):
    result = read(tmp_path, "a.csv", 'Title\n\nid,text\n1,"a\r\nb\nc"\n,\n2,d\n')
    assert [row["line"] for row in result.rows] == [4, 7, 8]
