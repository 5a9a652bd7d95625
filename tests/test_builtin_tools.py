import os
from fractions import Fraction

import pytest
from hypothesis import given
from hypothesis import strategies as st

from stateloop import InvalidTool
from stateloop.tools import calculator, file_tools


@pytest.mark.parametrize(
    ("expression", "answer"),
    [
        ("4820 * 0.17", "819.4"),
        ("12.99 + 1.49", "14.48"),
        (" (1 + 2)\n* -3 ", "-9"),
        ("1 / 3 * 3", "1"),
        ("-7 // 2", "-4"),
        ("-7 % 3", "2"),
        ("2 ** 100", str(2**100)),
        ("2 ** -2", "0.25"),
        ("16 ** 0.5", "4"),
        ("1e3 + 1_000.5", "2000.5"),
        ("100 + 1e-40", "100"),
        ("1e-30", "1E-30"),
        ("(1 + 0.05 / 365) ** (365 * 30) // 0.001", "4481"),
        ("+".join(["1"] * 300), "300"),
    ],
)
def test_the_calculator_is_exact(expression, answer):
    assert calculator(expression) == answer


@pytest.mark.parametrize(
    "expression",
    [
        "'a' * 9", "9**9**9**9", "__import__('os')", "(" * 900 + "1" + ")" * 900, "-" * 1500 + "1", "1 / 0", "2 ^ 3",
        "1e999999999", "1e" + "9" * 30, "True + 1", "1j", "(-8) ** 0.5", "1,000", "", "x", "10**999 * 10**999",
        "0 ** -1", "1\0", "1 # + 2",
    ],
)  # fmt: skip
def test_the_calculator_refuses_the_rest(expression):
    with pytest.raises(ValueError, match=r"\w"):
        calculator(expression)


@given(st.integers(-(10**9), 10**9), st.integers(1, 10**6), st.sampled_from(["+", "-", "*", "/", "//", "%"]))
def test_the_calculator_agrees_with_fractions(a, b, operator):
    exact = eval(f"Fraction({a}) {operator} Fraction({b}, 100)")
    assert abs(Fraction(calculator(f"{a} {operator} {b // 100}.{b % 100:02}")) - exact) < Fraction(1, 10**18)


@pytest.fixture
def folder(tmp_path):
    root = tmp_path / "root"
    (root / "sub").mkdir(parents=True)
    (root / ".git").mkdir()
    (root / "sub" / "a.txt").write_text("first\nThe Größe is 3\n", encoding="utf-8")
    for secret in (root / ".env", root / ".git" / "config", tmp_path / "outside.txt"):
        secret.write_text("secret")
    (root / "out.txt").symlink_to(tmp_path / "outside.txt")
    (root / "up").symlink_to(tmp_path)
    (root / "env.txt").symlink_to(root / ".env")
    (root / "loop").symlink_to(root / "loop")
    os.mkfifo(root / "pipe")
    return root


def test_files_are_read_listed_and_searched(folder):
    read, list_files, search = file_tools(folder)
    assert read("sub/../sub/a.txt") == "first\nThe Größe is 3\n"
    assert list_files() == "sub/a.txt"
    assert search("GRÖSSE") == "sub/a.txt:2 (offset 6): The Größe is 3"
    assert search("secret") == "There are no matches."


@pytest.mark.parametrize(
    "path", ["../outside.txt", "/etc/passwd", "out.txt", "up/outside.txt", "up", ".env", ".git/config", "env.txt"]
)
def test_nothing_outside_or_hidden_can_be_reached(folder, path):
    read, list_files, search = file_tools(folder)
    for attempt in (lambda: read(path), lambda: list_files(path), lambda: search("secret", path)):
        with pytest.raises(PermissionError):
            attempt()


def test_hidden_files_can_be_allowed_and_a_pipe_never_blocks(folder):
    read, *_ = file_tools(folder, hidden=True)
    assert read(".env") == "secret"
    with pytest.raises(ValueError, match="not a regular file"):
        read("pipe")
    with pytest.raises(InvalidTool, match="need a folder"):
        file_tools(folder / "nope")


def test_a_file_reads_the_same_however_it_was_saved(folder):
    read, _, search = file_tools(folder)
    (folder / "windows.txt").write_bytes("\ufefffirst\r\nThe Größe is 3\r\n".encode())
    (folder / "wide.txt").write_text("first", encoding="utf-16")
    assert read("windows.txt") == read("sub/a.txt")
    assert read("wide.txt") == "first"
    assert "wide.txt:1" in search("first")
    (folder / "mac.txt").write_text("Gro\u0308ße\u00a0is 3", encoding="utf-8")
    assert "mac.txt:1" in search("größe is")


def test_everything_comes_in_bounded_parts(folder):
    read, list_files, search = file_tools(folder)
    (folder / "long.txt").write_text("x" * 50_000 + "END")
    for number in range(600):
        (folder / f"n{number}.txt").write_text("needle")
    assert read("long.txt").endswith("go on with offset=30000]")
    assert read("long.txt", 30_000) == "x" * 20_000 + "END"
    assert len(list_files().splitlines()) == 501
    assert len(list_files(offset=500).splitlines()) == 102
    assert len(search("needle").splitlines()) == 101
