import errno
import hashlib
import os
import time
import tracemalloc

import numpy as np
import pytest

import cldnnrt
from cldnnc.bundle import writer
from cldnnrt import BundleError, container
from tests.runtime import bundles, damage

RICH = damage.rich_bundle()


def test_contents_survive_a_round_trip(tmp_path):
    contents = bundles.contents(bundles.square_plan(golden=bundles.GOLDEN), blobs=bundles.GOLDEN_BLOBS)
    path = tmp_path / "a model.pkg"
    writer.write(contents, path)
    assert path.read_bytes() == writer.to_bytes(contents)
    bundle = container.Container(path)
    assert bundle.contents == contents
    assert bundle.digest == hashlib.sha256(path.read_bytes()).hexdigest()
    assert all(np.frombuffer(blob, np.uint8).ctypes.data % 64 == 0 for blob in bundle.contents.blobs)


def test_a_stock_reader_walks_the_file_as_documented():
    header, blobs = damage.unpack(RICH)
    assert header["format_version"] == 2
    assert blobs[0] == bundles.WEIGHTS.tobytes()
    assert header["blobs"][0] == {"size": 16, "sha256": hashlib.sha256(blobs[0]).hexdigest()}
    assert damage.edited(RICH, ("format_version",), 2) == RICH


def test_reading_needs_no_opencl(python):
    code = "import sys, cldnnrt.container; assert 'pyopencl' not in sys.modules"
    assert python("-c", code).returncode == 0


def test_a_full_disk_leaves_the_old_file(tmp_path, monkeypatch):
    def full(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    path = tmp_path / "model.pkg"
    path.write_bytes(b"old")
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match=r"No space.*model\.pkg'"):
        writer.write(bundles.contents(bundles.square_plan()), path)
    assert [(file.name, file.read_bytes()) for file in tmp_path.iterdir()] == [("model.pkg", b"old")]


def test_a_replaced_file_keeps_its_permissions(tmp_path):
    path = tmp_path / "model.pkg"
    path.touch(0o600)
    writer.write(bundles.contents(bundles.square_plan()), path)
    assert path.stat().st_mode & 0o777 == 0o600


def test_digest_pins_the_content():
    digest = hashlib.sha256(RICH).hexdigest()
    assert container.Container(RICH, digest.upper()).digest == digest
    with pytest.raises(BundleError, match="not the expected"):
        cldnnrt.load(bundles.pack(bundles.square_plan()), digest=digest)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"", "is empty"),
        (b'{"version": 1}', "not a bundle"),
        (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS"),
        (RICH[:-9], "cut short"),
        (RICH + b"\n", "damaged"),
        (damage.edited(RICH, ("format_version",), 3), "version 3, newer"),
        (damage.false_length(RICH), "not valid msgpack"),
        (damage.edited(RICH, ("plans", 0, "target"), 3), r"\['plans'\]\[0\]\['target'\] must be text"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_messages_name_the_cause(tmp_path, data, message):
    (tmp_path / "model.pkg").write_bytes(data)
    with pytest.raises(BundleError, match=f"model.pkg.*{message}"):
        cldnnrt.load(tmp_path / "model.pkg")


def test_a_missing_file_or_a_folder(tmp_path):
    for path in (tmp_path / "absent.pkg", tmp_path):
        with pytest.raises(BundleError, match="cannot read"):
            cldnnrt.load(path)


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
def test_a_pipe_is_refused_without_waiting_for_a_writer(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(BundleError, match="not a regular file"):
        cldnnrt.load(tmp_path / "pipe")


@pytest.mark.parametrize(("path", "value"), damage.OUT_OF_RANGE, ids=str)
def test_fields_out_of_range_are_refused(path, value):
    with pytest.raises(BundleError, match="inconsistent"):
        container.Container(damage.edited(RICH, path, value))


def test_every_cut_and_flip_is_refused_quickly():
    for data in damage.cuts_and_flips(RICH, 1000):
        started = time.process_time()
        with pytest.raises(BundleError):
            cldnnrt.load(data)
        assert time.process_time() - started < 1


def test_changed_headers_load_or_are_refused_in_bounded_memory():
    loaded = 0
    with cldnnrt.Engine() as engine:
        for data in damage.header_changes(RICH, 600):
            try:
                with engine.load(data):
                    assert engine.device_bytes < 2 << 20
                loaded += 1
            except (BundleError, cldnnrt.DeviceError):
                pass
    assert 0 < loaded < 600


def test_a_false_length_allocates_nothing():
    tracemalloc.start()
    with pytest.raises(BundleError):
        container.Container(damage.false_length(RICH))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 4 << 20


def test_overwriting_the_file_does_not_change_a_loaded_model(tmp_path):
    path = tmp_path / "model.pkg"
    path.write_bytes(bundles.pack(bundles.square_plan(golden=bundles.GOLDEN), blobs=bundles.GOLDEN_BLOBS))
    with cldnnrt.load(path) as model:
        os.utime(path)
        assert model.self_test()
        path.write_bytes(b"other")
        assert model.run({"x": [[1, 1, 1, 1]]})["y"].tolist() == [[1, 4, 9, 16]]
        with pytest.raises(BundleError, match="overwritten"):
            model.self_test()


def test_a_clone_starts_from_the_initial_state_after_the_file_was_overwritten(tmp_path):
    path = tmp_path / "model.pkg"
    path.write_bytes(bundles.pack(bundles.counter_plan()))
    with cldnnrt.load(path) as model:
        path.write_bytes(b"other")
        assert model.clone().run({"x": [1, 1, 1, 1]})["y"].tolist() == [2, 3, 4, 5]
