"""Writers for the places where people keep labels. Each takes rows of `label` and `content`.

Where a format allows it, the images are in folders for cameras, which are no classes.
"""

import io
import json
import tarfile
from urllib.parse import quote
from xml.etree import ElementTree

import pandas as pd


def save(folder, rows, pattern):
    """Write each image where `pattern` says, and return the paths."""
    paths = [
        pattern.format(n=n, label=label, camera=["north", "south"][n % 2], initial=label[0])
        for n, label in enumerate(rows.label)
    ]
    for path, content in zip(paths, rows.content, strict=True):
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_bytes(content)
    return paths


def write_lines(path, lines):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(f"{line}\n" for line in lines), "utf-8")


def write_shard(path, members):
    with tarfile.open(path, "w") as archive:
        for name, content in members:
            (member := tarfile.TarInfo(name)).size = len(content)
            archive.addfile(member, io.BytesIO(content))


def coco_document(paths, labels):
    """`labels` has a list for each image."""
    ids = {name: 3 * n + 7 for n, name in enumerate(sorted({x for own in labels for x in own}))}
    annotations = [
        {"image_id": 5 * n, "category_id": ids[name], "bbox": [0, 0, 1, 1]}
        for n, own in enumerate(labels)
        for name in own
    ]
    return {
        "images": [{"id": 5 * n, "file_name": path} for n, path in enumerate(paths)],
        "annotations": annotations[::-1],
        "categories": [{"id": number, "name": name} for name, number in ids.items()],
    }


def coco(folder, rows):
    paths = save(folder / "images", rows, "{camera}/{n}.png")
    two_boxes = [[label, label] for label in rows.label]
    (folder / "annotations.json").write_text(json.dumps(coco_document(paths, two_boxes)))


def cvat(folder, rows):
    root = ElementTree.Element("annotations")
    for path, label in zip(
        save(folder / "images", rows, "{camera}/{n}.png"), rows.label, strict=True
    ):
        image = ElementTree.SubElement(root, "image", name=path, subset="default")
        ElementTree.SubElement(image, "box", label="leaf")
        ElementTree.SubElement(image, "tag", label=label)
    ElementTree.ElementTree(root).write(folder / "annotations.xml", "utf-8")


def fiftyone(folder, rows):
    save(folder, rows, "data/{n:06}.png")
    numbers, classes = pd.factorize(rows.label)
    labels = {f"{n:06}": int(number) for n, number in enumerate(numbers)}
    (folder / "labels.json").write_text(json.dumps({"classes": list(classes), "labels": labels}))


def label_studio(folder, rows):
    save(folder, rows, "{camera}/leaf é {n}.png")
    tasks = [
        {
            "data": {"image": quote(f"/data/upload/3/{7919 * n:08x}-leaf é {n}.png")},
            "annotations": [{"result": [{"value": {"choices": [label]}}]}],
        }
        for n, label in enumerate(rows.label)
    ]
    (folder / "export.json").write_text(json.dumps(tasks))


def pascal_voc(folder, rows):
    save(folder, rows, "JPEGImages/{n:06}.png")
    write_lines(folder / "ImageSets/Main/train.txt", (f"{n:06}" for n in range(len(rows))))
    for name in rows.label.unique():
        flags = (f"{n:06} {1 if own == name else -1:2}" for n, own in enumerate(rows.label))
        write_lines(folder / f"ImageSets/Main/{name}_train.txt", flags)


def cub(folder, rows):
    paths = save(folder / "images", rows, "{camera}/{n}.png")
    numbers, classes = pd.factorize(rows.label)
    write_lines(folder / "images.txt", (f"{n} {path}" for n, path in enumerate(paths, 1)))
    write_lines(folder / "classes.txt", (f"{n} {name}" for n, name in enumerate(classes, 1)))
    lines = [f"{n} {number + 1}" for n, number in enumerate(numbers, 1)]
    write_lines(folder / "image_class_labels.txt", lines[::-1])


def list_without_header(folder, rows):
    save(folder, rows, "{camera}/shot_{n}.png")
    write_lines(folder / "list.csv", (f"shot_{n},{label}" for n, label in enumerate(rows.label)))


def lost_zeros(folder, rows):
    save(folder, rows, "{camera}/{n:06}.png")
    table = pd.DataFrame({"Bild": range(len(rows)), "label": rows.label})
    table[::-1].reset_index(drop=True).to_csv(folder / "labels.csv")


def webdataset(folder, rows):
    for shard in range(2):
        members = (
            member
            for n, label, content in rows[shard::2][["label", "content"]].itertuples()
            for member in ((f"./{n}.cls", label.encode()), (f"./{n}.png", content))
        )
        write_shard(folder / f"train-{shard:06}.tar", members)


def class_in_name(folder, rows):
    save(folder, rows, "images/{label}_{n}.png")


def nested_classes(folder, rows):
    save(folder, rows, "all/{initial}/{label}/{n}.png")


FORMATS = [
    *(coco, cvat, fiftyone, label_studio, pascal_voc, cub, list_without_header, lost_zeros),
    *(webdataset, class_in_name, nested_classes),
]
