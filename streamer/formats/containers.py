"""What a file is, by its first bytes: compressed, zipped, a workbook, Parquet, text, or not supported."""

import bz2
import gzip
import io
import lzma
import re
import zipfile
from contextlib import ExitStack
from pathlib import PurePath
from typing import Literal, NamedTuple, cast

from streamer.errors import ConfigurationError

MAX_WORKBOOK_BYTES = 512 << 20
"""Unpacked. A sheet is read whole."""

SUPPORTED = "Streamer reads CSV, JSON, Parquet and Excel files"

_COMPRESSIONS = {rb"\x1f\x8b": gzip.open, rb"BZh\d1AY": bz2.open, rb"\xfd7zXZ": lzma.open}
_OLD_EXCEL = b"\xd0\xcf\x11\xe0"
_UNSUPPORTED = {
    rb"Obj\x01": "an Avro container",
    rb"ARROW1\0": "an Arrow or Feather file",
    rb"\x89HDF|CDF[\x01\x02\x05]": "NetCDF or HDF5",
    rb"SQLite format 3": "an SQLite database",
    rb"%PDF-": "a PDF",
    rb"\x28\xb5\x2f\xfd": "compressed with Zstandard; unpack it first",
    rb"7z\xbc\xaf|Rar!\x1a|(?s:.{257})ustar[\0 ]": "a 7z, RAR or tar archive; unpack it first",
    rb"(?i:(\xef\xbb\xbf)?\s*<(\?xml|!doctype|html))": "XML or HTML",
}
_TAG = r"(?:[^ ,=\\]|\\.)++"
_TAGS, _FIELD = rf"(?:,{_TAG}={_TAG})++", rf' {_TAG}=[-\d"tTfF]'
_LINE_PROTOCOL = re.compile(rf"{_TAG}(?:{_TAGS}{_FIELD}|{_FIELD}.* \d{{10,19}}$)")
"""With tags or a timestamp, which a title such as "Logger rate=10" does not have."""


class Content(NamedTuple):
    kind: Literal["text", "parquet", "workbook"]
    stream: io.BufferedReader
    suffix: str
    """Of the innermost name, such as ".csv" for data.csv.gz."""


def unpack(stream: io.BufferedReader, name: PurePath, stack: ExitStack) -> Content:
    """Open whatever the data is packed in. `stack` closes it again."""
    if stream.peek(4).startswith(b"PK\x03\x04") or stream.peek(4).startswith(_OLD_EXCEL):
        if not stream.seekable():
            raise ConfigurationError(
                "a zip file or a workbook cannot be read from a pipe; give the file's name"
            )
        if stream.peek(4).startswith(_OLD_EXCEL):
            return Content("workbook", stream, "")
        archive = stack.enter_context(zipfile.ZipFile(stream))
        if {"xl/workbook.xml", "xl/workbook.bin", "META-INF/manifest.xml"} & {*archive.namelist()}:
            if sum(member.file_size for member in archive.infolist()) > MAX_WORKBOOK_BYTES:
                raise ConfigurationError(
                    f"the workbook unpacks to over {MAX_WORKBOOK_BYTES >> 20} MiB; save it as CSV"
                )
            stream.seek(0)
            return Content("workbook", stream, "")
        name = PurePath(member := _only_data_file(archive))
        stream = cast(io.BufferedReader, stack.enter_context(archive.open(member)))
    for magic, open_compressed in _COMPRESSIONS.items():
        if re.match(magic, stream.peek(8)):
            stream = cast(io.BufferedReader, stack.enter_context(open_compressed(stream)))  # type: ignore[operator]
            name = PurePath(name.stem)
    start = stream.peek(512)[:512]
    for magic, description in _UNSUPPORTED.items():
        if re.match(magic, start):
            raise ConfigurationError(f"{SUPPORTED}, and this is {description}")
    is_parquet = name.suffix.lower() == ".parquet" or start.startswith(b"PAR1\x15")
    return Content("parquet" if is_parquet else "text", stream, name.suffix.lower())


def _only_data_file(archive: zipfile.ZipFile) -> str:
    """Hidden files, and a read-me or licence, do not count."""
    extras = r"(?i)(^|/)(\.|__MACOSX/|read_?me|licen[cs]e)|/$"
    members = [member for member in archive.infolist() if not re.search(extras, member.filename)]
    if len(members) != 1:
        names = ", ".join(repr(member.filename) for member in members[:5])
        raise ConfigurationError(f"the zip file holds {len(members)} files ({names}); unzip it, and name one")
    if members[0].flag_bits & 1:
        raise ConfigurationError("the zip file has a password; unzip it first")
    return members[0].filename


def refuse_line_protocol(line: str) -> None:
    if _LINE_PROTOCOL.match(line):
        raise ConfigurationError(
            f'{SUPPORTED}, and this is InfluxDB line protocol; in Telegraf, set data_format = "json"'
        )
