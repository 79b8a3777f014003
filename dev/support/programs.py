"""Check that a program on the PATH is the one that a test needs, and not another of the same name."""

import functools
import re
import shutil
import subprocess
from pathlib import Path

# For each program: harmless arguments, and the patterns that its output must match.
PROBES = {
    "exiftool": ("-ver -v", ["ExifTool version"]),
    "exiv2": ("--version", [r"exiv2 \d"]),
    # Some builds of ffmpeg lack the encoders that media.py's recipes use.
    "ffmpeg": ("-encoders", ["ffmpeg version", "libx264", "libvpx", "libtheora", "libvorbis", "libopus", "libmp3lame"]),
    "ffprobe": ("-version", ["ffprobe version"]),
    "git-lfs": ("version", [r"git-lfs/\d"]),
    "hugo": ("version", [r"(?i)hugo .*v\d"]),
    "jekyll": ("--version", [r"jekyll \d"]),
    "ps": ("-o pid= -p 1", [r"^\s*1\s*$"]),  # BusyBox's has no -p
    "ssh": ("-V", ["OpenSSH"]),
    "ssh-keygen": ("-?", ["-Y sign"]),  # it has no option for its version, so this asks for its usage
    "sshd": ("-V", ["OpenSSH"]),
    "systemd-analyze": ("--version", [r"systemd \d"]),
}


def problem_with(program: str) -> str | None:
    """Return why the tests cannot use a program, given by name or path, or None if they can."""
    path = shutil.which(program)
    if path is None:
        return f"{program} is not installed"
    return probe(path)


@functools.cache
def probe(path: str) -> str | None:
    """Run the program's entry in PROBES, and return what is wrong with its answer, or None."""
    arguments, patterns = PROBES[Path(path).name]
    try:
        done = subprocess.run([path, *arguments.split()], stdin=subprocess.DEVNULL, capture_output=True, timeout=60)
    except (OSError, subprocess.TimeoutExpired) as error:
        return f"{path} does not run: {error}"
    output = (done.stdout + done.stderr).decode(errors="replace")
    for pattern in patterns:
        if not re.search(pattern, output):
            return f"{path} is not the program that the tests need: its answer to `{arguments}` lacks `{pattern}`"
    return None
