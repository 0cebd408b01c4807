import hashlib
from http.server import BaseHTTPRequestHandler

import pytest

from adaptation import InputError
from adaptation.data.downloads import Download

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
