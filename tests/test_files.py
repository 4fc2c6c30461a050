import errno
import signal
import threading
import time
from pathlib import Path

import polars as pl
import pytest

from npulab.errors import InputError
from npulab.files import MANIFEST, inside, read_text, write_file, write_folder
from npulab.tabular import csv_bytes, read_table


def contents(folder):
    return {path.name: path.read_text() for path in folder.iterdir() if path.name != MANIFEST}


def test_a_second_output_replaces_the_first_and_nothing_else(tmp_path):
    (tmp_path / "notes").write_text("mine")
    write_folder(tmp_path, {"a": "1", "b": "1"}, kind="result")
    write_folder(tmp_path, {"c": "other"}, kind="program")
    write_folder(tmp_path, {"a": "2"}, kind="result")
    assert contents(tmp_path) == {"notes": "mine", "a": "2", "c": "other"}


def test_other_peoples_files_and_inputs_are_never_overwritten(tmp_path):
    (tmp_path / "a").write_text("mine")
    with pytest.raises(InputError, match="npulab did not write it"):
        write_folder(tmp_path, {"b": "1", "a": "1"}, kind="result")
    with pytest.raises(InputError, match="this is an input"):
        write_file(tmp_path / "a", "1", inputs=[tmp_path / "a"])
    assert contents(tmp_path) == {"a": "mine"}


@pytest.mark.parametrize("failure", [OSError(errno.ENOSPC, "No space left"), KeyboardInterrupt()])
def test_a_full_disk_or_ctrl_c_leaves_what_was_there(tmp_path, monkeypatch, failure):
    write_folder(tmp_path / "old", {"a": "1", "b": "1"}, kind="result")
    write_bytes = Path.write_bytes

    def failing(path, data):
        if path.name == "b":
            raise failure
        return write_bytes(path, data)

    monkeypatch.setattr(Path, "write_bytes", failing)
    for folder in ("old", "new"):
        with pytest.raises((InputError, KeyboardInterrupt)):
            write_folder(tmp_path / folder, {"a": "2", "b": "2"}, kind="result")
    assert [path.name for path in tmp_path.iterdir()] == ["old"]
    assert contents(tmp_path / "old") == {"a": "1", "b": "1"}


@pytest.mark.parametrize("name", ["../secret", "/etc/passwd", "link/passwd", "a\0b"])
def test_an_input_cannot_name_a_file_outside_its_folder(tmp_path, name):
    (tmp_path / "link").symlink_to("/etc")
    with pytest.raises(InputError, match="lies outside the input's folder"):
        inside(tmp_path, name, path="trace")


def test_text_that_is_not_utf8_or_too_large_is_refused(tmp_path):
    (tmp_path / "a").write_bytes("one\ntw\u00f6".encode("cp1252"))
    with pytest.raises(InputError, match=r"line 2: this is not UTF-8 text. Save it as UTF-8"):
        read_text(tmp_path / "a")
    with pytest.raises(InputError, match="larger than the limit of 4 B"):
        read_text(tmp_path / "a", limit=4)


def test_a_table_as_a_spreadsheet_saves_it(tmp_path):
    text = '\ufeffMy buffers;;\r\n;;\r\n"ID"; Size ;note\r\n"a;b";1;\r\n;;\r\nc;;x\r\n'
    (tmp_path / "t.csv").write_bytes(text.encode())
    table = read_table(tmp_path / "t.csv", required=["id", "size"])
    assert table.rows() == [(4, "a;b", "1"), (6, "c", None)]


def test_names_cannot_become_formulas():
    table = pl.DataFrame({"name": ["=1+1", "@x", "-5", "a=b"], "value": [-1, 2, 3, 4]})
    assert csv_bytes(table).decode().split() == ["name,value", "'=1+1,-1", "'@x,2", "-5,3", "a=b,4"]


def test_ctrl_c_while_files_are_swapped_lets_the_swap_finish(tmp_path, monkeypatch):
    write_folder(tmp_path, {"a": "old", "b": "old"}, kind="result")
    replace = Path.replace

    def interrupted(source, target):
        if source.name == "b":
            time.sleep(0.05)
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
            time.sleep(0.05)
        return replace(source, target)

    monkeypatch.setattr(Path, "replace", interrupted)
    with pytest.raises(KeyboardInterrupt):
        write_folder(tmp_path, {"a": "new", "b": "new"}, kind="result")
    assert [(tmp_path / name).read_text() for name in "ab"] == ["new", "new"]
