"""A loopback mock of the Hub's data set API, for the real huggingface_hub client.

    with mock_hub.serve_hub(tmp_path / "hub") as server:
        server.add_file("openai/gsm8k", "main/test-00000-of-00001.parquet", content)

DIRECTORY/OWNER/NAME is served as the main branch, and DIRECTORY/OWNER/NAME@BRANCH (URL-quoted) as another.
Inside the block, this process and its children use the mock and a temporary cache.
"""

import contextlib
import hashlib
import json
import re
import tempfile
import threading
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qs, quote, unquote, urlsplit

import pytest
from huggingface_hub import HfFileSystem, constants

# The groups are the repository, the action, the revision and the path.
API_ROUTE = re.compile(r"/api/datasets/([^/]+/[^/]+)(?:/(revision|tree|paths-info)/([^/]+)(?:/(.*))?)?")
DOWNLOAD_ROUTE = re.compile(r"/datasets/([^/]+/[^/]+)/(resolve)/([^/]+)/(.+)")


class MockHub(ThreadingHTTPServer):
    def __init__(self, directory):
        super().__init__(("127.0.0.1", 0), MockHubHandler)
        self.directory = Path(directory)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.requests = []  # (method, path)
        self.body_sizes = []  # of each response, in bytes
        self.errors_by_repo = {}  # (HTTP status, X-Error-Code)

    @property
    def sent_bytes(self):
        return sum(self.body_sizes)

    def get_branch_directory(self, repo, branch="main"):
        return self.directory / (repo if branch == "main" else f"{repo}@{quote(branch, safe='')}")

    def list_branch_directories(self, repo):
        main_directory = self.get_branch_directory(repo)
        candidates = [main_directory, *main_directory.parent.glob(f"{main_directory.name}@*")]
        return [directory for directory in candidates if directory.is_dir()]

    def find_revision_directory(self, repo, revision):
        """Return the directory of a branch name or a commit, or None."""
        for directory in self.list_branch_directories(repo):
            if (
                directory == self.get_branch_directory(repo, revision)
                or compute_commit(directory) == revision
            ):
                return directory
        return None

    def add_file(self, repo, name, content, branch="main"):
        path = self.get_branch_directory(repo, branch) / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)

    def get_commit(self, repo, branch="main"):
        return compute_commit(self.get_branch_directory(repo, branch))


def list_files(root):
    return sorted(path for path in root.rglob("*") if path.is_file())


def compute_commit(root):
    """Return a hash that changes whenever a file under `root` does."""
    state = [(str(path), path.stat().st_size, path.stat().st_mtime_ns) for path in list_files(root)]
    return hashlib.sha1(repr(state).encode()).hexdigest()


def build_tree_entry(root, path):
    content = path.read_bytes() if path.is_file() else b""
    return {
        "type": "file" if path.is_file() else "directory",
        "path": path.relative_to(root).as_posix(),
        "size": len(content),
        "oid": hashlib.sha1(content).hexdigest(),
    }


class MockHubHandler(BaseHTTPRequestHandler):
    def handle_api_request(self):
        url = urlsplit(self.path)
        self.server.requests.append((self.command, url.path))
        body = self.rfile.read(int(self.headers.get("Content-Length", 0))).decode()
        route = API_ROUTE.fullmatch(url.path) or DOWNLOAD_ROUTE.fullmatch(url.path)
        if not route:
            return self.send_error_code(HTTPStatus.NOT_FOUND, "")
        repo, action, revision, name = (unquote(group or "") for group in route.groups())
        if repo in self.server.errors_by_repo:
            return self.send_error_code(*self.server.errors_by_repo[repo])
        if not self.server.list_branch_directories(repo):
            # The Hub gives an anonymous client the same response for missing and private repositories.
            return self.send_error_code(HTTPStatus.UNAUTHORIZED, "RepoNotFound")
        root = self.server.find_revision_directory(repo, revision or "main")
        if root is None:
            return self.send_error_code(HTTPStatus.NOT_FOUND, "RevisionNotFound")
        path = root / name
        path_exists = path.is_file() if action == "resolve" else path.is_dir()
        if ".." in name.split("/") or not path_exists:
            return self.send_error_code(HTTPStatus.NOT_FOUND, "EntryNotFound")
        if action == "resolve":
            return self.send_file(root, path)
        if action == "tree":
            children = path.rglob("*") if "recursive=true" in url.query.lower() else path.iterdir()
            return self.send_json([build_tree_entry(root, child) for child in sorted(children)])
        if action == "paths-info":
            parameters = json.loads(body) if body.startswith("{") else parse_qs(body)
            paths = [root / name for name in parameters["paths"]]
            return self.send_json([build_tree_entry(root, path) for path in paths if path.exists()])
        siblings = [{"rfilename": path.relative_to(root).as_posix()} for path in list_files(root)]
        return self.send_json({"id": repo, "sha": compute_commit(root), "siblings": siblings})

    do_GET = do_HEAD = do_POST = handle_api_request

    def send_file(self, root, path):
        content = path.read_bytes()
        headers = {"X-Repo-Commit": compute_commit(root), "ETag": f'"{hashlib.sha1(content).hexdigest()}"'}
        byte_range = re.fullmatch(r"bytes=(\d+)-(\d*)", self.headers.get("Range", ""))
        if not byte_range:
            return self.send_body(HTTPStatus.OK, content, headers)
        first_byte = int(byte_range[1])
        last_byte = min(int(byte_range[2] or len(content)), len(content) - 1)
        headers["Content-Range"] = f"bytes {first_byte}-{last_byte}/{len(content)}"
        return self.send_body(HTTPStatus.PARTIAL_CONTENT, content[first_byte : last_byte + 1], headers)

    def send_json(self, value):
        self.send_body(HTTPStatus.OK, json.dumps(value).encode(), {"Content-Type": "application/json"})

    def send_error_code(self, status, error_code):
        self.send_body(status, b"{}", {"X-Error-Code": error_code})

    def send_body(self, status, body, headers):
        self.send_response(status)
        for name, value in (headers | {"Content-Length": len(body)}).items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command != "HEAD":
            self.server.body_sizes.append(len(body))
            self.wfile.write(body)

    def log_message(self, *_):
        pass


@contextlib.contextmanager
def serve_hub(directory):
    with (
        MockHub(directory) as server,
        tempfile.TemporaryDirectory() as cache_directory,
        pytest.MonkeyPatch.context() as patch,
    ):
        patch.setenv("HF_ENDPOINT", server.url)
        patch.setenv("HF_HUB_CACHE", cache_directory)
        patch.setenv("HF_HUB_DISABLE_IMPLICIT_TOKEN", "1")
        patch.delenv("HF_HUB_OFFLINE", raising=False)
        # huggingface_hub reads the environment at import time.
        url_template = constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(constants.ENDPOINT, server.url)
        patch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", url_template)
        patch.setattr(constants, "ENDPOINT", server.url)
        patch.setattr(constants, "HF_HUB_CACHE", cache_directory)
        patch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
        patch.setattr(constants, "HF_HUB_OFFLINE", False)
        HfFileSystem.clear_instance_cache()
        threading.Thread(target=server.serve_forever, kwargs={"poll_interval": 0.01}, daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
            HfFileSystem.clear_instance_cache()
