import gzip
import io
import os
import random
import shutil
import stat
import struct
import subprocess
import tarfile
import tracemalloc
import zipfile
import zlib

import pytest

from gridrun.client.datastores.archives import is_archive, members
from gridrun.client.datastores.requests import archive_stem
from gridrun.snapshots.entries import Kind
from gridrun.spec.errors import Damaged, GridError, InvalidInput, Refused
from gridrun.spec.units import GIB, MIB
from tests.support.needs import missing

NOISE = random.Random(0).randbytes(700)
METHODS = [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA]


def file(name, content=b"", **fields):
    return name, content, {"size": len(content), **fields}


def folder(name):
    return name, b"", {"type": tarfile.DIRTYPE, "mode": 0o750}


def link(name, target, type=tarfile.SYMTYPE):
    return name, b"", {"type": type, "linkname": target}


def hard_link(name, target):
    return link(name, target, tarfile.LNKTYPE)


def tar(*items, compression=""):
    out = io.BytesIO()
    with tarfile.open(fileobj=out, mode=f"w:{compression}", encoding="utf-8") as archive:
        for name, content, fields in items:
            info = tarfile.TarInfo(name)
            for field, value in fields.items():
                setattr(info, field, value)
            archive.addfile(info, io.BytesIO(content))
    return out.getvalue()


def zipped(*items, method=zipfile.ZIP_DEFLATED, **overrides):
    out = io.BytesIO()
    types = {tarfile.DIRTYPE: stat.S_IFDIR, tarfile.SYMTYPE: stat.S_IFLNK, None: stat.S_IFREG}
    with zipfile.ZipFile(out, "w") as archive:
        for name, content, fields in items:
            info = zipfile.ZipInfo(name)
            info.external_attr = (types[fields.get("type")] | fields.get("mode", 0o644)) << 16
            archive.writestr(info, fields.get("linkname", content), method)
            for field, value in overrides.items():
                setattr(info, field, value)
    return out.getvalue()


both_formats = pytest.mark.parametrize("pack", [tar, zipped])


@pytest.fixture
def saved(tmp_path):
    def save(data):
        (tmp_path / "archive").write_bytes(data)
        return tmp_path / "archive"

    return save


@pytest.fixture
def skipped():
    return {}


@pytest.fixture
def read(saved, skipped):
    """The members, each with its blocks in a list."""
    return lambda data: [
        member._replace(blocks=list(member.blocks))
        for member in members(saved(data), skipped.__setitem__, lambda _: None)
    ]


def paths(found):
    return [member.path for member in found]


@pytest.mark.parametrize("suffix", [".zip", ".ZIP", ".tar", ".tar.gz", ".tgz", ".tar.xz", ""])
def test_the_stem_has_no_archive_suffix(suffix):
    assert archive_stem(f"cats.csv.gz{suffix}") == "cats.csv.gz"


@pytest.mark.parametrize("name", ["a.zip", "a.tar.gz", "latest", "a-1.2", "get.php", "a.gz"])
def test_an_archive_is_known_by_content_where_its_name_allows(saved, name):
    for data in (zipped(file("a")), tar(file("BZh")), tar(file("a"), compression="xz"), tar()):
        assert is_archive(saved(data), name)


@pytest.mark.parametrize("name", ["a.npz", "a.pt", "a.xlsx", "a.whl", "pytorch_model.bin"])
def test_a_file_that_is_a_zip_inside_stays_a_file(saved, name):
    assert not is_archive(saved(zipped(file("a"))), name)


@pytest.mark.parametrize("name", ["a.csv.gz", "latest"])
def test_other_content_stays_a_file(saved, name):
    for data in (gzip.compress(b"a,b\n" * 500), b"", bytes(MIB), b"<html>", b"BZh no"):
        assert not is_archive(saved(data), name)


