"""The packets of a MAVLink telemetry log, as arrays. Each follows the ground station's time, in microseconds.

pymavlink describes the messages, but would take minutes to read a long log one packet at a time. A packet is
known by its checksum and not by its place, so damage costs only the records that it touches.
"""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

_MARK_1, _MARK_2 = 0xFE, 0xFD  # the first byte of a packet of MAVLink 1 and 2
_HEADER_1, _HEADER_2, _TIME, _CHECKSUM = 6, 10, 8, 2  # in bytes
_BLOCK_BYTES = 1 << 21


class Packets(NamedTuple):
    """Messages of one kind, in the log's order."""

    places: NDArray  # in the file
    times_s: NDArray
    systems: NDArray  # that sent them
    fields: NDArray  # a record for each


def read_packets(log: bytes, kinds: Sequence[Any]) -> list[Packets]:
    """Return the sound packets of each of pymavlink's message classes."""
    data, by_id = np.frombuffer(log, np.uint8), {kind.id: kind for kind in kinds}
    found = {kind.id: [_unpacked(data, np.zeros(0, int), _HEADER_2, 0, kind)] for kind in kinds}
    for block in range(_TIME, len(data) - _HEADER_2, _BLOCK_BYTES):
        for number, header, length, starts in _candidates(data, block, list(by_id)):
            found[number].append(_unpacked(data, starts, header, length, by_id[number]))
    return [_in_order(found.pop(kind.id)) for kind in kinds]


def _candidates(data: NDArray, block: int, ids: list[int]) -> Iterator[tuple[int, int, int, NDArray]]:
    """Yield the id, header size, payload size and starts of what look like packets, alike in those three."""
    marks = data[block : min(block + _BLOCK_BYTES, len(data) - _HEADER_2)]
    starts = block + np.flatnonzero(marks - np.uint8(_MARK_2) <= _MARK_1 - _MARK_2)
    epoch = data[starts - _TIME + 1]
    starts = starts[(data[starts - _TIME] == 0) & (epoch >= 4) & (epoch <= 14)]  # a time from 2005 to 2100
    is_old = data[starts] == _MARK_1
    numbers = np.where(is_old, data[starts + 5], data[starts + 7] | data[starts + 8].astype(int) << 8)
    headers, lengths = np.where(is_old, _HEADER_1, _HEADER_2), data[starts + 1]
    wanted = np.isin(numbers, ids) & (starts + headers + lengths + _CHECKSUM <= len(data))
    keys, starts = (numbers << 16 | headers << 8 | lengths)[wanted], starts[wanted]
    for key in np.unique(keys).tolist():
        yield key >> 16, key >> 8 & 255, key & 255, starts[keys == key]


def _unpacked(data: NDArray, starts: NDArray, header: int, length: int, kind: Any) -> Packets:
    size = _TIME + header + length + _CHECKSUM
    rows = sliding_window_view(data, size)[starts - _TIME] if len(starts) else np.zeros((0, size), np.uint8)
    checksum = np.full(len(rows), 0xFFFF, np.uint16)
    for byte in (*rows[:, _TIME + 1 : -_CHECKSUM].T, np.uint8(kind.crc_extra)):  # CRC-16/MCRF4XX
        low = checksum.astype(np.uint8) ^ byte
        mixed = (low ^ low << 4).astype(np.uint16)
        checksum = checksum >> 8 ^ mixed << 8 ^ mixed << 3 ^ mixed >> 4
    sound = checksum == rows[:, -_CHECKSUM:].view("<u2")[:, 0]
    rows, layout = rows[sound], _layout(kind)
    payloads = np.zeros((len(rows), layout.itemsize), np.uint8)  # MAVLink 2 leaves off zeros at the end
    payloads[:, :length] = rows[:, _TIME + header : -_CHECKSUM][:, : layout.itemsize]
    return Packets(
        starts[sound],
        rows[:, :_TIME].view(">u8")[:, 0] / 1e6,
        rows[:, _TIME + (3 if header == _HEADER_1 else 5)].copy(),
        payloads.view(layout)[:, 0],
    )


def _layout(kind: Any) -> np.dtype:
    types = dict(zip(kind.fieldnames, kind.fieldtypes, strict=True))
    named = {"float": "float32", "char": "uint8"}
    return np.dtype(
        [
            (name, named.get(types[name], types[name].removesuffix("_t")), (count,) if count else ())
            for name, count in zip(kind.ordered_fieldnames, kind.array_lengths, strict=True)
        ]
    )


def _in_order(parts: list[Packets]) -> Packets:
    order = np.argsort(np.concatenate([part.places for part in parts]), kind="stable")
    return Packets(*(np.concatenate(column).take(order) for column in zip(*parts, strict=True)))
