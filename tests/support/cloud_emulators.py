"""Emulators of Google Cloud Storage and Azure Blob Storage on loopback, each with the bucket `corpus`."""

import base64
import contextlib
import socket
import sys

from azure.storage.blob import BlobServiceClient

from tests.support.processes import BackgroundProcess
from tests.support.standalone_cluster import find_free_ports

AZURE_ACCOUNT = "madeup"
AZURE_KEY = base64.b64encode(b"made-up").decode()


def is_listening(port):
    with socket.socket() as client:
        return client.connect_ex(("127.0.0.1", port)) == 0


@contextlib.contextmanager
def start_gcs_emulator(directory):
    """Yield the environment variables for gcsfs."""
    (port,) = find_free_ports(1)
    command = [sys.executable, "-m", "gcp_storage_emulator", "start", "--host=127.0.0.1", f"--port={port}"]
    command += ["--in-memory", "--default-bucket=corpus"]
    with BackgroundProcess(command, directory / "log", cwd=directory) as server:
        server.wait_for(lambda: is_listening(port))
        yield {"STORAGE_EMULATOR_HOST": f"http://127.0.0.1:{port}"}


@contextlib.contextmanager
def start_azure_emulator(directory):
    """Run Azurite, and yield the environment variables for adlfs."""
    (port,) = find_free_ports(1)
    command = ["env", f"AZURITE_ACCOUNTS={AZURE_ACCOUNT}:{AZURE_KEY}", "azurite-blob"]
    command += ["--blobHost", "127.0.0.1", "--blobPort", port]
    command += ["--inMemoryPersistence", "--disableTelemetry", "--skipApiVersionCheck", "--silent"]
    endpoint = f"http://127.0.0.1:{port}/{AZURE_ACCOUNT}"
    connection_string = f"AccountName={AZURE_ACCOUNT};AccountKey={AZURE_KEY};BlobEndpoint={endpoint}"
    with BackgroundProcess(command, directory / "log", cwd=directory) as server:
        server.wait_for(lambda: is_listening(port))
        BlobServiceClient.from_connection_string(connection_string).create_container("corpus")
        yield {"AZURE_STORAGE_CONNECTION_STRING": connection_string}
