"""A table from the XML that CVAT exports for images."""

from collections.abc import Iterator
from pathlib import Path
from xml.etree import ElementTree

import pandas as pd

from adaptation.errors import InputError
from adaptation.tables.rows import Fields, distinct_labels, table_of_rows


def read_cvat(path: Path) -> pd.DataFrame:
    """Return a row for each image, labelled by its tags, or by its shapes if no image has tags."""
    try:
        table = table_of_rows(_images(path))
    except (ElementTree.ParseError, ValueError, LookupError) as error:
        raise InputError(f"it is not XML ({error}).") from None
    if table.empty:
        raise InputError(
            'it is not in the format "CVAT for images". If it has the labels, save them as CSV.'
        )
    labels = table.tags if table.tags.map(bool).any() else table.shapes
    return table.drop(columns=["tags", "shapes"]).assign(label=labels)


def _images(path: Path) -> Iterator[Fields]:
    # The parser fetches no external entity, and limits how far internal ones expand.
    with path.open("rb") as stream:
        for _, element in ElementTree.iterparse(stream):
            if element.tag == "image" and "name" in element.attrib:
                yield {
                    "path": element.get("name"),
                    **({"split": element.get("subset")} if "subset" in element.attrib else {}),
                    "tags": distinct_labels(
                        each.get("label") for each in element if each.tag == "tag"
                    ),
                    "shapes": distinct_labels(
                        each.get("label") for each in element if each.tag != "tag"
                    ),
                }
                element.clear()
