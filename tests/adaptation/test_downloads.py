import hashlib
import shutil
from http.server import BaseHTTPRequestHandler
from zipfile import ZipFile

import pytest

from adaptation import InputError
from adaptation.downloads import Download
from adaptation.models.backbones import BackboneSource
from adaptation.models.pretrained import fetch_backbone

CONTENT = bytes(range(256)) * 400
MD5 = hashlib.md5(CONTENT).hexdigest()
pytestmark = pytest.mark.usefixtures("empty_cache")


def test_an_interrupted_download_is_not_kept_and_a_whole_one_is_used_offline(serve):
    answers = [CONTENT[:5000], CONTENT]

    class Flaky(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.send_header("Content-Length", len(CONTENT))
            self.end_headers()
            self.wfile.write(answers.pop(0))

    download = Download(f"{serve(handler=Flaky)}/file.bin")
    with pytest.raises(InputError, match="could not download"):
        download.fetch()
    assert not any(download.path.parent.iterdir())
    assert download.fetch().read_bytes() == download.fetch().read_bytes() == CONTENT


def test_the_first_digits_of_a_checksum_are_enough(serve, tmp_path):
    (tmp_path / "file.bin").write_bytes(CONTENT)
    assert Download(f"{serve(tmp_path)}/file.bin", MD5[:8]).fetch().read_bytes() == CONTENT


def test_a_wrong_checksum_is_refused_and_the_file_moved_aside(serve, tmp_path):
    (tmp_path / "file.bin").write_bytes(CONTENT[::-1])
    download = Download(f"{serve(tmp_path)}/file.bin", MD5)
    with pytest.raises(InputError, match="MD5"):
        download.fetch()
    assert [file.name for file in download.path.parent.iterdir()] == ["file.bin.rejected"]


def test_a_failed_download_names_the_address_and_the_place_for_the_file(serve, tmp_path):
    download = Download(f"{serve(tmp_path)}/absent.bin", MD5)
    with pytest.raises(InputError) as error:
        download.fetch()
    assert download.url in str(error.value)
    assert str(download.path) in str(error.value)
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
        file = Download(address + path, unique_name=False).fetch()
        assert file.read_text() == path
        assert "key" not in file.name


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
