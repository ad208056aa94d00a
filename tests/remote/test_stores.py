"""Reading and writing on moto's S3 server, and on other fsspec file systems."""

import itertools
import multiprocessing
import os
import pickle
import signal
import uuid
import zipfile
from contextlib import suppress

import fsspec
import numpy as np
import pytest
from remote.models import assert_same, encoded, weights
from support import linux_only

import inert
from inert.errors import FileChangedError, FormatError, UsageError
from inert.storage import remote
from inert.storage.locate import folder_at, sink_at
from inert.storage.remote.interrupts import uninterrupted
from inert.storage.remote.s3 import PART_BYTES
from inert.storage.remote.swapping import JOURNAL_NAME, SwappingFolder


@pytest.fixture
def s3_options(s3):
    return s3.options


@pytest.fixture
def bucket(s3):
    return s3.bucket()


@pytest.fixture(params=["s3", "memory"])
def place(request):
    """The URL of an empty folder, and its storage options."""
    if request.param == "memory":
        return f"memory://{uuid.uuid4().hex}", {}
    return f"s3://{request.getfixturevalue('bucket')}/m", request.getfixturevalue("s3_options")


def listed(url, options):
    return folder_at(url, options).files(recursive=True)


def test_a_saved_file_has_the_reference_s_bytes(place):
    url, options = f"{place[0]}/m.safetensors", place[1]
    inert.save(weights(), url, storage_options=options)
    with fsspec.open(url, **options) as file:
        assert file.read() == encoded()
    assert listed(*place) == ["m.safetensors"]
    checkpoint = inert.open(url, storage_options=options)
    assert_same(checkpoint.load(), weights())
    assert_same(dict(pickle.loads(pickle.dumps(checkpoint))), weights())


def test_saving_over_a_checkpoint_leaves_no_stale_shard(place):
    url, options = place
    with fsspec.open(f"{url}/config.json", "wb", **options) as file:
        file.write(b"{}")
    for seed, (limit, count) in enumerate([("1GB", 1), (700_000, 4), (1_000_000, 3), ("1GB", 1)]):
        inert.save(weights(seed), url, max_shard_size=limit, storage_options=options)
        assert len(listed(*place)) == count + 1
        assert_same(inert.load(url, storage_options=options), weights(seed))
    assert listed(*place) == ["config.json", "model.safetensors"]


def test_a_file_never_hides_a_folder_of_its_name(place):
    url, options = place[0], {"storage_options": place[1]}
    inert.save(weights(0), f"{url}/folder", max_shard_size=700_000, **options)
    inert.save(weights(1), f"{url}/folder", **options)
    with pytest.raises(FileExistsError):
        inert.convert(encoded(2), f"{url}/folder", **options)
    inert.save(weights(1), f"{url}/file", **options)
    for name, limit in (("file", 700_000), ("file/", None)):
        with pytest.raises(UsageError, match="a file has this"):
            inert.save(weights(2), f"{url}/{name}", max_shard_size=limit, **options)
    assert listed(*place) == ["file", "folder/model.safetensors"]
    for name in ("file", "folder"):
        assert_same(inert.load(f"{url}/{name}", **options), weights(1))


@pytest.mark.parametrize("marker", [False, True])
def test_a_slash_picks_the_folder_where_a_file_has_its_name(bucket, s3_options, marker):
    url, options = f"s3://{bucket}/m", {"storage_options": s3_options}
    inert.save(weights(0), f"{url}/", **options)
    fsspec.filesystem("s3", **s3_options).pipe(url, b"" if marker else encoded(1))
    if marker:
        inert.save(weights(1), url, **options)
    assert_same(inert.load(url, **options), weights(1))
    assert_same(inert.load(f"{url}/", **options), weights(int(marker)))


@pytest.mark.parametrize("name", ["m", "m[1]", "m.safetensors"])
def test_a_pipeline_replaces_another(place, tmp_path, name):
    url, options = f"{place[0]}/{name}", {"storage_options": place[1]}
    for seed, limit in enumerate([None, 700_000]):
        for part in ("unet", "vae"):
            inert.save(weights(seed), f"{tmp_path}/{part}/")
        inert.convert(tmp_path, f"{url}/", max_shard_size=limit, force=True, **options)
        assert_same(inert.load(f"{url}/vae", **options), weights(seed))
    assert len(listed(url, place[1])) == 8
    inert.save(weights(2), url, **options)
    assert_same(inert.load(f"{url}/model.safetensors", **options), weights(2))


