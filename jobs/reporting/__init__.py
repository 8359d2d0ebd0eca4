"""The HTML report, the data set cards and `crawlmill explain`."""
