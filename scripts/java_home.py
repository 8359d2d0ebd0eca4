"""Print the JAVA_HOME that crawlmill uses."""

import sys

from corpus.errors import CrawlmillError
from jobs.spark.java import find_java_home

if __name__ == "__main__":
    try:
        print(find_java_home())
    except CrawlmillError as error:
        sys.exit(str(error))