@pytest.mark.parametrize(("name", "limit"), [("x.safetensors", None), ("m", 700_000)])
def test_s3_behind_a_cache(bucket, s3_options, name, limit):
    url = f"s3://{bucket}/new/{name}"
    for seed in (0, 1):
        inert.save(weights(seed), f"simplecache::{url}", max_shard_size=limit)
        assert_same(inert.load(url), weights(seed))
    assert_same(inert.load(f"simplecache::{url}"), weights(1))


def test_the_source_is_known_under_another_scheme(bucket, s3_options):
    inert.save(weights(), f"s3://{bucket}/m/", storage_options=s3_options)
    with pytest.raises(UsageError, match="would change the source"):
        inert.convert(
            f"s3a://{bucket}/m", f"s3://{bucket}/m", force=True, storage_options=s3_options
        )


def cut_short(patch, kind, steps):
    """Make the folders of `kind` fail at every change after the first `steps`."""
    counter = itertools.count()

    def failing(method):
        def step(*arguments):
            if next(counter) >= steps:
                raise KeyboardInterrupt
            method(*arguments)

        return step

    for owner, name in [(kind, "remove"), (kind, "redeem"), (SwappingFolder, "_record")]:
        patch.setattr(owner, name, failing(getattr(owner, name)))


def interrupted_save(url, options, limit, steps):
    with pytest.MonkeyPatch.context() as patch, suppress(KeyboardInterrupt):
        cut_short(patch, type(folder_at(url, options)), steps)
        inert.save(weights(1, 2, 1), url, max_shard_size=limit, storage_options=options)
        return False
    return True


@pytest.mark.parametrize(("old", "new"), [(1024, 1024), (1024, "1GB"), ("1GB", 1024)])
def test_a_swap_that_stops_at_any_step_can_be_finished(place, old, new):
    for steps in itertools.count():
        url = f"{place[0]}/{steps}"
        inert.save(weights(0, 2, 1), url, max_shard_size=old)
        if not interrupted_save(url, {}, new, steps):
            break
        if steps:
            with pytest.raises(FormatError, match=f"inert recover {url}"):
                inert.open(url)
        assert remote.recover(url) == bool(steps)
        assert_same(inert.load(url), weights(1 if steps else 0, 2, 1))
        assert len(listed(url, {})) == (3 if (new if steps else old) == 1024 else 1)
    assert steps > 5


@pytest.mark.parametrize("steps", [1, 2])
def test_an_expired_upload_never_gives_a_mix(s3, bucket, steps):
    url = f"s3://{bucket}/m"
    inert.save(weights(0, 2, 1), url, max_shard_size=1024)
    assert interrupted_save(url, {}, 1024, steps)
    upload = s3.uploads(bucket)[0]
    s3.boto.abort_multipart_upload(Bucket=bucket, Key=upload["Key"], UploadId=upload["UploadId"])
    if steps == 1:  # no old file has been removed yet
        assert not remote.recover(url)
        assert_same(inert.load(url), weights(0, 2, 1))
        assert not s3.uploads(bucket)
    else:
        with pytest.raises(FormatError, match="save again"):
            remote.recover(url)
    inert.save(weights(2), f"{url}/")
    assert_same(inert.load(url), weights(2))


def test_recover_aborts_only_the_checkpoint_s_uploads(s3, bucket):
    others = ["m/data.tar", "m/ema/model.safetensors", "m2/model.safetensors"]
    for key in [*others, "m/model.safetensors"]:
        s3.boto.create_multipart_upload(Bucket=bucket, Key=key)
    assert not remote.recover(f"s3://{bucket}/m")
    assert sorted(upload["Key"] for upload in s3.uploads(bucket)) == others


def test_recover_removes_the_staged_files_of_other_stores():
    url = f"memory://{uuid.uuid4().hex}"
    inert.save(weights(), f"{url}/")
    sink_at(f"{url}/model.safetensors", durable=True).finish()
    assert len(listed(url, {})) == 2
    assert not remote.recover(url)
    assert listed(url, {}) == ["model.safetensors"]


def test_a_journal_cannot_reach_outside_its_folder():
    url, fs = f"memory://{uuid.uuid4().hex}", fsspec.filesystem("memory")
    for journal in (b'{"remove": ["../a"], "add": {}}', b'{"remove": [], "add": {"b": "../a"}}'):
        fs.pipe({f"{url}/a": b"mine", f"{url}/m/{JOURNAL_NAME}": journal})
        with suppress(FormatError):
            assert not remote.recover(f"{url}/m")
        assert fs.cat(f"{url}/a") == b"mine"


def test_a_writer_publishes_all_or_nothing(place):
    url, options = f"{place[0]}/m.safetensors", place[1]
    with inert.Writer(url, storage_options=options) as writer:
        for name, tensor in weights().items():
            writer.add(name, tensor)
    with pytest.raises(ZeroDivisionError), inert.Writer(url, storage_options=options) as writer:
        writer.add("other", np.ones(3))
        raise ZeroDivisionError
    assert listed(*place) == ["m.safetensors"]
    assert_same(inert.load(url, storage_options=options), weights())


