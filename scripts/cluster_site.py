"""The packed environment's sitecustomize.py."""

import os
import sys

# OpenSSL looks for CA certificates under its original prefix, so a relocated copy would find none.
os.environ.setdefault("SSL_CERT_FILE", os.path.join(sys.prefix, "ssl", "cacert.pem"))
