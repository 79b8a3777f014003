"""Check that the terminal sessions in a page of the manual show what DVLAW really prints.

    python dev/guide.py README.md docs/guide.md

Every `console` block of a page is run, in order and in one shell, with the real dvlaw.py and git in a scratch folder.
A line that starts with "$ " is a command, and the lines after it are its stdout and stderr. Among those, a line that
starts with "> " is typed into the command, and `dvlaw chat` echoes it. One comment in the page stops the clock:

    <!-- clock: 2027-06-07 10:00 Europe/London -->
"""

from __future__ import annotations

import difflib
import os
import re
import shlex
import subprocess
import sys
from datetime import UTC, datetime
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple
from zoneinfo import ZoneInfo

from support.harness import CLEAN_ENV, ROOT, write

CLOCK = re.compile(r"<!-- clock: (?P<time>\S+ \S+) (?P<zone>\S+) -->")
CONSOLE_BLOCK = re.compile(r"^```console\n(.*?)^```$", re.MULTILINE | re.DOTALL)
SEPARATOR = "--- the next command ---"

# This stands in for an installed `dvlaw`. The clock is the only thing that it changes.
LAUNCHER = """\
import sys
from datetime import datetime

sys.path[:0] = [{root!r}, {dev!r}]
import dvlaw
from support.harness import use_clock

with use_clock(lambda: datetime.fromisoformat({now!r})):
    sys.exit(dvlaw.main())
"""


class Step(NamedTuple):
    """A command in a page, and the output that the page shows for it."""

    command: str
    shown: str

    @property
    def typed(self) -> str:
        """The command's standard input: the lines that the page marks with "> "."""
        return "".join(re.findall(r"(?m)^> (.*\n)", self.shown))


def read_steps(text: str) -> list[Step]:
    """Return the commands of a page's console blocks, in order."""
    steps = []
    for block in CONSOLE_BLOCK.findall(text):
        before, *parts = re.split(r"(?m)^\$ ", block)
        assert not before, f"A console block must start with a command, not with: {before}"
        for part in parts:
            command, _, shown = part.partition("\n")
            steps.append(Step(command, shown))
    return steps


def prepare(text: str, folder: Path) -> dict[str, str]:
    """Put `dvlaw` and the sample article in a scratch folder, and return the environment for a shell there."""
    clock = CLOCK.search(text)
    assert clock, "The page needs a comment like <!-- clock: 2027-06-07 10:00 Europe/London -->"
    now = datetime.fromisoformat(clock["time"]).replace(tzinfo=ZoneInfo(clock["zone"]))
    launcher = LAUNCHER.format(root=str(ROOT), dev=str(ROOT / "dev"), now=now.astimezone(UTC).isoformat())
    write(folder / "docs/hello.md", (ROOT / "docs/hello.md").read_bytes())

    # The README runs `python3 dvlaw.py`, and the guide runs `dvlaw`. Both reach the launcher.
    programs = folder / "bin"
    python = shlex.quote(sys.executable)
    launch = f"exec {python} -c {shlex.quote(launcher)}"
    write(programs / "dvlaw", f'#!/bin/sh\n{launch} "$@"\n').chmod(0o755)
    write(programs / "python3", '#!/bin/sh\n[ "$1" = dvlaw.py ] || exit 127\nshift\nexec dvlaw "$@"\n').chmod(0o755)

    # Little else is inherited, so that a page cannot reach the DVLAW_HOME of whoever runs the check.
    return CLEAN_ENV | {
        "PATH": f"{programs}{os.pathsep}{os.environ['PATH']}",
        "HOME": str(folder),
        "TMPDIR": str(folder),
        "TZ": clock["zone"],
        "PYTHONUTF8": "1",
        "PYTHONUNBUFFERED": "1",  # keeps stdout and stderr in the order in which a terminal shows them
    }


def run_steps(steps: list[Step], folder: Path, environment: dict[str, str]) -> list[str]:
    """Run the commands in one shell, and return the output of each. Fail if one does not exit with 0."""
    script = []
    for step in steps:
        script.append(f"{{ {step.command}\n}} <<'END_OF_INPUT' || exit\n{step.typed}END_OF_INPUT")
        script.append(f"echo {shlex.quote(SEPARATOR)}")
    shell = subprocess.run(
        ["sh", "-c", "\n".join(script)],
        cwd=folder,
        env=environment,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        encoding="utf-8",
        timeout=180,
    )
    *outputs, rest = shell.stdout.split(f"{SEPARATOR}\n")
    assert shell.returncode == 0, f"`{steps[len(outputs)].command}` exited with {shell.returncode}:\n{rest}"
    return outputs


def check(page: Path, folder: Path) -> None:
    """Run a page's commands in an empty folder, and assert that each prints what the page shows."""
    text = page.read_text("utf-8")
    steps = read_steps(text)
    assert steps, f"{page.name} has no console block"
    outputs = run_steps(steps, folder, prepare(text, folder))
    for step, output in zip(steps, outputs, strict=True):
        shown = step.shown.rstrip().splitlines()
        printed = output.rstrip().splitlines()
        difference = "\n".join(difflib.unified_diff(shown, printed, page.name, "the real output", lineterm=""))
        assert shown == printed, f"`{step.command}` does not print what the page shows:\n{difference}"


def main() -> None:
    """Check each page that is named on the command line."""
    for name in sys.argv[1:]:
        with TemporaryDirectory() as folder:
            check(Path(name), Path(folder))
        print(f"{name} shows the real output.")


if __name__ == "__main__":
    main()
