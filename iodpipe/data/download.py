"""Downloading one split of a public data set, and making sure that it is whole.

pooch would do this, but refuses a `file://` mirror, which is how a cluster without a network gets its data.
"""

import hashlib
import tarfile
import zipfile
import zlib
from http.client import HTTPException
from pathlib import Path
from urllib.request import urlopen

from iodpipe.config.public import Archive, PublicData
from iodpipe.data.readers import read_listing
from iodpipe.messages.errors import UserError
from iodpipe.messages.progress import Progress, log
from iodpipe.storage.files import MIB


def download(data: PublicData, split: str, folder: Path, mirror: str | None = None) -> None:
    """A `mirror` is the address of a folder that holds the archives under their published names."""
    part = data.splits[split]
    for archive in part.archives:
        file = folder / archive.url.rpartition("/")[2]
        archive = archive._replace(url=f"{mirror.rstrip('/')}/{file.name}") if mirror else archive
        _fetch(archive, file)
        _unpack(archive, file, folder)
        file.unlink()

    listing = read_listing(folder / part.source)
    present = sum(Path(image).is_file() for image in listing.images)
    if (present, listing.classes) != (part.images, data.classes):
        raise UserError(
            f"{part.archives[-1].url} should hold {part.images} images of {len(data.classes)} known classes, "
            f"but the download has {present} of {len(listing.classes)}. Try again, or set `mirror`."
        )


def _fetch(archive: Archive, file: Path) -> None:
    log.info(f"Downloading {archive.url}")
    checksum = hashlib.md5(usedforsecurity=False)
    try:
        with urlopen(archive.url, timeout=60) as response, file.open("wb") as out:
            progress = Progress(-(-int(response.headers.get("Content-Length", 1)) // MIB), "MiB")
            while chunk := response.read(MIB):
                out.write(chunk)
                checksum.update(chunk)
                progress.advance()
    except (OSError, HTTPException, ValueError) as error:
        raise UserError(
            f"{archive.url} can't be downloaded: {error}. "
            "Try again, set `mirror`, or unpack a copy under `data_root`."
        ) from None
    if archive.md5 not in (None, checksum.hexdigest()):
        raise UserError(f"{archive.url} has the MD5 {checksum.hexdigest()}, not {archive.md5}. Try again.")


def _unpack(archive: Archive, file: Path, folder: Path) -> None:
    log.info(f"Unpacking {file.name}")
    try:
        if file.suffix == ".zip":
            with zipfile.ZipFile(file) as zipped:
                zipped.extractall(folder)  # This checks each file's CRC.
        else:
            with tarfile.open(file) as tarred:
                tarred.extractall(folder, filter="data")
    except (zipfile.BadZipFile, tarfile.TarError, zlib.error, EOFError) as error:
        raise UserError(f"{archive.url} arrived damaged or cut off ({error}). Try again.") from None
