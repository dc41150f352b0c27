"""Download a catalogued dataset: resumed, retried, verified, and from a mirror if need be."""

import hashlib
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import requests
from tqdm import tqdm

from frozencal.data.catalogue.entries import Offer, RemoteFile, lacking
from frozencal.data.catalogue.unpack import ARCHIVE_SUFFIXES, archive_format
from frozencal.errors import InputError

USER_AGENT = "frozencal (dataset download)"  # Harvard Dataverse is reported to refuse requests' own
RETRY_WAITS = (2, 10, 30)  # seconds; an attempt that gets further than any before is free
_TIMEOUT = (15, 60)  # seconds to connect, and between bytes
_CHUNK = 1 << 16
_WORTH_RETRYING = {408, 425, 429, 500, 502, 503, 504}


class _LinkError(Exception):
    """A link does not give the file, so the next one is to be tried."""


def fetch_dataset(name: str, title: str, offers: Sequence[Offer], folder: Path) -> Offer:
    """Download what `folder` lacks and verify everything. Returns the files to unpack.

    An offer that lacks an optional file, such as CoOp's split, serves only if none is whole.
    """
    failures, incomplete = [], []
    for offer in sorted(offers, key=lambda offer: bool(lacking(offer, folder))):
        try:
            obtained = [file for file in offer if _obtain(file, folder, RETRY_WAITS)]
        except _LinkError as error:
            failures.append(str(error))
        else:
            if len(obtained) == len(offer):
                return obtained
            incomplete.append(obtained)
    if incomplete:
        return incomplete[0]
    wanted = ", ".join(file.described for file in lacking(offers[0], folder))
    raise InputError(
        "\n".join(
            [
                f"{title} could not be downloaded.",
                *failures,
                f"Run again to resume, or get {wanted} by hand and put it in {folder}.",
                f"To go on without this dataset, add `skip: [{name}]` to the config.",
            ]
        )
    )


def complete_an_offer(offers: Sequence[Offer], folder: Path) -> None:
    """Ask once for each file that is not there, until some offer is whole."""
    for offer in sorted(offers, key=lambda offer: bool(lacking(offer, folder))):
        absent = [file for file in offer if not (folder / file.name).is_file()]
        with suppress(_LinkError):
            if all(_obtain(file, folder, waits=()) for file in absent):
                return


def _obtain(file: RemoteFile, folder: Path, waits: Sequence[int]) -> bool:
    """Have `file` sound in `folder`. Returns False for an optional one that no link gives."""
    target = folder / file.name
    if target.is_file():
        if flaw := _flaw(target, file):
            raise InputError(f"{target} {flaw}. Delete it, or replace it with {file.described}.")
        return True

    folder.mkdir(parents=True, exist_ok=True)
    reasons = []
    for url in file.urls:
        print(f"Downloading {file.name} from {url}")
        try:
            _download(url, file, target, waits)
        except _LinkError as error:
            reasons.append(f"  {url}: {error}")
            print(reasons[-1])
        else:
            for url_tried in file.urls:
                _partial(target, url_tried).unlink(missing_ok=True)
            return True
    if file.optional:
        print(f"Going on without {file.name}")
        return False
    raise _LinkError("\n".join(reasons) or f"  {file.name} has no public link")


def _partial(target: Path, url: str) -> Path:
    """One for each link, since two links need not serve the same bytes."""
    return target.with_name(f".{target.name}.{hashlib.sha256(url.encode()).hexdigest()[:8]}.part")


def _size(path: Path) -> int:
    return path.stat().st_size if path.exists() else 0


def _download(url: str, file: RemoteFile, target: Path, waits: Sequence[int]) -> None:
    partial = _partial(target, url)
    inherited = partial.exists()
    _transfer_with_retries(url, partial, target.name, waits)
    if flaw := _flaw(partial, file):
        partial.unlink()
        if not inherited:
            raise _LinkError(f"what it sent {flaw}")
        _download(url, file, target, waits)  # what an earlier run left may be to blame
    else:
        partial.replace(target)


def _transfer_with_retries(url: str, partial: Path, label: str, waits: Sequence[int]) -> None:
    left, furthest = iter(waits), _size(partial)
    while True:
        try:
            return _transfer(url, partial, label)
        except requests.RequestException as error:
            if _size(partial) > furthest:
                left, furthest = iter(waits), _size(partial)
            status = None if error.response is None else error.response.status_code
            wait = next(left, None)
            if status and (wait is None or status not in _WORTH_RETRYING):
                raise _LinkError(f"HTTP {status}") from error
            if wait is None:
                raise _LinkError(f"the connection failed ({type(error).__name__})") from error
            time.sleep(wait)


def _transfer(url: str, partial: Path, label: str) -> None:
    """Complete `partial`, from its present end if the server allows that."""
    with requests.Session() as session:
        session.headers["User-Agent"] = USER_AGENT
        session.headers["Accept-Encoding"] = "identity"  # ranges must count the file's own bytes
        if start := _size(partial):
            session.headers["Range"] = f"bytes={start}-"
        response = session.get(direct_link(url), stream=True, timeout=_TIMEOUT)
        if response.status_code == 416 and start:
            return  # nothing is left to send
        response.raise_for_status()
        if response.headers.get("Content-Type", "").startswith("text/html"):  # keep what has come
            raise _LinkError("it sent a web page (a quota or a login?) in place of the file")
        start = start if response.status_code == 206 else 0
        length = response.headers.get("Content-Length", "")
        total = start + int(length) if length.isdigit() else None
        with (
            open(partial, "ab" if start else "wb") as file,
            tqdm(desc=label, initial=start, total=total, unit="B", unit_scale=True) as progress,
        ):
            for chunk in response.iter_content(_CHUNK):
                progress.update(file.write(chunk))


def direct_link(url: str) -> str:
    """Google Drive's usual link leads to a page that asks before it sends a large file."""
    direct = "https://drive.usercontent.google.com/download?export=download&confirm=t&"
    return url.replace("https://drive.google.com/uc?", direct)


def _flaw(path: Path, file: RemoteFile) -> str:
    """Why `path` is not the catalogue's `file`, or "" if it is."""
    with open(path, "rb") as content:
        head = content.read(512).lstrip(b"\xef\xbb\xbf \t\r\n").lower()
    if not head:
        return "is empty"
    if head.startswith((b"<!doctype", b"<html", b"<?xml")):
        return "is a web page, not the data"
    if file.checksum:
        algorithm, expected = file.checksum.split(":")
        with open(path, "rb") as content:
            found = hashlib.file_digest(content, algorithm).hexdigest()
        return "" if found == expected else f"has the wrong checksum ({algorithm}:{found})"
    if file.name.endswith(ARCHIVE_SUFFIXES) and not archive_format(path):
        return "is not a whole archive"
    return ""
