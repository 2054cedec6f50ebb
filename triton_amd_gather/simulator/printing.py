"""The host's side of `tl.device_print` and `tl.device_assert`: ROCm's hostcall buffer and its printf service.

The layouts are those of the device library's ockl/src/hostcall_impl.cl and services.cl.
"""

import re
import struct
import sys

import numpy as np

from .errors import DeviceAssertionError
from .memory import GlobalMemory

_PACKETS = 64
_HEADER, _PAYLOAD = 3, 64 * 8  # in 8-byte words: (next, active lanes, service and ready flag), and 8 for each lane
_HEADERS = 32  # before them lie the buffer's six fields, and from word 16 its doorbell
_PAYLOADS = _HEADERS + _PACKETS * _HEADER
_READY_STACK = 4
_BEGIN, _END = 1, 2
_CONVERSION = re.compile(r"%([-+ #0]*\d*(?:\.\d+)?)(hh|h|ll|l|z|)([diuoxXfFeEgGaAcsp%])")
_INTEGER_BITS = {"hh": 8, "h": 16, "": 32}


def _format(message: bytes) -> str:
    """A message holds the format and then its arguments, each padded to whole words. A last string may lack its NUL."""
    position = 0

    def string() -> str:
        nonlocal position
        start, end = position, (message + b"\0").index(0, position)
        position = (end + 8) // 8 * 8
        return message[start:end].decode(errors="replace")

    def convert(match: re.Match[str]) -> str:
        nonlocal position
        flags, length, kind = match.groups()
        if kind == "%" or position >= len(message):
            return match[0].removeprefix("%") if kind == "%" else match[0]
        if kind == "s":
            return f"%{flags}s" % string()
        (word,), (real,) = (struct.unpack_from(code, message, position) for code in "Qd")
        position += 8
        if kind in "aAfFeEgG":
            return str(real.hex() if kind in "aA" else f"%{flags}{kind}" % real)
        if kind == "p":
            return hex(word)
        bits = _INTEGER_BITS.get(length, 64)
        sign = (kind in "di") << bits - 1
        return str(f"%{flags}{kind}" % ((word % 2**bits ^ sign) - sign))

    return _CONVERSION.sub(convert, string())


class Printer:
    def __init__(self, memory: GlobalMemory) -> None:
        size = 8 * (_PAYLOADS + _PACKETS * _PAYLOAD)
        self.address = memory.allocate("the hostcall buffer", bytes(size))
        self._words = words = memory.find(self.address, size).bytes.view(np.uint64)
        words[:6] = *(self.address + 8 * word for word in (_HEADERS, _PAYLOADS, 16)), _PACKETS - 1, 0, _PACKETS - 1
        words[_HEADERS + _HEADER : _PAYLOADS : _HEADER] = range(_PACKETS - 1)  # the free stack
        self._messages: dict[int, bytes] = {}
        self._begun = 0

    def serve(self) -> None:
        """Answer every packet that is ready."""
        words = self._words
        packet, words[_READY_STACK] = int(words[_READY_STACK]), 0
        while packet:
            header, payload = _HEADERS + packet % _PACKETS * _HEADER, _PAYLOADS + packet % _PACKETS * _PAYLOAD
            packet, active, control = words[header : header + _HEADER].tolist()
            for lane in range(64):
                if active >> lane & 1:
                    slots = words[payload + 8 * lane :][:8]
                    slots[0] = self._append(int(slots[0]), slots[1:].tobytes())
            words[header + 2] = control & 0xFFFFFFFF

    def _append(self, descriptor: int, data: bytes) -> int:
        """A descriptor has two flags, a length in words at bit 5, and the message's number at bit 8."""
        self._begun += descriptor & _BEGIN
        number = self._begun if descriptor & _BEGIN else descriptor >> 8
        message = self._messages.pop(number, b"") + data[: 8 * (descriptor >> 5 & 7)]
        if not descriptor & _END:
            self._messages[number] = message
            return number << 8
        text = _format(message[8:])
        if text.startswith("device assertion failed"):
            error = DeviceAssertionError(text.strip())
            error.location = next(iter(re.findall(r" at (.*:\d+)$", text.strip())), None)
            raise error
        print(text, end="", file=sys.stderr if message[0] & 1 else sys.stdout)
        return 0
