"""The `crawlmill` command."""

import gc
import signal
import sys
import threading
from collections.abc import Sequence

import typer

from corpus.errors import CrawlmillError
from jobs.cli import benchmarks, diff, explain, export, sample, train_classifier, webtext
from jobs.cli.mix import mix_command
from jobs.cli.pipeline import create_pipeline_command
from jobs.cli.update import update_command
from jobs.spark import GC_THRESHOLD
from jobs.stages.registry import FULL_RUN_COMMAND, STAGES

_INTERRUPTED_EXIT_STATUS = 128 + signal.SIGINT
_SIGNAL_RETRY_SECONDS = 0.05

app = typer.Typer(
    help="Turn Common Crawl into token shards and clean/dirty benchmark splits, using GPT-3's method.",
    add_completion=False,
    no_args_is_help=True,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)

_full_run_help = f"Run every stage: {', '.join(entry.name for entry in STAGES if entry.in_full_run)}."
app.command(FULL_RUN_COMMAND, help=_full_run_help)(create_pipeline_command(FULL_RUN_COMMAND))
for _entry in STAGES:
    app.command(_entry.name, help=_entry.help_text)(create_pipeline_command(_entry.name))
app.command("train-classifier")(train_classifier.train_classifier)
app.command("benchmarks")(benchmarks.list_benchmarks)
app.command("compare-scores")(benchmarks.compare_scores)
app.command("webtext")(webtext.webtext_command)
app.command("mix")(mix_command)
app.command("export")(export.export_command)
app.command("update")(update_command)
app.command("explain")(explain.explain_command)
app.command("diff")(diff.diff_command)
app.command("sample")(sample.sample_command)


def main(arguments: Sequence[str] | None = None) -> None:
    gc.set_threshold(GC_THRESHOLD)
    is_interrupted = False

    def handle_signal(*_: object) -> None:
        nonlocal is_interrupted
        is_interrupted = True
        raise KeyboardInterrupt

    def handle_unraisable(event: sys.UnraisableHookArgs) -> None:
        """Python discards an exception in a finalizer or a weakref callback, so the signal is resent."""
        if event.exc_type is KeyboardInterrupt:
            arguments = (threading.main_thread().ident, signal.SIGTERM)
            threading.Timer(_SIGNAL_RETRY_SECONDS, signal.pthread_kill, arguments).start()
        else:
            previous_hook(event)

    previous_hook = sys.unraisablehook
    sys.unraisablehook = handle_unraisable
    for signal_number in (signal.SIGINT, signal.SIGTERM):  # a scheduler's stop is handled like Ctrl-C
        signal.signal(signal_number, handle_signal)
    if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # nohup ignores it
        signal.signal(signal.SIGHUP, handle_signal)
    try:
        app(arguments, prog_name="crawlmill")
    except CrawlmillError as error:
        sys.exit(f"Error: {error}")
    finally:
        sys.unraisablehook = previous_hook
        gc.freeze()  # Python collects garbage as it exits, which takes half a second with Numba loaded
        if is_interrupted:  # a library may have turned the interruption into another error
            print("Stopped. Rerun the command to resume.", file=sys.stderr)
            sys.exit(_INTERRUPTED_EXIT_STATUS)