def test_a_name_that_promises_an_archive_must_keep_its_word(saved):
    with pytest.raises(Refused, match=r"a\.zip is a web page"):
        is_archive(saved(b"\n<!DOCTYPE html><p>Sign in"), "a.zip")
    with pytest.raises(Damaged, match="no readable zip or tar"):
        is_archive(saved(b""), "a.tgz")


@pytest.mark.parametrize(
    "command",
    [
        "tar cf ../made .",
        "tar czSf ../made --format=pax .",
        "tar cSf ../made --format=gnu .",
        "zip -qr -fd ../m.zip . -x link && zip -qy ../m.zip link && mv ../m.zip ../made",
        "zip -qry -fz ../made.zip . && mv ../made.zip ../made",
    ],
)
def test_a_tree_comes_back_from_the_real_tools(read, tmp_path, command):
    if not shutil.which(tool := command.split()[0]):
        missing(tool, f"install the package {tool}")
    root = tmp_path / "tree"
    (root / "a b" / "empty").mkdir(parents=True, mode=0o700)
    for name in ("é", "new\nline", "back\\slash", "x" * 200):
        (root / "a b" / name).write_bytes(NOISE)
    (root / "run").touch(0o755)
    (root / "link").symlink_to("a b/é")
    with open(root / "holes", "wb") as holes:
        holes.seek(MIB)
        holes.write(NOISE)
    subprocess.run(command, shell=True, cwd=root, check=True)
    found = read((tmp_path / "made").read_bytes())
    assert sorted(paths(found)) == sorted(bytes(p.relative_to(root)) for p in root.rglob("*"))
    for member in found:
        path = root / os.fsdecode(member.path)
        assert abs(member.mtime_ns - path.lstat().st_mtime_ns) <= ("pax" not in command) * 10**9
        if path.is_symlink():
            assert member.link_target == "a b/é".encode()
        else:
            assert member.mode == stat.S_IMODE(path.stat().st_mode)
            assert b"".join(member.blocks) == (path.read_bytes() if path.is_file() else b"")


@both_formats
def test_folders_come_once_and_before_their_content(read, pack):
    found = read(pack(folder("./"), file("./a//b/c"), folder("a"), folder("e"), file("a/d")))
    assert paths(found) == [b"a", b"a/b", b"a/b/c", b"e", b"a/d"]
    assert [member.mode for member in found] == [0o755, 0o755, 0o644, 0o750, 0o644]


@both_formats
def test_an_empty_archive_is_an_empty_tree(read, pack):
    assert read(pack()) == []


@both_formats
@pytest.mark.parametrize("sizes", [[16 * MIB], [16 * MIB, 1]])
def test_content_comes_in_whole_blocks(read, pack, sizes):
    (member,) = read(pack(file("a", bytes(sum(sizes)))))
    assert (member.size, list(map(len, member.blocks))) == (sum(sizes), sizes)


@both_formats
def test_unwanted_content_is_passed_over_and_progress_ends_at_the_size(saved, pack):
    data, seen = pack(file("a", NOISE), file("b", NOISE)), []
    assert paths(members(saved(data), print, seen.append)) == [b"a", b"b"]
    assert seen == sorted(seen)
    assert 0 < seen[0] < seen[-1] == len(data)


@both_formats
def test_modes_are_readable_and_never_setuid(read, pack):
    found = read(pack(file("a", mode=0o4755), file("b", mode=0o200)))
    assert [member.mode for member in found] == [0o755, 0o600]


def test_names_keep_their_bytes(read):
    assert paths(read(tar(file("caf\udce9")))) == [b"caf\xe9"]
    accents = ["\u00e9", "e\u0301"]
    assert paths(read(zipped(*map(file, accents)))) == [name.encode() for name in accents]
    cp437 = zipped(file("cafe"), create_system=0).replace(b"cafe", b"caf\x82")
    assert paths(read(cp437)) == [b"caf\x82"]


