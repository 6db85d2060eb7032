import io

import pytest
import sqlalchemy as sa

from gridrun.server.backups import handling
from gridrun.server.db import tables
from gridrun.server.vault import Vault
from gridrun.spec.backups import HEADER, Member, key_id, read_archive, write_archive
from gridrun.spec.errors import Damaged, Refused


def test_every_table_is_restored_or_left_out_on_purpose():
    known = [*handling.LEFT_OUT, *handling.OF_A_RUN, *handling.PLAIN, *handling.SPECIAL]
    assert sorted(table.name for table in known) == sorted(tables.metadata.tables), (
        "Give each table one place in server/backups/handling.py."
    )


def test_every_binary_column_is_sealed_again():
    binary = {
        column
        for table in set(tables.metadata.sorted_tables) - set(handling.LEFT_OUT)
        for column in table.columns
        if isinstance(column.type, sa.LargeBinary)
    }
    points = {tables.curves.c.sketch, tables.curve_chunks.c.steps, tables.curve_chunks.c["values"]}
    assert binary - points == set(handling.SEALED)
    assert {column.table for column in handling.SEALED} <= set(handling.PLAIN)


def test_a_client_names_a_secret_key_as_the_server_does():
    assert [key_id("some key")] == Vault(["some key"]).key_ids


def read(data):
    return [(one.name, one.whole()) for one in read_archive(io.BytesIO(data).read)[1]]


def test_no_byte_of_an_archive_can_change_or_go_unnoticed():
    data = b"".join(write_archive([Member(HEADER, 2, [b"{}"]), Member("a", 3, [b"abc"])]))
    assert read(data) == [("a", b"abc")]
    for at in range(len(data)):
        for wrong in (data[:at], data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :]):
            with pytest.raises(Damaged):
                read(wrong)
    with pytest.raises(Damaged):
        read(data + b"\0")


def test_a_newer_format_is_refused():
    header = b'{"format": 2, "version": "9.0"}'
    with pytest.raises(Refused, match=r"newer gridrun, 9\.0"):
        read(b"".join(write_archive([Member(HEADER, len(header), [header])])))
