"""The spark-submit entry point for `crawlmill run`. It takes that command's options."""

import sys

from jobs.cli.main import main

if __name__ == "__main__":
    main(["run", *sys.argv[1:]])
