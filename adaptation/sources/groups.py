"""Joining the images that are not independent into groups, which no split divides."""

import hashlib
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO

import numpy as np
import pandas as pd

from adaptation.cache import cached_folder
from adaptation.images.pixels import THUMBNAIL
from adaptation.sources.listing import ID, Listing
from adaptation.tables.headers import column_key
from adaptation.tables.webdataset import MEMBER

# Endings that tell siblings apart: Roboflow's augmented exports, others', and a clip's frames.
_SIBLING = re.compile(
    r"(.+?)(?:\.rf\.[0-9a-f]{32}|[_. -]+(?:aug|augmented|frame)[_ -]?\d+)\.\w+$", re.I
)
_THUMBNAILS_AT_ONCE = 2048
_FEWEST_SHAPES = 5
_TWO_TONES = 0.8  # The fraction of a plain shape's pixels that are its darkest or its lightest.


def grouped(listings: Sequence[Listing], copies: bool) -> list[Listing]:
    """Return fingerprinted listings with one `unit` for each group, across all of them.

    Images are joined by a stated group, an id column or equal content, and if `copies` also by
    their file names and as near copies. `group` gets a name wherever images are joined.
    """
    needed = f"^(image|label|group|unit|digest|format|{MEMBER}|{ID}.*)$"
    table = pd.concat([each.table.filter(regex=needed) for each in listings], ignore_index=True)
    links = [_sharing(tags) for tags in _tags(table, copies)]
    if copies:
        links.append(_near_copies(listings, table))
    components = _components(np.concatenate(links), len(table))

    def first_by(names: pd.Series) -> pd.Series:
        """Return, for each image, the first of its group's names in sorted order."""
        ordered = names[names != ""].sort_values()
        firsts = ordered.groupby(components).first().reindex(components, fill_value="")
        return firsts.reset_index(drop=True)

    units, stated = first_by(table.unit), first_by(table.group)
    found = first_by(table.image).where(components.duplicated(keep=False), "")
    named = pd.DataFrame({"unit": units, "group": stated.where(stated != "", found)})
    ends = np.cumsum(list(map(len, listings)))
    return [
        replace(
            own, table=own.table.assign(**named[end - len(own) : end].set_axis(own.table.index))
        )
        for own, end in zip(listings, ends, strict=True)
    ]


def _components(pairs: np.ndarray, count: int) -> pd.Series:
    """Return a number for each of `count` rows, which is the same for rows that `pairs` connect."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    graph = coo_array((np.ones(len(pairs), bool), tuple(pairs.T)), (count, count))
    return pd.Series(connected_components(graph, directed=False)[1])


def _tags(table: pd.DataFrame, copies: bool) -> Iterator[pd.Series]:
    """Yield series of text, by row, in which equal values join their images."""
    yield table.unit
    yield table.digest[table.format != ""]  # A catalogue's arrays are used as published.
    ids = [name for name in table if name.startswith(ID)]
    for key in set(map(column_key, ids)):  # Two tables may spell one column differently.
        yield pd.concat([table[name] for name in ids if column_key(name) == key]).dropna()
    if copies:
        paths = table[MEMBER].fillna(table.image) if MEMBER in table else table.image
        names = (path.replace("\\", "/").rpartition("/")[2] for path in paths)
        stems = pd.Series([(match := _SIBLING.fullmatch(name)) and match[1] for name in names])
        yield table.label[stems.notna()] + "/" + stems.dropna().astype(str)


def _sharing(tags: pd.Series) -> np.ndarray:
    """Return pairs (n, 2) of rows that join all the rows with one tag. An empty tag is none."""
    rows = (tags := tags[tags != ""]).index.to_series()
    return np.column_stack([rows, rows.groupby(tags.to_numpy()).transform("first")]).astype(int)


def _near_copies(listings: Sequence[Listing], table: pd.DataFrame) -> np.ndarray:
    """Return the pairs of rows that are near copies within a class. The search is cached."""
    from adaptation.images.near_copies import VERSION, near_copies

    source = np.repeat(range(len(listings)), list(map(len, listings)))
    own = np.array([not each.from_catalogue for each in listings])[source]
    # In the order of their hashes, so that neither names nor sets change the result.
    digests = table.digest[own].drop_duplicates().sort_values()
    if digests.empty:
        return np.empty((0, 2), int)

    def search(folder: Path) -> None:
        with TemporaryFile(dir=folder) as file:
            pairs, sure = near_copies(_mapped_thumbnails(listings, pd.Index(digests), file))
        np.savez(folder / "pairs.npz", pairs=pairs, sure=sure)

    name = hashlib.sha256(f"{VERSION} {digests.str.cat()}".encode()).hexdigest()[:32]
    with np.load(cached_folder(f"near-copies/{name}", search) / "pairs.npz") as found:
        rows, sure = digests.index.to_numpy()[found["pairs"]], found["sure"]
    # A match between classes is far more often chance, and cannot raise an accuracy. A wrong link
    # within a source costs little, but one between two takes an image out of training.
    same_class, same_source = (np.equal(*each[rows.T]) for each in (table.label.to_numpy(), source))
    rows = rows[same_class & (same_source | sure)]
    return rows[~_of_one_shape(listings, table.label, _components(rows, len(table)))[rows[:, 0]]]


def _of_one_shape(
    listings: Sequence[Listing], labels: pd.Series, components: pd.Series
) -> np.ndarray:
    """Return a mask of the images that look alike only because their class is a plain shape.

    Any ring on a flat ground is a resized crop of any other. So if most of a class seem to be
    copies, and the first of those has only two tones, their likeness is that of the class.
    """
    sizes, class_sizes = (each.groupby(each).transform("size") for each in (components, labels))
    most = components[(2 * sizes > class_sizes) & (sizes >= _FEWEST_SHAPES)].drop_duplicates()
    ends, plain = np.cumsum(list(map(len, listings))), []
    for row, component in most.items():
        own = listings[source := int(np.searchsorted(ends, row, side="right"))]
        pixels = own[row - ends[source] + len(own) :][:1].thumbnails().astype(int)
        nearest_tone = np.minimum(pixels - pixels.min(), pixels.max() - pixels)
        plain += [component] if (nearest_tone <= np.ptp(pixels) / 16).mean() > _TWO_TONES else []
    return components.isin(plain).to_numpy()


def _mapped_thumbnails(
    listings: Sequence[Listing], digests: pd.Index, file: IO[bytes]
) -> np.ndarray:
    """Return a thumbnail for each of the `digests`, in an array that is kept in `file`."""
    thumbnails = np.memmap(file, np.uint8, shape=(len(digests), THUMBNAIL, THUMBNAIL))
    for listing in (each for each in listings if not each.from_catalogue):
        for start in range(0, len(listing), _THUMBNAILS_AT_ONCE):
            part = listing[start : start + _THUMBNAILS_AT_ONCE]
            thumbnails[digests.get_indexer(part.table.digest)] = part.thumbnails()
    return thumbnails
