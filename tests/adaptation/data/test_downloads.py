import hashlib
import shutil
from http.server import BaseHTTPRequestHandler
from zipfile import ZipFile

import pytest

from adaptation import InputError
from adaptation.data.downloads import Download
from adaptation.models.backbones import BackboneSource
from adaptation.models.pretrained import fetch_backbone

CONTENT = bytes(range(256)) * 400
MD5 = hashlib.md5(CONTENT).hexdigest()
pytestmark = pytest.mark.usefixtures("empty_cache")


def test_an_interrupted_download_resumes_and_is_then_used_offline(serve):
    starts = []

    class Flaky(BaseHTTPRequestHandler):
        def do_GET(self):
            starts.append(start := int(self.headers.get("Range", "bytes=0-")[6:-1]))
            self.send_response(206 if start else 200)
            self.send_header("Content-Length", len(CONTENT) - start)
            self.end_headers()
            self.wfile.write(CONTENT[start:] if start else CONTENT[:5000])

    download = Download(f"{serve(handler=Flaky)}/file.bin", MD5)
    with pytest.raises(InputError, match="Run again to resume"):
        download.fetch()
    assert download.fetch().read_bytes() == download.fetch().read_bytes() == CONTENT
    assert starts == [0, 5000]


def test_a_wrong_checksum_is_refused_and_the_file_not_kept(serve, tmp_path):
    (tmp_path / "file.bin").write_bytes(CONTENT[::-1])
    download = Download(f"{serve(tmp_path)}/file.bin", MD5)
    with pytest.raises(InputError, match="MD5"):
        download.fetch()
    assert not any(download.path.parent.iterdir())


def test_a_failed_download_names_the_address_and_the_place_for_the_file(serve, tmp_path):
    download = Download(f"{serve(tmp_path)}/absent.bin", MD5)
    with pytest.raises(InputError) as error:
        download.fetch()
    assert download.url in str(error.value) and str(download.path) in str(error.value)
    download.path.write_bytes(CONTENT)
    assert download.fetch() == download.path


def test_addresses_that_differ_only_in_their_query_are_two_files(serve):
    class Echo(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.end_headers()
            self.wfile.write(self.path.encode())

    address = serve(handler=Echo)
    for path in ("/weights.pt?key=first", "/weights.pt?key=second"):
        file = Download(address + path, shared_name=False).fetch()
        assert file.read_text() == path and "key" not in file.name


@pytest.mark.parametrize("header", ["ETag", "Last-Modified", "X-Neither"])
@pytest.mark.parametrize(
    "later", [CONTENT, CONTENT[::-1], CONTENT[:99]], ids=["same", "new", "cut"]
)
def test_without_a_checksum_only_a_file_known_to_be_the_same_is_resumed(serve, header, later):
    starts = []

    class Flaky(BaseHTTPRequestHandler):
        def do_GET(self):
            content = later if starts else CONTENT
            starts.append(start := int(self.headers.get("Range", "bytes=0-")[6:-1]))
            self.send_response(416 if start >= len(content) else 206 if start else 200)
            self.send_header("Content-Length", len(content[start:]))
            self.send_header(header, hashlib.md5(content).hexdigest())
            self.end_headers()
            self.wfile.write(content[start:] if len(starts) > 1 else content[:5000])

    download = Download(f"{serve(handler=Flaky)}/file.bin")
    with pytest.raises(InputError, match="Run again to resume"):
        download.fetch()
    assert download.fetch().read_bytes() == later
    assert (starts == [0, 5000]) == (later is CONTENT and header != "X-Neither")
    assert list(download.path.parent.iterdir()) == [download.path]


def test_an_error_page_in_place_of_weights_is_not_kept(serve, data, tmp_path):
    (served := tmp_path / "weights.safetensors").write_text("<html>Please log in</html>")
    source = BackboneSource(name="test_resnet", weights=f"{serve(tmp_path)}/{served.name}")
    with pytest.raises(InputError, match="login or error page"):
        fetch_backbone(source, 32)
    shutil.copy(data / "test_resnet.safetensors", served)
    assert fetch_backbone(source, 32).backbone.architecture == "test_resnet"
    with pytest.raises(InputError):  # Weights of another architecture are worth keeping.
        fetch_backbone(source.model_copy(update={"name": "test_vit"}), 32)
    assert source.download.path.exists()


def test_an_error_page_in_place_of_an_archive_is_not_kept(serve, tmp_path):
    (tmp_path / "images.zip").write_text("<html>Quota exceeded</html>")
    download = Download(f"{serve(tmp_path)}/images.zip")
    with pytest.raises(InputError, match="login or error page"):
        download.unpacked()
    with ZipFile(tmp_path / "images.zip", "w") as archive:
        archive.writestr("a.png", "pixels")
    assert (download.unpacked() / "a.png").read_text() == "pixels"
