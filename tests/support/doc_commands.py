"""Runs the shell commands of a section of the docs."""

import contextlib
import io
import re
import shlex
import subprocess

from jobs.cli.main import app


def read_section(page, heading):
    """Return the text below `heading`, up to the next heading of the same level or a higher one."""
    text = page.read_text()
    match = re.search(rf"^(#+) {re.escape(heading)}\n", text, re.MULTILINE)
    return re.split(rf"^#{{2,{max(len(match[1]), 2)}}} ", text[match.end() :], flags=re.MULTILINE)[0]


def run_section(page, heading, directory):
    """Run each line of the section's `sh` blocks in `directory`, and return each standard output.

    `crawlmill` runs in this process, so it uses the session of the `spark` fixture.
    """
    blocks = re.findall(r"^```sh\n(.*?)^```", read_section(page, heading), re.MULTILINE | re.DOTALL)
    commands = "".join(blocks).replace("\\\n", " ").splitlines()
    assert commands, f"{page.name} has no commands under {heading}"
    with contextlib.chdir(directory):
        return [_run_command(command) for command in commands if command.strip()]


def _run_command(command):
    if not command.startswith("crawlmill "):
        return subprocess.run(command, shell=True, check=True, stdout=subprocess.PIPE, text=True).stdout
    with contextlib.redirect_stdout(io.StringIO()) as output:
        exit_status = app(shlex.split(command, comments=True)[1:], standalone_mode=False)
    assert not exit_status, command
    return output.getvalue()
