"""`run` and the single-stage commands, which share their options."""

from collections.abc import Callable
from typing import Annotated, Any

import typer

from corpus.errors import CrawlmillError
from corpus.io.scratch import create_scratch_directory
from jobs.planning.options import RunOptions
from jobs.stages.registry import list_commands_with_option

Repeatable = list[str] | None


def _create_option(name: str, metavar: str, help_text: str, hidden: bool = False) -> Any:
    return typer.Option(name, metavar=metavar, help=help_text, show_default=False, hidden=hidden)


def create_pipeline_command(command: str) -> Callable[..., None]:
    hides_benchmark = command not in list_commands_with_option("--benchmark")
    hides_against = command not in list_commands_with_option("--against")

    def run_command(
        context: typer.Context,
        inputs: Annotated[
            Repeatable,
            _create_option("--input", "PATH", "A file, directory, glob, URL or earlier output. Repeatable."),
        ] = None,
        out: Annotated[
            str,
            _create_option(
                "--out", "DIR", "The output directory, local or in an object store. Default: out."
            ),
        ] = "out",
        crawls: Annotated[
            Repeatable, _create_option("--crawl", "ID", "A Common Crawl snapshot id, or latest. Repeatable.")
        ] = None,
        limit: Annotated[
            int | None, _create_option("--limit", "N", "Read a seeded sample of N files from each snapshot.")
        ] = None,
        all_files: Annotated[
            bool, _create_option("--all", "", "Read a whole snapshot, even on one machine.")
        ] = False,
        crawl_root: Annotated[
            str | None,
            _create_option("--crawl-root", "URL", "Read snapshots from s3://commoncrawl or from a mirror."),
        ] = None,
        max_pages: Annotated[
            int | None, _create_option("--max-pages", "N", "Stop reading after about N pages of each source.")
        ] = None,
        sources: Annotated[
            Repeatable,
            _create_option(
                "--source", "NAME=PATH", "A curated corpus: not filtered, and preferred in dedup. Repeatable."
            ),
        ] = None,
        benchmarks: Annotated[
            Repeatable,
            _create_option(
                "--benchmark",
                "NAME[=PATH]",
                "The name of a known benchmark, or a name and your own file or directory. Repeatable.",
                hides_benchmark,
            ),
        ] = None,
        against: Annotated[
            Repeatable,
            _create_option(
                "--against",
                "PATH",
                "Also remove duplicates of this corpus or run. Repeatable.",
                hides_against,
            ),
        ] = None,
        reuse: Annotated[
            Repeatable,
            _create_option("--reuse", "RUN", "Use the checkpoints of another output directory. Repeatable."),
        ] = None,
        recipe: Annotated[
            str | None,
            _create_option(
                "--recipe",
                "NAME_OR_FILE",
                "A bundled recipe such as dclm, a TOML file, or RUN/manifest.json to repeat that run.",
            ),
        ] = None,
        overrides: Annotated[
            Repeatable,
            _create_option(
                "--set", "KEY=VALUE", "Override a setting, as in dedup.threshold=0.9. Repeatable."
            ),
        ] = None,
        sample: Annotated[bool, _create_option("--sample", "", "Read the bundled synthetic sample.")] = False,
        dry_run: Annotated[
            bool,
            _create_option("--dry-run", "", "Validate options, print sizes and the stages to run, and exit."),
        ] = False,
    ) -> None:
        from jobs.spark.session import prelaunch_jvm

        if not dry_run:
            context.with_resource(prelaunch_jvm())  # it starts during these imports and the planning
        from jobs.ablation.forecast import forecast_run
        from jobs.cli.dry_run import format_dry_run
        from jobs.cli.summary import format_run_summary
        from jobs.pipeline import run_pipeline
        from jobs.plan import create_plan
        from jobs.planning.recipe import parse_overrides

        options = RunOptions(
            out=out,
            command=command,
            inputs=inputs or (),
            crawls=crawls or (),
            limit=limit,
            all_files=all_files,
            crawl_root=crawl_root,
            max_pages=max_pages,
            sources=[_parse_source(argument) for argument in sources or ()],
            benchmarks=benchmarks or (),
            against=against or (),
            reuse=reuse or (),
            recipe=recipe,
            settings=parse_overrides(overrides or ()),
            sample=sample,
            dry_run=dry_run,
        )
        if dry_run:
            with create_scratch_directory("dry-run") as (scratch_directory, _):
                plan = create_plan(options, scratch_directory)
                typer.echo(format_dry_run(plan, forecast_run(plan, scratch_directory)))
        else:
            plan = create_plan(options)
            typer.echo("\n" + format_run_summary(run_pipeline(plan), plan.context.output_directory))

    return run_command


def _parse_source(argument: str) -> tuple[str, str]:
    name, separator, path = argument.partition("=")
    if not separator:
        raise CrawlmillError(f"--source {argument} has no name. Pass NAME=PATH, such as books=books/")
    return name, path
