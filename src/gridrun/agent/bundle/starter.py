"""A static program that starts another one through our loader.

Any dynamic program obeys the image's LD_PRELOAD before its own code runs, and an image may have no
shell. So this one is written out by hand, which needs no compiler where the bundle is made.

It overwrites the first letter of each LD_ variable, puts its words in place of argv[0], and execs.
After the code lie that letter, the words' addresses from last to first, a zero, and the words.
"""

import struct
from collections.abc import Sequence

# What LD_ becomes, so that no loader heeds it.
DISARMED = "#D_"

_X86_64 = """
59              # pop rcx                   argc
488d54cc08      # lea rdx, [rsp+rcx*8+8]    envp
4889d6          # mov rsi, rdx
48ad            # variable: lodsq
4885c0 7417     # test rax, rax; jz words
8b08 c1e108     # mov ecx, [rax]; shl ecx, 8
81f9004c445f    # cmp ecx, "LD_" << 8
75ec            # jne variable
8a0d35000000    # mov cl, [data]
8808 ebe2       # mov [rax], cl; jmp variable
58              # words: pop rax            argv[0]
488d3531000000  # lea rsi, [data+8]
48ad            # word: lodsq
4885c0 7403     # test rax, rax; jz start
50 ebf6         # push rax; jmp word
488b3c24        # start: mov rdi, [rsp]
4889e6          # mov rsi, rsp
b83b000000 0f05 # execve
bf7f000000      # mov edi, 127
b83c000000 0f05 # exit
0000000000
"""
_AARCH64 = """
e00340f9 e1430091  # ldr x0, [sp]; add x1, sp, 16       argc, and argv after its first
220c008b e30302aa  # add x2, x1, x0, lsl 3; mov x3, x2  envp
06030010 c78440f8  # adr x6, data; ldr x7, [x6], 8
89898852 e90ba072  # w9 = "LD_"
648440f8 e40000b4  # variable: ldr x4, [x3], 8; cbz x4, words
850040b9 a55c0012  # ldr w5, [x4]; and w5, w5, 0xffffff
bf00096b 61ffff54  # cmp w5, w9; b.ne variable
87000039 f9ffff17  # strb w7, [x4]; b variable
ff0304d1           # words: sub sp, sp, 256
c48440f8 640000b4  # word: ldr x4, [x6], 8; cbz x4, start
248c1ff8 fdffff17  # str x4, [x1, -8]!; b word
200040f9           # start: ldr x0, [x1]
a81b80d2 010000d4  # execve
e00f80d2           # mov x0, 127
a80b80d2 010000d4  # exit
00000000
"""
# By `uname -m`: the ELF machine number, and the code.
MACHINES = {"x86_64": (62, _X86_64), "aarch64": (183, _AARCH64)}

_ADDRESS = 0x400000
_FILE_HEADER = struct.Struct("<16sHHIQQQIHHHHHH")
_SEGMENT = struct.Struct("<IIQQQQQQ")


def starter(machine: str, words: Sequence[str], *, disarms: bool) -> bytes:
    """An ELF program that runs `words`, followed by its own arguments."""
    number, listing = MACHINES[machine]
    code = bytes.fromhex(" ".join(line.partition("#")[0] for line in listing.splitlines()))
    entry = _ADDRESS + _FILE_HEADER.size + _SEGMENT.size
    table, text = [ord(DISARMED[0] if disarms else "L")], b""
    for word in reversed(words):
        table.append(entry + len(code) + 8 * (len(words) + 2) + len(text))
        text += word.encode() + b"\0"
    body = code + struct.pack(f"<{len(table) + 1}Q", *table, 0) + text
    size = entry - _ADDRESS + len(body)
    # 64 bits, little-endian, an executable; one segment, to be loaded, read and run.
    kind = (b"\x7fELF\2\1\1", 2, number, 1)
    layout = (entry, _FILE_HEADER.size, 0, 0, _FILE_HEADER.size, _SEGMENT.size, 1, 0, 0, 0)
    segment = _SEGMENT.pack(1, 5, 0, _ADDRESS, _ADDRESS, size, size, 0x10000)
    return _FILE_HEADER.pack(*kind, *layout) + segment + body
