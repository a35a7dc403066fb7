import bz2
import gzip
import io
import lzma

import pytest
from hypothesis import given
from hypothesis import strategies as st

from specwatch import files
from specwatch.errors import BadInput
from specwatch.files import DamagedFile, read_file, read_lines

TEXT = "né\n中 🙂\n"


@pytest.mark.parametrize("name", ["a", "a.gz"], ids=["no suffix", "a suffix that may be wrong"])
@pytest.mark.parametrize("pack", [bytes, gzip.compress, lzma.compress, bz2.compress])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be"])
def test_a_file_reads_the_same_however_it_was_saved(tmp_path, name, pack, encoding):
    (tmp_path / name).write_bytes(pack(f"\ufeff{TEXT}".encode(encoding)))
    assert read_file(tmp_path / name, 100) == TEXT.encode()
    assert list(read_lines(tmp_path / name, 100, "strict")) == TEXT.splitlines()


def test_another_encoding_is_refused_by_its_line_and_not_guessed(tmp_path):
    (tmp_path / "a").write_bytes(b"a\n" * 40_000 + "né".encode("cp1252"))
    with pytest.raises(BadInput, match="a:40001: not UTF-8"):
        read_file(tmp_path / "a", 2**20)


def test_the_limit_is_on_the_unpacked_size_and_ends_the_reading(tmp_path):
    (tmp_path / "a").write_bytes(gzip.compress(bytes(2**22)) + b"\x1f\x8b and then damage")
    with pytest.raises(BadInput, match="larger than 1 MiB"):
        read_file(tmp_path / "a", 2**20)
    with pytest.raises(DamagedFile):
        read_file(tmp_path / "a", 2**23)


def test_a_line_without_an_end_is_given_as_soon_as_it_is_too_long():
    assert 2**20 < len(next(read_lines("/dev/zero", 2**20, "strict"))) < 2**21


@given(st.text("aé\r\n", max_size=30).map(lambda text: text.rstrip("\r")), st.integers(1, 5))
def test_lines_are_the_same_wherever_a_read_ends(text, chunk_bytes):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(files, "_CHUNK_BYTES", chunk_bytes)
        patch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(text.encode())))
        assert list(read_lines("-", 100, "strict")) == text.splitlines()