def test_a_zips_unicode_name_is_preferred(read):
    extra = struct.pack("<HHBI", 0x7075, 7, 1, zlib.crc32(b"e")) + "é".encode()
    assert paths(read(zipped(file("e"), extra=extra))) == ["é".encode()]


def test_a_zip_from_windows_gets_folders_and_default_modes(read):
    found = read(zipped(file("a\\"), file("a\\b"), create_system=0, external_attr=0))
    assert [member[:3] for member in found] == [
        (b"a", Kind.FOLDER, 0o755),
        (b"a/b", Kind.FILE, 0o644),
    ]


def test_duplicates_and_hard_links_come_in_order(read):
    found = read(tar(file("a", b"1"), hard_link("b", "./a"), file("a", b"22"), hard_link("a", "a")))
    assert [(m.path, m.size, m.same_as, m.blocks) for m in found] == [
        (b"a", 1, None, [b"1"]),
        (b"b", 1, b"a", []),
        (b"a", 2, None, [b"22"]),
    ]


@both_formats
def test_links_inside_the_tree_stay_links(read, pack):
    found = read(pack(link("d/l", "../m/f"), link("m", "e"), link("top", "."), file("e/f")))
    links = {m.path: m.link_target for m in found if m.kind == Kind.LINK}
    assert links == {b"d/l": b"../m/f", b"m": b"e", b"top": b"."}


def test_what_a_tree_cannot_hold_is_listed(read, skipped):
    special = [file("fifo", type=tarfile.FIFOTYPE), file("device", type=tarfile.CHRTYPE)]
    links = [link("gone", "x"), link("via", "f/"), link("loop", "loop"), link("blank", "")]
    assert paths(read(tar(file("f"), *special, *links, hard_link("hard", "x")))) == [b"f"]
    assert sorted(skipped) == b"blank device fifo gone hard loop via".split()


@both_formats
@pytest.mark.parametrize(
    "items",
    [
        *[[file(name)] for name in ("/bad", "../bad", "a/../bad", "..\\bad", "\\bad", "C:\\bad")],
        [file("bad" * 100)],
        [file("bad/" * 2000 + "x")],
        [link("l", "."), file("l/bad")],
        [file("f"), file("f/d/bad")],
        [file("bad/f"), link("bad", ".")],
        [link("bad", "/x")],
        [link("d/bad", "../../x")],
        [link("bad", "gone/../../x")],
        [link("bad", "d/up/.."), link("d/up", "..")],
    ],
)
def test_a_member_that_does_not_fit_the_tree_is_refused_by_name(read, pack, items):
    with pytest.raises(Refused, match=r"its member '[^']*bad"):
        read(pack(*items))


def test_a_hard_link_cannot_lead_outside(read):
    with pytest.raises(Refused, match="'bad' is a hard link"):
        read(tar(hard_link("bad", "../x")))
    with pytest.raises(Refused, match="'bad' is a link"):
        read(tar(file("f"), link("d/l", "../f"), hard_link("bad", "d/l")))


@both_formats
def test_the_limits_are_exact(read, pack, monkeypatch):
    monkeypatch.setenv("GRID_UNPACK_LIMIT", "1K")
    monkeypatch.setenv("GRID_UNPACK_MEMBERS", "2")
    assert len(read(pack(file("a", bytes(1000)), file("b", bytes(24))))) == 2
    with pytest.raises(Refused, match=r"limit of 1 KiB.*GRID_UNPACK_LIMIT"):
        read(pack(file("a", bytes(1000)), file("b", bytes(25))))
    with pytest.raises(Refused, match="limit of 2 members"):
        read(pack(file("a/b/c")))


@pytest.mark.parametrize("variable", ["GRID_UNPACK_LIMIT", "GRID_UNPACK_MEMBERS"])
def test_a_malformed_limit_is_named(read, monkeypatch, variable):
    monkeypatch.setenv(variable, "lots")
    with pytest.raises(InvalidInput, match=variable):
        read(tar())


