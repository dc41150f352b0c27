"""The miniatures packed as their publishers pack them, and a loopback host to serve them."""

import copy
import hashlib
import io
import json
import tarfile
import threading
import zipfile
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from tests.unit.data.miniatures import BUILDERS, CATALOGUE, picture, under


def tar(files, mode="w"):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode=mode) as archive:
        for path, content in files.items():
            member = tarfile.TarInfo(path)
            if isinstance(content, Path):
                member.type, member.linkname = tarfile.SYMTYPE, str(content)
                archive.addfile(member)
            else:
                member.size = len(content)
                archive.addfile(member, io.BytesIO(content))
    return buffer.getvalue()


def tgz(files):
    return tar(files, "w:gz")


def zipped(files):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        for path, content in files.items():
            archive.writestr(path, content)
    return buffer.getvalue()


def parquet(images, names, image="image", label="label", domains=None):
    """A Hugging Face table of (domain, class, file name, bytes). `domains` numbers the domains."""
    rows = [
        {image: {"bytes": content, "path": name}, label: names.index(class_name)}
        | ({"domain": domains.index(domain) if domains else domain} if domain else {})
        for domain, class_name, name, content in images
    ]
    numbered = {label: names} | ({"domain": domains} if domains else {})
    info = {"info": {"features": {column: {"names": each} for column, each in numbered.items()}}}
    table = pa.Table.from_pylist(rows, metadata={"huggingface": json.dumps(info)})
    buffer = io.BytesIO()
    pq.write_table(table, buffer)
    return buffer.getvalue()


def parquet_part(name, miniature, file_name):
    """A dataset's images are dealt over its tables, under names that repeat."""
    if name.startswith("cifar"):
        names = [text.replace(" ", "_") for text in miniature.class_names]
        images = [
            ("", text, None, picture(label, f"{file_name}{n}", "PNG"))
            for label, text in enumerate(names)
            for n in range(10)
        ]
        return parquet(images, names, "img", "label" if name == "cifar10" else "fine_label")
    entry = CATALOGUE[name]
    offered = entry["files"] + entry["layout"]["fallback"]
    tables = [file["name"] for file in offered if file["name"].endswith(".parquet")]
    images = [(*path.split("/")[-3:], content) for path, content in miniature.files.items()]
    names = sorted({image[1] for image in images})
    part = images[tables.index(file_name) :: len(tables)]
    return parquet(part, names, domains=entry["domains"] if name == "domainnet" else None)


def pack(name, miniature, file_name):
    """The miniature of the file that the catalogue calls `file_name`."""
    files = miniature.files

    def part(*prefixes):
        return {path: content for path, content in files.items() if path.startswith(prefixes)}

    def flat(prefix):
        return {Path(path).name: content for path, content in part(prefix).items()}

    if file_name in (loose := files | miniature.split_file):
        return loose[file_name]
    match file_name:
        case "HAM10000_images_part_1.zip":
            return zipped(part("ISIC_00000", "ISIC_00001"))
        case "HAM10000_images_part_2.zip":
            return zipped(part("ISIC_00002", "ISIC_00003"))
        case "ILSVRC2012_img_train.tar":
            wnids = sorted({path.split("/")[1] for path in part("train/")})
            return tar({f"{wnid}.tar": tar(flat(f"train/{wnid}/")) for wnid in wnids})
        case "ILSVRC2012_img_val.tar":
            return tar(flat("val/"))
        case "ILSVRC2012_devkit_t12.tar.gz":
            return tgz(part("ILSVRC2012_devkit_t12/"))
        case "caltech-101.zip":
            inner = "caltech-101/101_ObjectCategories.tar.gz"
            clutter = "__MACOSX/caltech-101/._101_ObjectCategories.tar.gz"
            return zipped({inner: tgz(files), clutter: b"resource fork"})
        case "images.tar.gz" | "annotations.tar.gz":
            return tgz(part(file_name.partition(".")[0]))
        case "102flowers.tgz":
            return tgz(part("jpg/"))
        case "SUN397.tar.gz":
            return tgz(part("SUN397/"))
        case "Partitions.zip":
            return zipped(part("Training_", "Testing_"))
        case "UCF-101-midframes.zip":
            return zipped(part("UCF-101-midframes/"))
        case "UCF101TrainTestSplits-RecognitionTask.zip":
            return zipped(part("ucfTrainTestlist/"))
        case _ if file_name.endswith(".parquet"):
            return parquet_part(name, miniature, file_name)
        case "imagenetv2-matched-frequency.tar.gz":
            return tar(files)  # not compressed, despite its name
        case _ if name == "domainnet":
            return zipped(part(file_name.partition(".")[0]))
        case _ if (
            miniature.split_file and file_name.endswith(".zip") and file_name != "EuroSAT.zip"
        ):
            never_loaded = {"split_fewshot/shot_1-seed_1.pkl": b"no pickle"}
            return zipped(under(Path(file_name).stem, loose | never_loaded))  # CoOp's layout
    return {".zip": zipped, ".tar": tar, ".gz": tgz}[Path(file_name).suffix](files)


def serve_entry(name, host, by_hand):
    """The catalogue's entry with every link on `host`. Files without links go to `by_hand`."""
    entry, miniature = copy.deepcopy(CATALOGUE[name]), BUILDERS[name]()
    for file in entry["files"] + entry["layout"].get("fallback", []):
        content = pack(name, miniature, file["name"])
        if file["checksum"]:
            algorithm = file["checksum"].partition(":")[0]
            file["checksum"] = f"{algorithm}:{hashlib.new(algorithm, content).hexdigest()}"
        if file["urls"]:
            file["urls"] = [host.add(file["name"], sends(content))]
        else:
            by_hand.mkdir(parents=True, exist_ok=True)
            (by_hand / file["name"]).write_bytes(content)
    return entry


def sends(content, *, status=200, kind="application/octet-stream", cut_after=None, ranges=True):
    """An answer that honours Range, and may hang up after `cut_after` bytes."""

    def answer(request):
        start = int(request.headers.get("Range", "bytes=0-")[6:-1]) if ranges else 0
        partial = 416 if start >= len(content) else 206
        request.send_response(partial if start and status == 200 else status)
        request.send_header("Content-Type", kind)
        request.send_header("Content-Length", str(len(content[start:])))
        request.end_headers()
        request.wfile.write(content[start:][:cut_after])

    return answer


class Host(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.answers = {}
        self.asked = []  # (path with its query, Range header)

    def add(self, path, *answers):
        """Give `answers` in turn, repeating the last. Returns the link."""
        self.answers[path] = list(answers)
        return f"http://127.0.0.1:{self.server_port}/{path}"


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.asked.append((self.path[1:], self.headers.get("Range")))
        answers = self.server.answers.get(self.path[1:], [sends(b"", status=404)])
        (answers.pop(0) if len(answers) > 1 else answers[0])(self)

    def log_message(self, *_):
        pass


@contextmanager
def running_host(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr("frozencal.data.catalogue.download.RETRY_WAITS", (0, 0))
    with Host() as host:
        threading.Thread(target=host.serve_forever, args=(0.005,), daemon=True).start()
        try:
            yield host
        finally:
            host.shutdown()
