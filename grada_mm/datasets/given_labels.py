"""A user's labels for target images, which may come from several rounds and may say that an image has no class."""

from collections.abc import Sequence

from grada_mm.datasets.cache import digest_files
from grada_mm.datasets.classes import NONE_OF_THESE
from grada_mm.datasets.listing import Listing


def settle_labels(listing: Listing | None, classes: Sequence[str]) -> tuple[Listing | None, dict[bytes, str]]:
    """The images that have a class, and the paths by digest of those that have none. A file's last label counts."""
    if listing:
        listing = listing.take(sorted({path: row for row, path in enumerate(listing.paths)}.values()))
    if not listing or NONE_OF_THESE in classes or NONE_OF_THESE not in listing.labels:
        return listing, {}
    paths = [path for path, label in zip(listing.paths, listing.labels, strict=True) if label == NONE_OF_THESE]
    digests, _ = digest_files(paths)
    rest = listing.take([row for row, label in enumerate(listing.labels) if label != NONE_OF_THESE])
    unfamiliar = {digest: path for digest, path in zip(digests.tolist(), paths, strict=True) if digest}
    return rest if rest.paths else None, unfamiliar