def test_a_sink_makes_nothing_before_its_caller_can_discard_it(tmp_path):
    sink = sink_at(f"local://{tmp_path.as_posix()}/blob", durable=True)
    assert not os.listdir(tmp_path)
    with sink:
        pass
    assert os.listdir(tmp_path) == ["blob"]


def test_a_second_ctrl_c_is_not_held_back():
    steps, handler = [], signal.signal(signal.SIGINT, signal.default_int_handler)
    with pytest.raises(KeyboardInterrupt), uninterrupted():
        for step in (1, 2):
            signal.raise_signal(signal.SIGINT)
            steps.append(step)
    assert signal.signal(signal.SIGINT, handler) is signal.default_int_handler
    assert steps == [1]


def test_a_finished_sink_is_hidden_and_can_be_discarded(place):
    sink = sink_at(f"{place[0]}/blob", place[1], durable=True)
    sink.write([memoryview(b"abc")], 3)
    sink.finish()
    assert "blob" not in listed(*place)
    sink.discard()
    sink.discard()
    assert listed(*place) == []


@pytest.mark.parametrize("change", ["replaced", "removed"])
@pytest.mark.parametrize("tail", ["", "/model.safetensors"])
def test_a_changed_file_is_an_error(place, tail, change):
    url, options = f"{place[0]}/model.safetensors", place[1]
    inert.save(weights(0), url, storage_options=options)
    checkpoint = inert.open(place[0] + tail, storage_options=options)
    assert len(checkpoint) == 6
    if change == "replaced":
        inert.save(weights(1), url, storage_options=options)
    else:
        fsspec.url_to_fs(url, **options)[0].rm_file(url)
    with pytest.raises(FileChangedError, match=r"model\.safetensors"):
        checkpoint["layer.3"]


def test_a_missing_file(place):
    with pytest.raises(FileNotFoundError, match=r"nope\.safetensors"):
        inert.open(f"{place[0]}/nope.safetensors", storage_options=place[1])


def test_an_upload_streams_and_a_failed_one_is_aborted(s3, bucket, s3_options, monkeypatch):
    monkeypatch.setattr("inert.storage.remote.s3._PARTS_IN_FLIGHT", 1)
    with (
        pytest.raises(ZeroDivisionError),
        sink_at(f"s3://{bucket}/b", s3_options, durable=True) as sink,
    ):
        sink.write([memoryview(bytes(2 * PART_BYTES))], 2 * PART_BYTES)
        [upload] = s3.uploads(bucket)
        assert s3.boto.list_parts(Bucket=bucket, Key="b", UploadId=upload["UploadId"])["Parts"]
        raise ZeroDivisionError
    assert s3.uploads(bucket) == s3.keys(bucket) == []


def test_a_file_of_several_parts(bucket, s3_options):
    tensors, url = weights(count=3, rows=7000), f"s3://{bucket}/m.safetensors"
    inert.save(tensors, url, storage_options=s3_options)
    assert_same(inert.load(url, storage_options=s3_options), tensors)


@linux_only
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_fork_reads_from_s3(bucket, s3_options):
    inert.save(weights(), url := f"s3://{bucket}/m.safetensors", storage_options=s3_options)
    checkpoint = inert.open(url, storage_options=s3_options)
    child = multiprocessing.get_context("fork").Process(
        target=lambda: assert_same(dict(checkpoint), weights()), daemon=True
    )
    child.start()
    child.join(60)
    assert child.exitcode == 0


def test_a_store_s_error_shows_no_credential(monkeypatch):
    def refuse(self, path, **kwargs):
        raise RuntimeError("token dummy-token refused at memory://me:dummy-password@a/b?sig=dummy")

    monkeypatch.setattr(fsspec.get_filesystem_class("memory"), "info", refuse)
    with pytest.raises(OSError, match="refused") as caught:
        inert.open("memory://a/m.safetensors", storage_options={"token": "dummy-token"})
    assert "dummy" not in str(caught.value)


def test_a_chained_url_and_a_file_url(tmp_path):
    inert.save(weights(), (tmp_path / "a b").as_uri(), max_shard_size=700_000)
    assert_same(inert.load((tmp_path / "a b").as_uri()), weights())
    with zipfile.ZipFile(tmp_path / "m.zip", "w") as archive:
        for path in (tmp_path / "a b").iterdir():
            archive.write(path, f"m/{path.name}")
    assert_same(inert.load(f"zip://m::{tmp_path / 'm.zip'}"), weights())
