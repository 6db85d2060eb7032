"""Pseudo-terminals, set up as an SSH client asks."""

import contextlib
import fcntl
import os
import struct
import termios
from collections.abc import Mapping

import asyncssh

_CHARACTERS = (
    "VINTR VQUIT VERASE VKILL VEOF VEOL VEOL2 VSTART VSTOP VSUSP VDSUSP VREPRINT VWERASE VLNEXT "
    "VSTATUS VDISCARD"
)
# By their place in what `tcgetattr` gives. Speed and parity mean nothing without a wire.
_FLAGS = {
    0: "IGNPAR PARMRK INPCK ISTRIP INLCR IGNCR ICRNL IUCLC IXON IXANY IXOFF IMAXBEL IUTF8",
    1: "OPOST OLCUC ONLCR OCRNL ONOCR ONLRET",
    3: "ISIG ICANON XCASE ECHO ECHOE ECHOK ECHONL NOFLSH TOSTOP IEXTEN ECHOCTL ECHOKE PENDIN",
}
_UNNAMED = {"IUTF8": 0x4000}  # on Linux and macOS; termios has the name from Python 3.13 on
_DISABLED = 255


def set_modes(terminal: int, modes: Mapping[int, int]) -> None:
    """`modes` is by the numbers of RFC 4254. One that this system lacks is passed over."""

    def asked(names: str) -> list[tuple[int, int]]:
        return [
            (ours, modes[theirs])
            for name in names.split()
            if (ours := getattr(termios, name, _UNNAMED.get(name))) is not None
            and (theirs := getattr(asyncssh, "PTY_" + name.replace("VWERASE", "WERASE"))) in modes
        ]

    settings = termios.tcgetattr(terminal)
    for index, value in asked(_CHARACTERS):
        character = os.fpathconf(terminal, "PC_VDISABLE") if value == _DISABLED else value
        settings[6][index] = bytes([character & 0xFF])
    for place, names in _FLAGS.items():
        for bit, value in asked(names):
            settings[place] = settings[place] | bit if value else settings[place] & ~bit
    with contextlib.suppress(termios.error):
        termios.tcsetattr(terminal, termios.TCSANOW, settings)


def set_size(terminal: int, size: tuple[int, int, int, int]) -> None:
    """`size` is columns, rows, and then both in pixels."""
    columns, rows, width, height = (min(number, 0xFFFF) for number in size)
    fcntl.ioctl(terminal, termios.TIOCSWINSZ, struct.pack("HHHH", rows, columns, width, height))
