"""The file tools on folders as people have them."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest
from helpers import contents, missing
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from stateloop import Agent, InvalidTool
from stateloop.testing import ScriptedModel, call
from stateloop.tools import file_tools

CSV = "id;name;city\n1;José Müller;São Paulo\n2;Zoë;Málaga\n"


def tools_on(files):
    Path("root").mkdir(exist_ok=True)
    for name, content in files.items():
        path = Path("root", name)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return file_tools("root")


def test_ignored_files_are_passed_over_named_and_still_reachable():
    packages = {f"node_modules/p/{number}.js": "needle" for number in range(600)}
    read, list_files, search = tools_on(packages | {".gitignore": "node_modules/\n", "src/a.js": "needle"})
    note = "[left out by .gitignore: node_modules; give one as the path to look in it]"
    assert list_files() == f"src/a.js\n{note}"
    assert search("needle") == f"src/a.js:1 (offset 0): needle\n{note}"
    assert list_files("node_modules/p").startswith("node_modules/p/0.js\n")
    assert read("node_modules/p/0.js") == "needle"


@pytest.mark.parametrize(
    ("top", "nested"),
    [
        ("*.log\n/b.txt\n", "!a.log\n/deep/b.txt"),
        ("\ufeffdeep/\r\n# b.txt\r\n", ""),
        ("*\n!*/\n!*.txt\n", "b.txt"),
        ("sub/**\n!sub/b.txt\n", ""),
        ("sub\n!sub/b.txt\n", "!a.log"),
        ("deep\n/*.log\n", "!deep"),
        ("b.txt/\n!\nbad\\\n[z-a]\n**/deep/*.log\n", ""),
    ],
)
def test_the_rules_mean_what_they_mean_to_git(top, nested):
    if not shutil.which("git"):
        missing("git is not installed")
    files = {f"{folder}{name}": "" for folder in ("", "sub/", "sub/deep/") for name in ("a.log", "b.txt")}
    _, list_files, _ = tools_on(files | {".gitignore": top, "sub/.gitignore": nested})
    subprocess.run(["git", "init", "-q", "root"], check=True)
    command = ["git", "-C", "root", "ls-files", "--others", "--exclude-per-directory=.gitignore"]
    kept = files.keys() & subprocess.check_output(command, text=True).splitlines()
    assert files.keys() & list_files().splitlines() == kept
    if in_sub := {name for name in kept if name.startswith("sub/")}:
        assert files.keys() & list_files("sub").splitlines() == in_sub


def test_a_folder_that_cannot_be_opened_is_named(monkeypatch):
    _, list_files, _ = tools_on({"locked/a.txt": ""})
    scandir = os.scandir

    def refusing(path):
        if str(path).endswith("locked"):
            raise PermissionError(13, "Permission denied")
        return scandir(path)

    monkeypatch.setattr(os, "scandir", refusing)
    assert "[not read: locked: Permission denied]" in list_files()


@pytest.mark.parametrize("filler", ["x", "ß", "e\u0301"])
def test_each_hit_in_one_long_line_has_an_excerpt_that_holds_it(filler):
    read, _, search = tools_on({"big.json": "".join(f"{filler * 1_250_000}Needle{n}" for n in range(4))})
    hits = search("needle").splitlines()
    assert [re.search(r"….*Needle(\d)", hit)[1] for hit in hits] == list("0123")
    assert "Needle2" in read("big.json", int(re.search(r"offset (\d+)", hits[2])[1]))[:200]


@given(st.lists(st.sampled_from(["a", "ß" * 45, "ﬃ", "e\u0301" * 30, "\n", " " * 97, "Größe", "Gro\u0308sse"])))
def test_every_hit_is_whole_in_an_excerpt(pieces):
    text = "".join(pieces * 3)
    found = tools_on({"a.txt": text})[2]("größe")
    shown = [(int(at), len(words)) for at, words in re.findall(r"offset (\d+)\): …?(.*)", found)]
    for hit in re.finditer("Größe|Gro\u0308sse", text):
        assert any(hit.end() <= len(text) - len(text[at:].lstrip()) + size and at <= hit.start() for at, size in shown)


def test_the_matches_past_the_first_hundred_can_be_had():
    *_, search = tools_on({"a.txt": "needle\n" * 150})
    assert search("needle").endswith("[there are more; go on with offset=100]")
    assert [hit.split()[0] for hit in search("needle", offset=100).splitlines()] == [
        f"a.txt:{line}" for line in range(101, 151)
    ]


@pytest.mark.parametrize(
    ("text", "encoding", "caveat"),
    [
        (CSV, "cp1252", "\n[not Unicode; read as Windows-1252, which is a guess]"),
        (
            "item,price\ncoat,£80.00\nNúñez,España\n",
            "cp1252",
            "\n[not Unicode; read as Windows-1252, which is a guess]",
        ),
        (CSV, "utf-16", ""),
        (CSV, "utf-16-le", ""),
        (CSV, "utf-32", ""),
        ("こんにちは、世界。今日は良い天気です\n", "cp932", "\n[not Unicode; read as SHIFT_JIS, which is a guess]"),
        ("\x1b[31mfailed\x1b[0m\a\n", "utf-8", ""),
        ("", "utf-8", ""),
    ],
)
def test_text_is_read_in_the_usual_encodings_and_a_guess_is_called_one(text, encoding, caveat):
    read, _, search = tools_on({"a.csv": text.replace("\n", "\r\n").encode(encoding)})
    assert read("a.csv") == text + caveat
    assert not text or search(text[-8:-1]).startswith("a.csv:")


def test_images_and_pdfs_come_as_blocks_and_other_binaries_are_named():
    tools = tools_on({"a.db": b"SQLite format 3\0" + bytes(99)})
    names = ["a.png", "a.jpg", "a.gif", "a.webp", "a.bmp", "a.tiff", "a.pdf"]
    for name in names:
        Image.new("RGB", (4, 4)).save(f"root/{name}")
    steps = [[call("read_file", path=name) for name in [*names, "a.db"]], "ok"]
    *media, database = contents(Agent(tools=tools, client=ScriptedModel(steps)).run("go"))
    assert [block["type"] for (block,) in media] == ["image"] * 6 + ["document"]
    assert "a.db is binary (application/x-sqlite3)" in database
    assert "a.bmp is not text" in tools[2]("x")


def test_a_search_says_which_encodings_it_guessed():
    *_, search = tools_on({"a.csv": CSV.encode("cp1252"), "b.csv": CSV})
    assert search("£").endswith("only ASCII is sure to match: a.csv as Windows-1252]")


def test_known_encodings_narrow_the_guess():
    log = "Shipped to Zürich\n".encode() * 50 + b"Jos\xe9\n"
    tools_on({"pl.csv": "Łódź,80\n".encode("cp1250"), "log": log, "wide": CSV.encode("utf-16"), "plain": "a"})
    read, *_ = file_tools("root", encodings=["cp1250"])
    assert (read("pl.csv")[:7], read("wide"), read("plain")) == ("Łódź,80", CSV, "a")
    read, *_ = file_tools("root", encodings=["utf-8"])
    assert read("log").endswith("Zürich\nJos\ufffd\n")
    with pytest.raises(InvalidTool, match="`encodings`"):
        file_tools("root", encodings=["klingon"])


def test_a_name_is_found_however_its_accents_were_saved():
    read, *_ = tools_on({"e\u0301t\xe9/cafe\u0301.txt": "found"})
    assert read("\xe9t\xe9/caf\xe9.txt") == "found"
