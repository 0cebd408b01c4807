import io
import json
import tarfile
from contextlib import suppress

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from adaptation import InputError
from adaptation.images.pixels import read_image
from adaptation.sources.files import list_path
from adaptation.sources.groups import grouped
from adaptation.tables.reader import read_table
from tests.orchestrator.init.label_formats import coco_document, write_shard
from tests.support import picture

ROWS = [["a.png", "oak"], ["b.png", "pine"], ["c.png", "oak"]]
COCO = coco_document(["a.png", "b.png"], [["oak"], ["pine"]])


def table_of(path, text):
    path.write_text(text if isinstance(text, str) else json.dumps(text))
    return read_table(path, ["path", "label"])


@pytest.mark.parametrize(
    "document",
    [
        [{"path": path, "label": label} for path, label in ROWS],
        {"data": [{"path": path, "label": label} for path, label in ROWS]},
        {"labels": ROWS},
        dict(ROWS),
        {path: [label] for path, label in ROWS},
        {path: {"label": label} for path, label in ROWS},
        {"oak": ["a.png", "c.png"], "pine": ["b.png"]},
        {"classes": ["pine", "oak"], "labels": {p: {"label": int(x == "oak")} for p, x in ROWS}},
    ],
)
def test_json_of_any_usual_shape_gives_the_same_rows(document, tmp_path):
    assert (
        sorted(table_of(tmp_path / "t.json", document)[["path", "label"]].values.tolist()) == ROWS
    )


@pytest.mark.parametrize(
    ("document", "cause"),
    [
        (COCO | {"images": COCO["images"][:1]}, 'image "5", which is not listed'),
        (COCO | {"categories": COCO["categories"][:1]}, 'category "10", which is not listed'),
        (COCO | {"images": [*COCO["images"], {"id": 0, "file_name": "z"}]}, "two images have"),
        (COCO | {"images": [{"id": 0}, {"id": 5}]}, 'lacks the key "file_name"'),
        (COCO | {"annotations": [3]}, "not the JSON of COCO"),
        ({"classes": ["oak"], "labels": {"a": 1}}, "not among its 1 classes"),
        ('{"a.png": "oak", "a.png": "pine"}', '"a.png" two different values'),
        pytest.param("[" * 100_000, "limit of 100 levels", id="deep"),
    ],
)
def test_faulty_json_is_refused_with_its_cause(document, cause, tmp_path):
    with pytest.raises(InputError, match=cause):
        table_of(tmp_path / "t.json", document)


WORDS = st.sampled_from(
    [
        "images",
        "annotations",
        "categories",
        "labels",
        "classes",
        "label",
        "data",
        "id",
        "name",
        "file_name",
        "image_id",
        "category_id",
        "result",
        "value",
        "choices",
        "a.png",
    ]
)


@given(
    st.recursive(
        st.none() | st.integers(-2, 2) | WORDS,
        lambda inner: st.lists(inner, max_size=3) | st.dictionaries(WORDS, inner, max_size=4),
    )
)
def test_any_json_gives_a_table_of_text_or_a_clear_error(tmp_path_factory, document):
    with suppress(InputError):
        table = table_of(tmp_path_factory.getbasetemp() / "any.json", json.dumps(document))
        assert all(isinstance(cell, str) for cell in table.to_numpy().ravel())


def test_cocos_own_fields_of_an_image_are_columns(tmp_path):
    document = COCO | {"images": [image | {"seq_id": "s"} for image in COCO["images"]]}
    assert list(table_of(tmp_path / "t.json", document).seq_id) == ["s", "s"]


def test_cvats_shapes_label_the_images_of_a_file_without_tags(tmp_path):
    text = '<annotations><image name="a" subset="Test"><box label="oak"/></image></annotations>'
    assert table_of(tmp_path / "t.xml", text).values.tolist() == [["a", "Test", "oak"]]


def test_xml_does_not_read_other_files(tmp_path):
    (tmp_path / "other.xml").write_text('<image name="a"><tag label="oak"/></image>')
    entity = f'<!DOCTYPE a [<!ENTITY e SYSTEM "{(tmp_path / "other.xml").as_uri()}">]>'
    with pytest.raises(InputError, match="undefined entity"):
        table_of(tmp_path / "t.xml", f"{entity}<annotations>&e;</annotations>")


def test_xml_whose_entities_expand_without_end_is_refused(tmp_path):
    entities = "".join(f'<!ENTITY e{n + 1} "{f"&e{n};" * 10}">' for n in range(9))
    with pytest.raises(InputError, match="amplification"):
        table_of(tmp_path / "t.xml", f'<!DOCTYPE a [<!ENTITY e0 "x">{entities}]><a>&e9;</a>')


def samples(*keys):
    for seed, key in enumerate(keys):
        image = Image.fromarray(picture(np.random.default_rng(seed)))
        image.save(content := io.BytesIO(), "PNG")
        yield from ((f"{key}.png", content.getvalue()), (f"{key}.cls", b"7\n"))


def test_a_shard_is_read_in_place_whatever_its_members_are_called(tmp_path):
    (folder := tmp_path / "a/b").mkdir(parents=True)
    write_shard(folder / "s.tar", samples("../outside", f"{tmp_path}/absolute", "é" * 200))
    table = list_path(folder / "s.tar").fingerprinted().table.sort_index()
    for seed, path in enumerate(table.image):
        assert path.removeprefix(f"{folder}/s.tar#").isdigit()
        assert np.array_equal(read_image(path), picture(np.random.default_rng(seed)))
    assert list(table.label) == ["7"] * 3
    assert [file.name for file in tmp_path.rglob("*.*")] == ["s.tar"]


def test_frames_in_a_shard_are_grouped_by_their_names(tmp_path):
    write_shard(tmp_path / "s.tar", samples("a_frame1", "a_frame2", "b_frame1"))
    (listing,) = grouped([list_path(tmp_path / "s.tar").fingerprinted()], copies=True)
    assert list(listing.table.sort_index().unit.duplicated()) == [False, True, False]


@pytest.mark.parametrize("within", ["header", "content"])
def test_a_shard_that_is_cut_short_is_refused(within, tmp_path):
    write_shard(path := tmp_path / "s.tar", samples("a", "b"))
    with tarfile.open(path) as archive:
        member = archive.getmember("b.png")
    end = member.offset if within == "header" else member.offset_data + 9
    path.write_bytes(path.read_bytes()[:end])
    with pytest.raises(InputError, match=r"cut short|unexpected end"):
        list_path(path)


def test_a_link_in_a_shard_is_not_followed(tmp_path):
    write_shard(path := tmp_path / "s.tar", samples("a"))
    with tarfile.open(path, "a") as archive:
        link = tarfile.TarInfo("b.png")
        link.type, link.linkname = tarfile.SYMTYPE, "a.png"
        archive.addfile(link)
    with pytest.raises(InputError, match=r"b\.png is no regular file"):
        list_path(path)


def test_an_archive_of_images_alone_is_to_be_unpacked(tmp_path):
    write_shard(tmp_path / "s.tar", [("oak/1.png", b""), ("pine/2.png", b"")])
    with pytest.raises(InputError, match="Unpack it"):
        list_path(tmp_path / "s.tar")
