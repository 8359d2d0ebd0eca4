"""The spark-submit script for `crawlmill update`. It takes that command's arguments."""

import sys

from jobs.cli.main import main

if __name__ == "__main__":
    main(["update", *sys.argv[1:]])
