"""Real photos, films and sounds that say where they were made, and the programs that judge the cleaned ones."""

import json
import re
import shlex
import subprocess
from pathlib import Path

PROGRAMS = ("convert", "exiftool", "exiv2", "ffmpeg", "ffprobe")
PHOTO = "convert -size 48x32 -seed 1 plasma: {file}"
FILM = "ffmpeg -v error -f lavfi -i testsrc=d=0.4:s=64x48:r=10 -f lavfi -i sine=d=0.4"
SOUND = "ffmpeg -v error -f lavfi -i sine=d=0.2"
LOCATION = "-metadata location=+48.8584+002.2945/"
EXIFTOOL = "exiftool -q -overwrite_original"
CAMERA = (
    "-Make=Acme -Model=One -ExposureTime=1/60 -DateTimeOriginal='2026:05:01 10:00:00' -Copyright=Me -Orientation#=6"
)
PRIVATE = "-GPSLatitude=48.8584 -GPSLongitude=2.2945 -SerialNumber=Secret -XMP:City=Secret -UserComment=Secret"
TAGGED = f"{EXIFTOOL} {CAMERA} {PRIVATE} {{file}}"
EXIV2 = "exiv2 -M'set Exif.Image.Orientation 6' -M'set Exif.GPSInfo.GPSLatitude {} 48/1 51/1 30/1' {{file}}"
DRONE = "exiv2 -M'reg drone-dji http://www.dji.com/drone-dji/1.0/' -M'set Xmp.drone-dji.GpsLatitude +48.8584' {file}"
ROUTE = r"printf '1\n00:00:00,000 --> 00:00:00,300\nGPS (2.2945, 48.8584, 19)\n' > route.srt"
RECIPES = {  # a file's name: the commands that make it
    "camera.jpg": [PHOTO, TAGGED, f"{EXIFTOOL} -IPTC:City=Secret -Comment=Secret {{file}}"],
    "signed.jpg": [PHOTO, EXIV2.format("SRational")],
    "drone.jpg": [PHOTO, DRONE],
    "motion.jpg": [PHOTO, "convert {file} -interlace plane {file}", f"{FILM} {LOCATION} m.mp4", "cat m.mp4 >> {file}"],
    "camera.png": [PHOTO, TAGGED],
    "exiv2.png": [PHOTO, EXIV2.format("Rational"), DRONE],
    "magick.png": [PHOTO.format(file="m.jpg"), TAGGED.format(file="m.jpg"), "convert m.jpg {file}"],
    "camera.webp": [PHOTO, TAGGED],
    "camera.avif": [PHOTO, TAGGED],
    "camera.heic": [PHOTO, TAGGED],
    "frames.gif": ["convert -size 9x9 xc:red xc:blue -loop 0 {file}", f"{EXIFTOOL} -XMP:GPSLatitude=48.8584 {{file}}"],
    "ffmpeg.mp4": [f"{FILM} {LOCATION} {{file}}"],
    "fast.mp4": [f"{FILM} {LOCATION} -movflags faststart+use_metadata_tags {{file}}"],
    "pieces.mp4": [f"{FILM} {LOCATION} -movflags frag_keyframe+empty_moov {{file}}"],
    "apple.mov": [f"{FILM} {{file}}", f"{EXIFTOOL} '-Keys:GPSCoordinates=48.8584, 2.2945' -XMP:City=Secret {{file}}"],
}
UNCLEANABLE = {
    "scan.tiff": [PHOTO, TAGGED],
    "memo.ogg": [f"{SOUND} {LOCATION} {{file}}"],
    "drone.webm": [ROUTE, f"{FILM} -i route.srt {{file}}"],
    "drone.mp4": [ROUTE, f"{FILM} -i route.srt -c:s mov_text {{file}}"],
    "ffmpeg.webm": [f"{FILM} {LOCATION} -metadata title=Secret {{file}}"],
    "stream.webm": [f"{FILM} {LOCATION} -f webm - > {{file}}"],
    "memo.m4a": [f"{SOUND} {LOCATION} {{file}}"],
    "memo.mp3": [f"{SOUND} {LOCATION} {{file}}"],
    "memo.wav": [f"{SOUND} -metadata comment=Secret {{file}}"],
    "memo.opus": [f"{FILM} {LOCATION} m.mov", "ffmpeg -v error -i m.mov {file}"],
    "memo.flac": [f"{SOUND} {LOCATION} {{file}}"],
    "film.ogv": [f"{FILM} {LOCATION} {{file}}"],
    "cover.mp4": [PHOTO.format(file="c.jpg"), f"{FILM} {{file}}", f"{EXIFTOOL} '-CoverArt<=c.jpg' {{file}}"],
    "cut.jpg": [PHOTO, TAGGED, "truncate -s -40 {file}"],
    "cut.mp4": [f"{FILM} {LOCATION} -movflags faststart {{file}}", "truncate -s -40 {file}"],
}


def run(command: str, folder: Path) -> bytes:
    done = subprocess.run(command, shell=True, cwd=folder, stdin=subprocess.DEVNULL, capture_output=True)
    assert done.returncode == 0, (command, done.stderr)
    return done.stdout


def make(file: Path) -> Path:
    file.parent.mkdir(parents=True, exist_ok=True)
    for command in (RECIPES | UNCLEANABLE)[file.name]:
        run(command.format(file=file.name), file.parent)
    return file


def is_picture(file: Path) -> bool:
    return file.suffix in (".jpg", ".png", ".webp", ".avif", ".heic", ".gif")


def tags(file: Path) -> dict[str, object]:
    return json.loads(run(f"exiftool -j -n -ee {shlex.quote(file.name)}", file.parent))[0]


def secrets(file: Path) -> list[str]:
    """What exiftool, ffprobe and a look at its bytes find of its position, or of what else is private."""
    said = run(f"exiftool -a -u -ee -s --File:all {file.name}", file.parent)
    said += b"" if is_picture(file) else run(f"ffprobe -v error -show_format -show_streams {file.name}", file.parent)
    lines = [
        line
        for line in said.decode(errors="replace").splitlines()
        if re.search(r"(?i)gps|(?<!chroma_)location|secret", line)
    ]
    return lines + [it.decode() for it in re.findall(rb"48\.858|Secret|loci", file.read_bytes())]


def pixels(file: Path) -> bytes:
    """A digest of each frame and of the sound, as they are decoded."""
    if is_picture(file):
        return run(f"convert {file.name} -format '%#\n' info:", file.parent)
    return run(f"ffmpeg -v error -xerror -i {file.name} -map 0:v? -map 0:a? -f md5 -", file.parent)
