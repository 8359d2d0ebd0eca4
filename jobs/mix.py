"""The spark-submit script for `crawlmill mix`. It takes that command's arguments."""

import sys

from jobs.cli.main import main

if __name__ == "__main__":
    main(["mix", *sys.argv[1:]])
