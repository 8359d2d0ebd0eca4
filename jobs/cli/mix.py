"""The `mix` command."""

import re
from collections.abc import Sequence
from decimal import Decimal
from typing import TYPE_CHECKING, Annotated

import typer

from corpus.errors import CrawlmillError
from corpus.terminal import escape_control_characters
from jobs.formatting import format_count, format_table
from jobs.mixing.job import DEFAULT_SEQUENCE_LENGTH, write_mix

if TYPE_CHECKING:
    from corpus.manifest import MixManifest

_SUFFIX_EXPONENTS = {"k": 3, "m": 6, "b": 9, "t": 12}
_TOKEN_COUNT_PATTERN = re.compile(
    r"(?P<number>\d+|\d{1,3}(?:[,_]\d{3})+|\d+\.\d+)(?:e(?P<exponent>\d\d?)|\s?(?P<suffix>[kmbt]))?"
)


def mix_command(
    context: typer.Context,
    runs: Annotated[
        list[str], typer.Argument(metavar="RUN...", help="Output directories of run or tokenize.")
    ],
    out: Annotated[
        str, typer.Option(metavar="DIR", help="The output directory, local or in an object store.")
    ],
    weight: Annotated[
        list[str] | None,
        typer.Option(
            metavar="SOURCE=W",
            help="The weight of a source or group; pass one for each. Default: their token counts.",
        ),
    ] = None,
    group_by: Annotated[
        str | None,
        typer.Option(
            metavar="EXPRESSION",
            help="A SQL expression, such as language, whose values are weighted instead of the sources.",
        ),
    ] = None,
    repeat: Annotated[
        str | None,
        typer.Option(
            metavar="EXPRESSION", help="A SQL expression for a document's copies per epoch. Default: 1."
        ),
    ] = None,
    tokens: Annotated[
        str | None,
        typer.Option(
            metavar="N",
            help="The number of training tokens, such as 300B. Required with --weight. Default: one epoch.",
        ),
    ] = None,
    sequence_length: Annotated[
        int, typer.Option(metavar="N", help="Tokens per row.")
    ] = DEFAULT_SEQUENCE_LENGTH,
    seed: Annotated[
        int | None, typer.Option(metavar="N", help="The random seed of the order. Default: 0.")
    ] = None,
    overrides: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="KEY=VALUE", help="A Spark setting, such as spark.master=local[4]."),
    ] = None,
) -> None:
    """Sample sources by weight, and pack them into training sequences."""
    from jobs.spark.session import prelaunch_jvm

    context.with_resource(prelaunch_jvm())
    from jobs.mixing.plan import create_mix_plan
    from jobs.planning.recipe import parse_overrides

    settings = parse_overrides(overrides or ())
    if seed is not None:
        settings["seed"] = seed
    plan = create_mix_plan(
        runs,
        out,
        weights=parse_weights(weight or ()),
        token_budget=None if tokens is None else parse_token_count(tokens),
        sequence_length=sequence_length,
        settings=settings,
        group_by=group_by,
        repeat=repeat,
    )
    typer.echo("\n" + format_mix_summary(write_mix(plan), out))


def parse_weights(assignments: Sequence[str]) -> dict[str, float]:
    """Return the weight by source, from the values of --weight."""
    weights: dict[str, float] = {}
    for assignment in assignments:
        source, _, number = (field.strip() for field in assignment.rpartition("="))
        if source in weights:
            raise CrawlmillError(f"--weight is given twice for {source}. Pass one for each source.")
        try:
            if not source:
                raise ValueError(assignment)
            weights[source] = float(number)
        except ValueError:
            raise CrawlmillError(
                f"--weight {assignment} is not SOURCE=W. An example: --weight crawl=60"
            ) from None
    return weights


def parse_token_count(text: str) -> int:
    """Return the value of --tokens, which may have digit separators, and an exponent or a suffix."""
    if match := _TOKEN_COUNT_PATTERN.fullmatch(text.strip().lower()):
        exponent = _SUFFIX_EXPONENTS[match["suffix"]] if match["suffix"] else int(match["exponent"] or 0)
        token_count = Decimal(re.sub("[,_]", "", match["number"])).scaleb(exponent)
        if token_count == int(token_count):
            return int(token_count)
    raise CrawlmillError(f"--tokens {text} is not a non-negative integer. Examples: 5000000, 5M, 1.5B, 3e11")


def format_mix_summary(manifest: MixManifest, output_directory: str) -> str:
    """Return the paper's Table 2.2 for this mix, the benchmarks' counts, the splits' sizes and the notes."""
    source_rows: list[list[str | int]] = [
        [
            name,
            source.documents,
            source.tokens_held,
            *([source.tokens_per_epoch or 0] if manifest.repeat else []),
            f"{source.weight:.2%}",
            source.tokens,
            f"{source.share:.2%}",
            f"{source.epochs:,.2f}",
        ]
        for name, source in manifest.sources.items()
    ]
    header = ["Group" if manifest.group_by else "Source", "Documents", "Tokens"]
    header += ["Per epoch"] if manifest.repeat else []
    tables = [format_table([*header, "Weight", "Sampled", "Share", "Epochs"], source_rows)]
    if manifest.benchmarks:
        benchmark_rows: list[list[str | int]] = [
            [name, benchmark.total, benchmark.dirty, benchmark.clean]
            for name, benchmark in manifest.benchmarks.items()
        ]
        tables.append(format_table(["Benchmark", "Examples", "Dirty", "Clean"], benchmark_rows))
    lines = [
        f"{split.capitalize()}: {format_count(sequence_count, 'sequence')} "
        f"of {manifest.sequence_length:,} tokens, and {manifest.leftover_tokens[split]:,} tokens left over."
        for split, sequence_count in manifest.sequences.items()
    ]
    lines += [*manifest.notes, f"Wrote {output_directory}."]
    return "\n\n".join([*tables, "\n".join(map(escape_control_characters, lines))])
