"""Run a Makefile target's command. Its variables are read from the environment, so no shell expands them."""

import glob
import os
import re
import shlex
import sys
import tomllib
from collections.abc import Iterator, Mapping

from corpus.errors import CrawlmillError

# The option of `crawlmill run` for each Makefile variable.
SCALAR_OPTIONS = {
    "OUT": "--out",
    "CRAWL_ROOT": "--crawl-root",
    "LIMIT": "--limit",
    "MAX_PAGES": "--max-pages",
    "RECIPE": "--recipe",
}
LIST_OPTIONS = {"INPUT": "--input", "CRAWL": "--crawl", "SOURCES": "--source", "BENCHMARKS": "--benchmark"}
INPUT_OPTIONS = {"--input", "--crawl", "--source", "--sample"}

# A nested make, such as one that a test starts, must not inherit these.
MAKE_VARIABLES = {
    *SCALAR_OPTIONS,
    *LIST_OPTIONS,
    *("SET", "ARGS", "PAGES", "EXTRAS", "MAKEFLAGS", "MAKELEVEL", "MAKEOVERRIDES"),
}

SHELL_WORD_PATTERN = re.compile(r"""(?:"[^"]*"|'[^']*'|\\.|\S)+""")
WORD_END_PATTERN = re.compile(r"(?<=\S)(?:\s|$)")
SETTING_START_PATTERN = re.compile(r"(?<=\s)(?=[\w.-]+=)")
NAME_PREFIX_PATTERN = re.compile(r"^[\w.+-]+=")
CLOSING_DELIMITERS = {"[": "]", "{": "}", '"': '"', "'": "'"}


def build_command(target: str, arguments: list[str], variables: Mapping[str, str]) -> list[str]:
    """Return `crawlmill run` for the target "run", and otherwise `python -m TARGET`.

    An argument `@NAME` expands to the items of the variable NAME.
    """
    if target == "run":
        executable = os.path.join(os.path.dirname(sys.executable), "crawlmill")
        return [executable, "run", *build_run_options(variables)]
    command = [sys.executable, "-m", target]
    for argument in arguments:
        if argument.startswith("@"):
            command += split_list(variables.get(argument.removeprefix("@"), ""))
        else:
            command.append(argument)
    return command + _split_shell_words(variables.get("ARGS", ""))


def build_run_options(variables: Mapping[str, str]) -> list[str]:
    """Return the options of `crawlmill run`, as `--option=value` so that a value can start with a dash."""
    values = {"OUT": "out"} | {name: value for name, value in variables.items() if value.strip()}
    options = []
    for name, option in LIST_OPTIONS.items():
        options += [f"{option}={item}" for item in split_list(values.get(name, ""))]
    options += [f"{option}={values[name]}" for name, option in SCALAR_OPTIONS.items() if name in values]
    options += [f"--set={setting}" for setting in split_settings(values.get("SET", ""))]
    options += _split_shell_words(values.get("ARGS", ""))
    has_input = any(option.partition("=")[0] in INPUT_OPTIONS for option in options)
    return options if has_input else ["--sample", *options]


def split_list(text: str) -> Iterator[str]:
    """Split at spaces, except inside quotes or inside an existing path, which may follow `NAME=`."""
    while text := text.strip():
        prefixes = [text[: word_end.start()] for word_end in WORD_END_PATTERN.finditer(text)]
        if item := next(filter(_is_existing_path, reversed(prefixes)), None):
            yield item
        else:
            item = SHELL_WORD_PATTERN.findall(text)[0]
            yield from _split_shell_words(item)
        text = text[len(item) :]


def split_settings(text: str) -> list[str]:
    """Split before each `KEY=`, except inside a TOML value. Quotes are TOML syntax, so they are kept."""
    settings: list[str] = []
    for chunk in SETTING_START_PATTERN.split(text.strip()):
        if settings and _has_unterminated_value(settings[-1]):
            settings[-1] += chunk
        elif chunk:
            settings.append(chunk)
    return [setting.strip() for setting in settings]


def _has_unterminated_value(setting: str) -> bool:
    """Return whether the value opens a TOML array, table or string and does not close it."""
    value = setting.partition("=")[2]
    try:
        tomllib.loads(f"value = {value}")
    except tomllib.TOMLDecodeError:
        closing_delimiter = CLOSING_DELIMITERS.get(value[:1])
        return closing_delimiter is not None and not value.rstrip().endswith(closing_delimiter)
    return False


def _is_existing_path(item: str) -> bool:
    """Return whether `item`, with or without its `NAME=`, is an existing path or a glob with a match."""
    paths = map(os.path.expanduser, {item, NAME_PREFIX_PATTERN.sub("", item)})
    return any(os.path.exists(path) or any(glob.iglob(path, recursive=True)) for path in paths)


def _split_shell_words(text: str) -> list[str]:
    try:
        return shlex.split(text)
    except ValueError as error:
        raise CrawlmillError(f"Cannot split {text}: {error}.\nCheck the path, or close the quote.") from error


def main() -> None:
    target, *arguments = sys.argv[1:]
    try:
        command = build_command(target, arguments, os.environ)
    except CrawlmillError as error:
        sys.exit(str(error))
    print(shlex.join([os.path.relpath(command[0]), *command[1:]]), file=sys.stderr, flush=True)
    environment = {name: value for name, value in os.environ.items() if name not in MAKE_VARIABLES}
    os.execve(command[0], command, environment)


if __name__ == "__main__":
    main()