def test_hard_links_and_padding_count_against_the_limit(read, monkeypatch):
    monkeypatch.setenv("GRID_UNPACK_LIMIT", "1K")
    for data in (tar(file("a", NOISE), hard_link("b", "a")), tar(file("a")) + bytes(4 * MIB)):
        with pytest.raises(Refused, match="expands"):
            read(gzip.compress(data))


def test_a_huge_member_is_refused_before_it_is_read(saved):
    holes = {"GNU.sparse.map": "0,1", "GNU.sparse.size": str(2 * GIB)}
    for data in (tar(file("a", b"x", pax_headers=holes)), zipped(file("a"), file_size=8 * GIB)):
        with pytest.raises(Refused, match="limit of 1 GiB"):
            next(members(saved(data), print, print))


@pytest.mark.parametrize("method", METHODS)
def test_a_zip_cannot_produce_more_than_it_declares(read, method):
    assert read(zipped(file("a", NOISE * 4000), method=method))[0].blocks == [NOISE * 4000]
    with pytest.raises(Damaged, match="'a': it holds more than it declares"):
        read(zipped(file("a", NOISE), method=method, file_size=10))


def test_a_huge_tar_header_is_not_read(read):
    with pytest.raises(Damaged, match="limit of 1 MiB"):
        read(tar(file("a"), file("b", pax_headers={"comment": "x" * 2 * MIB})))


def test_a_zip_that_cannot_be_read_says_why(read):
    with pytest.raises(Refused, match="encrypted"):
        read(zipped(file("a"), flag_bits=1))
    with pytest.raises(Refused, match="method 9"):
        read(zipped(file("a"), compress_type=9))


SAMPLE = (file("a", NOISE[:90]), file("é", b"text" * 30), file("c", b"end"))
SAMPLES = {f"tar {kind}": tar(*SAMPLE, compression=kind) for kind in ("", "gz", "bz2", "xz")}
SAMPLES |= {f"zip {method}": zipped(*SAMPLE, method=method) for method in METHODS}


@pytest.mark.parametrize("name", SAMPLES)
def test_a_cut_archive_is_never_a_shorter_tree(read, name):
    data = SAMPLES[name]
    for size in range(0, 4096 + 1, 128) if name == "tar " else range(len(data) - 1, 0, -3):
        with pytest.raises(Damaged):
            read(data[:size])


@pytest.mark.parametrize("name", [name for name in SAMPLES if name != "tar "])
def test_a_changed_byte_is_an_error_or_harmless(read, name):
    for position in range(0, len(SAMPLES[name]), 2):
        data = bytearray(SAMPLES[name])
        data[position] ^= 0xC1
        try:
            found = read(data)
        except GridError:
            continue
        assert [(m.path.decode(), *m.blocks) for m in found] == [item[:2] for item in SAMPLE]


def test_a_damaged_tar_header_is_not_taken_for_the_end(read):
    data = tar(file("a"), file("b"), file("c"))
    for header in (bytes(512), NOISE[:512]):
        with pytest.raises(Damaged):
            read(data[:512] + header + data[1024:])


def test_a_zip_cut_after_a_zip_inside_it_is_damaged(read):
    inner = zipped(file("x"))
    data = zipped(file("inner.zip", inner), file("b"), method=zipfile.ZIP_STORED)
    with pytest.raises(Damaged):
        read(data[: data.index(inner) + len(inner)])


@both_formats
def test_memory_does_not_grow_with_the_members(saved, pack):
    path = saved(pack(*[file(f"d/{number}") for number in range(3000)]))
    tracemalloc.start()
    try:
        held = [
            tracemalloc.get_traced_memory()[0]
            for member in members(path, print, lambda _: None)
            if member.path in (b"d/500", b"d/2999")
        ]
    finally:
        tracemalloc.stop()
    assert held[1] - held[0] < 500_000  # a list of the members would take over 1 MB
