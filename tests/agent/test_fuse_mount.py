from gridrun.agent import fuse_mount


def test_a_device_that_is_missing_or_cannot_be_opened_is_explained(tmp_path, monkeypatch):
    monkeypatch.setattr(fuse_mount, "_DEVICE", str(tmp_path / "fuse"))
    assert "there is no" in fuse_mount.why_no_device()
    (tmp_path / "fuse").mkdir()
    assert "cannot open" in fuse_mount.why_no_device()
