import hashlib
import random
from pathlib import Path

import pytest

from frozencal.data.catalogue.download import direct_link
from frozencal.errors import InputError
from tests.unit.data.examples import download
from tests.unit.data.miniatures import write_files
from tests.unit.data.miniatures_served import running_host, sends, tar, tgz, zipped

PAYLOAD = random.Random(0).randbytes(600_000)
ARCHIVE = tar({"set/payload.bin": PAYLOAD})
CHECKSUM = f"md5:{hashlib.md5(ARCHIVE).hexdigest()}"
PAGE = b"\n<!DOCTYPE html><html><body>Quota exceeded</body></html>"
BLOCK = 1 << 16


@pytest.fixture
def host(monkeypatch):
    with running_host(monkeypatch) as host:
        yield host


@pytest.fixture
def fetch(tmp_path):
    """Fetch a dataset of one file, and return the folder that it was unpacked into."""

    def run(*urls, checksum=CHECKSUM, name="set.tar"):
        file = {"name": name, "urls": urls, "checksum": checksum}
        entry = {
            "title": "The set",
            "layout": {"reader": "folders", "images": "set"},
            "files": [file],
        }
        download("the_set", entry, tmp_path / "archives", tmp_path / "out/unpacked")
        return tmp_path / "out/unpacked"

    return run


def arrived(folder):
    return (folder / "set/payload.bin").read_bytes() == PAYLOAD


def test_a_cut_connection_is_resumed_for_as_long_as_it_gets_further(host, fetch, capsys):
    assert arrived(fetch(host.add("a", sends(ARCHIVE, cut_after=2 * BLOCK))))
    assert [span for _, span in host.asked] == [
        None,
        *(f"bytes={n * BLOCK}-" for n in (2, 4, 6, 8)),
    ]
    assert "set.tar: 100%" in capsys.readouterr().err


def test_a_later_run_resumes_even_after_a_quota_page(host, fetch, tmp_path):
    answers = sends(ARCHIVE, cut_after=BLOCK), sends(PAGE, kind="text/html", ranges=False)
    with pytest.raises(InputError, match="web page"):
        fetch(host.add("a", *answers))
    assert arrived(fetch(host.add("a", sends(ARCHIVE))))
    assert host.asked[-1] == ("a", f"bytes={BLOCK}-")
    assert [path.name for path in (tmp_path / "archives").iterdir()] == ["set.tar"]


@pytest.mark.parametrize("stale", [b"x" * BLOCK, b"x" * 10 * BLOCK], ids=["short", "too long"])
def test_a_stale_part_is_fetched_again(host, fetch, stale):
    with pytest.raises(InputError):
        fetch(host.add("a", sends(stale * 2, cut_after=len(stale)), sends(b"", status=404)))
    assert arrived(fetch(host.add("a", sends(ARCHIVE))))


def test_a_host_that_ignores_ranges_starts_again(host, fetch):
    assert arrived(
        fetch(host.add("a", sends(ARCHIVE, cut_after=BLOCK), sends(ARCHIVE, ranges=False)))
    )


def test_a_host_that_never_gets_further_is_given_up(host, fetch):
    with pytest.raises(InputError, match="connection failed"):
        fetch(host.add("a", sends(ARCHIVE, cut_after=BLOCK, ranges=False)))
    assert len(host.asked) == 3


def test_a_busy_host_is_retried_and_a_dead_link_is_not(host, fetch):
    busy = host.add("busy", sends(b"", status=503), sends(b"", status=429), sends(ARCHIVE))
    assert arrived(fetch(host.add("dead", sends(b"", status=404)), busy))
    assert [path for path, _ in host.asked] == ["dead", "busy", "busy", "busy"]


BAD_ANSWERS = [
    (sends(ARCHIVE[:-1] + b"x"), CHECKSUM, "wrong checksum"),
    (sends(PAGE, kind="text/html; charset=utf-8"), CHECKSUM, "web page"),
    (sends(PAGE), None, "web page"),
    (sends(b'{"error": "quota"}'), None, "not a whole archive"),
    (sends(b""), None, "is empty"),
    (sends(PAGE, status=403, kind="text/html"), CHECKSUM, "HTTP 403"),
]


@pytest.mark.parametrize(("answer", "checksum", "reason"), BAD_ANSWERS)
def test_a_bad_answer_is_explained_and_the_mirror_used(
    host, fetch, tmp_path, answer, checksum, reason
):
    bad = host.add("bad", answer)
    with pytest.raises(InputError) as caught:
        fetch(bad, checksum=checksum)
    told = [
        reason,
        "set.tar",
        checksum or "no published",
        tmp_path / "archives",
        "`skip: [the_set]`",
    ]
    assert [fact for fact in told if str(fact) not in str(caught.value)] == []
    assert not list(tmp_path.glob("*/*"))
    assert arrived(fetch(bad, host.add("mirror", sends(ARCHIVE)), checksum=checksum))


