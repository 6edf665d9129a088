"""A reader who follows a page of the manual from top to bottom, in a scratch folder.

Bash runs each `sh` block, and hands every call of `lfr` or Python back to this process. A `python`
block runs here, beside the page's earlier ones. A block after "Save it as `PATH`:" is saved there.
"""

import contextlib
import importlib.util
import io
import os
import re
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from unittest import mock

import yaml

from lfr.cli import main
from tests.helpers import ROOT

BLOCK = re.compile(r"(?:Save it as `(\S+)`:\n\n)?```(\w*)\n(.*?)```", re.S)
SEPARATOR = "\x1f"
#: In place of `python` and `lfr`: print the call on one line, and wait until it has been run.
RELAY = f"""#!/bin/sh
printf '%s{SEPARATOR}' "${{0##*/}}" "$@"
echo
read finished
"""


@dataclass(frozen=True)
class Block:
    saved_as: str
    language: str
    text: str


def blocks(page):
    return [Block(*match) for match in BLOCK.findall((ROOT / page).read_text("utf-8"))]


def _script(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    path.chmod(0o755)


def _lfr(arguments):
    text = io.StringIO()
    with (
        mock.patch.object(sys, "argv", ["lfr", *arguments]),
        contextlib.redirect_stdout(text),
        contextlib.redirect_stderr(text),
    ):
        try:
            main()
        except SystemExit as stop:
            assert not stop.code, f"{arguments}\n{text.getvalue()}"
    return text.getvalue()


class Reader:
    """Works in the current folder, which gets what the manual uses of a clone that is set up."""

    def __init__(self):
        self.names = {}  # of the Python blocks
        self.printed = []  # by each command
        shutil.copytree(ROOT / "docs/examples", "docs/examples")
        shutil.copytree(ROOT / "scripts", "scripts")
        Path("outputs").mkdir()
        Path("outputs/reference").symlink_to(ROOT / "outputs/reference")
        _script(Path("scripts/setup.sh"), "#!/bin/sh\n")
        _script(Path(".venv/bin/activate"), "")
        _script(Path(".venv/bin/python"), RELAY)
        _script(Path(".venv/bin/lfr"), RELAY)

    def follow(self, page):
        for block in blocks(page):
            if block.saved_as:
                Path(block.saved_as).write_text(block.text)
            elif block.language == "sh":
                self._shell(block.text)
            elif block.language == "python":
                exec(compile(block.text, page, "exec"), self.names)
            elif block.language == "yaml":
                assert isinstance(yaml.safe_load(block.text), dict)
            else:
                assert block.language == "text", "Name the block's language. Output is text."

    def _shell(self, script):
        path = f"{Path('.venv/bin').absolute()}{os.pathsep}{os.environ['PATH']}"
        with subprocess.Popen(
            ["bash", "-ec", script],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            env=os.environ | {"PATH": path},
        ) as bash:
            for line in bash.stdout:
                self._call(*line.split(SEPARATOR)[:-1])
                print(file=bash.stdin, flush=True)
        assert bash.returncode == 0, script

    def _call(self, program, *arguments):
        if program == "lfr":
            self._command(arguments)
        elif arguments[0] == "run.py":
            self._command(arguments[1:])
        elif arguments[0] == "-m":  # the tests and the benchmark must exist, and are not run
            assert importlib.util.find_spec(arguments[1])
        else:
            assert Path(arguments[0]).is_file()

    def _command(self, arguments):
        """Hydra checks a launcher's keys. The cells then run here: other tests launch them."""
        of_launcher = [word for word in arguments if re.match(r"\+?hydra[./]launcher", word)]
        if of_launcher:
            _lfr(["--cfg", "hydra", *of_launcher])
        self.printed.append(_lfr([word for word in arguments if word not in of_launcher]))
