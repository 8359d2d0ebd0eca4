"""The tools that bench.peers times, and the crawlmill command that each is compared with."""

import dataclasses
import math

from bench.measure import TOP_THIRD


@dataclasses.dataclass(frozen=True)
class Peer:
    """A script in peer_scripts/. It reads the crawl if `max_pages` is set, and otherwise the JSONL text."""

    title: str
    environment: str
    script: str
    mode: str = ""
    max_pages: float = math.inf
    max_megabytes: float = math.inf

    @property
    def reads_crawl(self) -> bool:
        return self.max_pages < math.inf


@dataclasses.dataclass(frozen=True)
class Comparison:
    title: str
    arguments: tuple[str, ...]  # of crawlmill, starting with the command
    peer: Peer
    excludes_spark_startup: bool = False


# With these limits, the peers take about ten minutes a round on two cores.
TRAFILATURA = Peer("datatrove with trafilatura", "datatrove", "with_datatrove", "trafilatura", max_pages=4000)
RESILIPARSE = Peer(
    "datatrove with resiliparse", "datatrove", "with_datatrove", "resiliparse", max_pages=12_000
)
FASTTEXT = Peer("fastText", "datatrove", "with_fasttext", max_megabytes=600)
DATATROVE_RULES = Peer("datatrove's four filters", "datatrove", "with_datatrove", "rules", max_megabytes=12)
DOLMA = Peer("dolma", "dolma", "with_dolma", max_megabytes=300)
RENSA = Peer("a bare rensa loop", "rensa", "with_rensa")
DECON_PURIFY = Peer("decon, writing clean text", "decon", "with_decon", "purify", max_megabytes=300)
DECON = Peer("decon", "decon", "with_decon", max_megabytes=300)
TOKENIZERS = Peer("`tokenizers` 1.0 alone", "tokenizers", "with_tokenizers")

COMPARISONS = {
    "run": Comparison("`run`", ("run", *TOP_THIRD), TRAFILATURA),
    "run-resiliparse": Comparison("`run`", ("run", *TOP_THIRD), RESILIPARSE),
    "classifier": Comparison("`filter`, classifier", ("filter", *TOP_THIRD), FASTTEXT),
    "fineweb": Comparison("`filter`, `fineweb`", ("filter", "--recipe", "fineweb"), DATATROVE_RULES),
    "dedup": Comparison("`dedup`", ("dedup",), DOLMA),
    "dedup-rensa": Comparison("`dedup`", ("dedup",), RENSA, excludes_spark_startup=True),
    "decontaminate": Comparison("`decontaminate`", ("decontaminate",), DECON_PURIFY),
    "overlap": Comparison("`overlap`", ("overlap",), DECON),
    "tokenize": Comparison("`tokenize`", ("tokenize",), TOKENIZERS, excludes_spark_startup=True),
}