def test_a_google_drive_link_goes_past_the_page_that_asks():
    direct = "https://drive.usercontent.google.com/download?export=download&confirm=t&id=7"
    assert direct_link("https://drive.google.com/uc?id=7") == direct
    assert direct_link("https://example.org/uc?id=7") == "https://example.org/uc?id=7"


def test_an_archive_put_by_hand_is_used_and_a_rerun_replaces_the_output(host, fetch, tmp_path):
    write_files(tmp_path / "archives", {"set.tar": ARCHIVE})
    (fetch(host.add("a", sends(ARCHIVE))) / "set/payload.bin").unlink()
    assert arrived(fetch(host.add("a", sends(ARCHIVE))))
    assert host.asked == []


@pytest.mark.parametrize(("content", "reason"), [(PAGE, "web page"), (b"other", "wrong checksum")])
def test_a_wrong_file_put_by_hand_is_named_and_kept(host, fetch, tmp_path, content, reason):
    write_files(tmp_path / "archives", {"set.tar": content})
    with pytest.raises(InputError, match=rf"set\.tar .*{reason}.*{CHECKSUM}"):
        fetch(host.add("a", sends(ARCHIVE)))
    assert (tmp_path / "archives/set.tar").read_bytes() == content


def test_a_folder_of_the_users_is_never_replaced(host, fetch, tmp_path):
    write_files(tmp_path / "out/unpacked", {"mine.txt": b"mine"})
    with pytest.raises(InputError, match="did not unpack"):
        fetch(host.add("a", sends(ARCHIVE)))
    assert (tmp_path / "out/unpacked/mine.txt").exists()


@pytest.mark.parametrize("packer", [tar, tgz, zipped])
def test_compression_is_judged_by_content_at_both_levels(host, fetch, packer):
    archive = packer({"set.zip": packer({"payload.bin": PAYLOAD})})
    folder = fetch(host.add("a", sends(archive)), checksum=None, name="set.tar.gz")
    assert arrived(folder)
    assert not (folder / "set.zip").exists()


ESCAPES = {
    "tar parent": lambda outside: tar({"../../escaped": b"x"}),
    "zip parent": lambda outside: zipped({"a/../../../escaped": b"x"}),
    "backslashes": lambda outside: zipped({"..\\escaped": b"x"}),
    "absolute": lambda outside: tar({f"{outside}/escaped": b"x"}),
    "absolute link": lambda outside: tar({"link": outside, "link/escaped": b"x"}),
    "relative link": lambda outside: tar({"link": Path("../.."), "link/escaped": b"x"}),
    "nested": lambda outside: zipped({"inner.tar": tar({"../../../escaped": b"x"})}),
}


@pytest.mark.parametrize("kind", ESCAPES)
def test_a_member_that_points_outside_is_refused(host, fetch, tmp_path, kind):
    with pytest.raises(InputError, match="points outside"):
        fetch(host.add("a", sends(ESCAPES[kind](tmp_path))), checksum=None)
    assert not list(tmp_path.rglob("*escaped"))
    assert not list((tmp_path / "out").iterdir())


@pytest.mark.parametrize("packer", [tar, tgz])
def test_a_truncated_archive_without_a_checksum_leaves_no_output(host, fetch, tmp_path, packer):
    with pytest.raises(InputError, match=r"set\.tar is damaged"):
        fetch(host.add("a", sends(packer({"a": PAYLOAD})[:300_000])), checksum=None)
    assert not list((tmp_path / "out").iterdir())


def test_hosts_are_told_who_asks(host, fetch):
    def refuses_the_default_agent(request):
        is_ours = request.headers["User-Agent"].startswith("frozencal")
        sends(ARCHIVE, status=200 if is_ours else 403)(request)

    assert arrived(fetch(host.add("a", refuses_the_default_agent)))


def test_a_link_within_a_tar_is_kept(host, fetch):
    archive = tar({"set/real.bin": PAYLOAD, "set/payload.bin": Path("real.bin")})
    assert arrived(fetch(host.add("a", sends(archive)), checksum=None))


def test_an_archive_that_was_zipped_again_inside_a_folder(host, fetch):
    archive = zipped({"copy/outer.zip": zipped({"set.tar": tar({"payload.bin": PAYLOAD})})})
    assert arrived(fetch(host.add("a", sends(archive)), checksum=None) / "copy/outer")
