"""An MCAP file that is complete after every flush, and is indexed and compressed when closed."""

import io
import logging
import os
import struct
import zlib
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from mcap.data_stream import RecordBuilder
from mcap.exceptions import McapError
from mcap.reader import NonSeekingReader
from mcap.records import DataEnd, Footer
from mcap.writer import MCAP0_MAGIC, CompressionType, IndexType, Writer

from aed_daemon import __version__
from aed_daemon.bridges.mcap.encoding import Record, Topic, list_map_keys
from aed_daemon.storage.atomic_write import open_atomically, translate_write_errors
from aed_daemon.storage.overwrite_guard import OutputFormat, open_output

log = logging.getLogger(__name__)

# The header's `library`, before the version. In 0.2.0 both commands wrote the first.
BRIDGE_LIBRARY, REPLAY_LIBRARY = "aed-daemon MCAP log", "aed-daemon replay log"
# The header record up to its `library`: the opcode, its length, an empty profile and a length.
HEADER_PREFIX = struct.Struct("<8sBQII")
# The footer record's summary start, summary offset start and summary CRC, and the magic.
FOOTER_FIELDS = struct.Struct("<QQI8s")
# Far above any chunk that is written; a longer record is damage.
MAX_RECORD_BYTES = 1 << 24
# The reader does not check the lengths inside a record, hence the last two.
DAMAGE_ERRORS = (McapError, ValueError, struct.error, MemoryError, OverflowError)


def _build_trailer() -> bytes:
    """The end of a file that has no summary section."""
    builder = RecordBuilder()
    DataEnd(data_section_crc=0).write(builder)
    Footer(summary_start=0, summary_offset_start=0, summary_crc=0).write(builder)
    return bytes(builder.end()) + MCAP0_MAGIC


TRAILER = _build_trailer()


class RecordWriter:
    """Registers each topic's schema and channel before its first record."""

    def __init__(self, writer: Writer, library: str) -> None:
        self.writer = writer
        self._channel_ids: dict[Topic, int] = {}
        writer.start(library=f"{library} {__version__}")

    def write_record(self, record: Record) -> None:
        topic, writer, time_ns = record.topic, self.writer, record.log_time_ns
        if topic not in self._channel_ids:
            schema_id = writer.register_schema(
                topic.schema_name, topic.schema_encoding, topic.schema
            )
            self._channel_ids[topic] = writer.register_channel(
                topic.name, topic.encoding, schema_id
            )
        writer.add_message(self._channel_ids[topic], time_ns, record.data, time_ns, record.sequence)


class LogFile:
    """A flush is one write call, over the old trailer: a chunk with its CRC, and a new trailer."""

    def __init__(
        self,
        path: Path,
        mode: int,
        library: str = BRIDGE_LIBRARY,
        output_format: OutputFormat | None = None,
    ) -> None:
        """Without `output_format`, no file is replaced."""
        self.path, self._mode, self._buffer, self._library = path, mode, io.BytesIO(), library
        self._records = RecordWriter(
            Writer(self._buffer, compression=CompressionType.NONE, index_types=IndexType.NONE),
            library,
        )
        self.write_record = self._records.write_record
        header = self._drain_buffer()
        self.size_bytes = len(header)
        with open_output(path, output_format, mode) as file:
            file.write(header + TRAILER)
        with translate_write_errors(path):
            self._file = path.open("r+b", buffering=0)

    def flush(self) -> None:
        data = self._drain_buffer()
        with translate_write_errors(self.path):
            self._file.seek(self.size_bytes)
            remainder = data + TRAILER
            while remainder:  # on a full disk the first call is short, and the second raises
                remainder = remainder[self._file.write(remainder) :]
        self.size_bytes += len(data)

    def close(self) -> None:
        """A file that was moved is complete but not indexed: its path may now be another's."""
        with self._file, translate_write_errors(self.path):
            self.flush()
            status = os.fstat(self._file.fileno())
            if self.path.exists() and os.path.samestat(status, self.path.stat()):
                index_file(self.path, self._mode, self._library)

    def _drain_buffer(self) -> bytes:
        self._records.writer.flush()  # type: ignore[no-untyped-call]
        data = self._buffer.getvalue()
        self._buffer.seek(0)
        self._buffer.truncate()
        return data


def is_written_by(path: Path, library: str) -> bool:
    """Whether `path` begins with the header of a log of `library`."""
    with path.open("rb") as file:
        start = file.read(HEADER_PREFIX.size + len(library))
    return start.startswith(MCAP0_MAGIC) and start[HEADER_PREFIX.size :] == library.encode()


def is_indexed(path: Path) -> bool:
    """Whether `path` is one whole log that was closed: its summary has its footer's CRC."""
    with path.open("rb") as file:
        footer_start = file.seek(max(path.stat().st_size - FOOTER_FIELDS.size, 0))
        footer = file.read().rjust(FOOTER_FIELDS.size)
        summary_start, _, checksum, magic = FOOTER_FIELDS.unpack(footer)
        length = footer_start + 16 - summary_start  # the CRC covers the footer's two offsets too
        if magic != MCAP0_MAGIC or not (summary_start and 0 < length <= MAX_RECORD_BYTES):
            return False
        file.seek(summary_start)
        return bool(zlib.crc32(file.read(length)) == checksum)


def read_records(path: Path) -> Iterator[Record]:
    """Up to the first damaged chunk, which a power loss or a full disk can leave."""
    with path.open("rb") as file:
        reader = NonSeekingReader(file, validate_crcs=True, record_size_limit=MAX_RECORD_BYTES)
        try:
            for schema, channel, message in reader.iter_messages(log_time_order=False):
                assert schema
                topic = Topic(
                    channel.topic,
                    channel.message_encoding,
                    schema.name,
                    schema.encoding,
                    schema.data,
                )
                yield Record(topic, message.log_time, message.sequence, message.data)
        except DAMAGE_ERRORS as error:
            log.warning("%s has a damaged end, which is dropped: %r", path, error)


def index_file(path: Path, mode: int, library: str = BRIDGE_LIBRARY) -> None:
    """Rewrites the file with compressed chunks, message indexes, a summary and full schemas."""
    topics = list_map_keys(read_records(path))
    with open_atomically(path, mode) as file:
        records = RecordWriter(Writer(file), library)
        for record in read_records(path):
            records.write_record(replace(record, topic=topics.get(record.topic, record.topic)))
        records.writer.finish()  # type: ignore[no-untyped-call]
