"""Make real photos, films and sounds that say where they were taken, and inspect the cleaned copies.

Pillow draws and decodes the pictures, ffmpeg the films and sounds. exiftool and exiv2 write the metadata.
"""

import atexit
import functools
import hashlib
import itertools
import json
import random
import re
import subprocess
from collections.abc import Callable
from pathlib import Path

import pillow_heif
from PIL import ExifTags, Image, ImageSequence, PngImagePlugin

pillow_heif.register_heif_opener()

PROGRAMS = ("exiftool", "exiv2", "ffmpeg", "ffprobe")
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


def noise() -> Image.Image:
    """Return a small picture of random pixels, the same each time."""
    return Image.frombytes("RGB", (48, 32), random.Random(1).randbytes(48 * 32 * 3))


def photo(file: Path) -> None:
    noise().save(file)


def progressive_photo(file: Path) -> None:
    noise().save(file, progressive=True)


def cover_art(file: Path) -> None:
    """Write c.jpg beside the file."""
    photo(file.with_name("c.jpg"))


def tagged_frame(file: Path) -> None:
    """Write camera.jpg, which has a position, beside the file."""
    make(file.with_name("camera.jpg"))


def animation(file: Path) -> None:
    red, blue = (Image.new("RGB", (9, 9), colour) for colour in ("red", "blue"))
    red.save(file, save_all=True, append_images=[blue], loop=0)


def converted_photo(file: Path) -> None:
    """Write a PNG with a tagged JPEG's metadata in text chunks, which is where ImageMagick puts it."""
    source = make(file.with_name("camera.jpg"))
    chunks = PngImagePlugin.PngInfo()
    with Image.open(source) as image:
        for name in ("exif", "xmp"):
            profile = image.info[name]
            lines = profile.hex("\n", -36)
            chunks.add_text(f"Raw profile type {name}", f"\n{name}\n{len(profile):8}\n{lines}\n", zip=True)
        for tag, value in image.getexif().get_ifd(ExifTags.IFD.GPSInfo).items():
            chunks.add_text(f"exif:{ExifTags.GPSTAGS[tag]}", str(value))
    noise().save(file, pnginfo=chunks)


# The steps that make each file. A step is a shell command, or a function that is given the file's path.
Recipes = dict[str, list[str | Callable[[Path], None]]]
RECIPES: Recipes = {
    "camera.jpg": [photo, TAGGED, f"{EXIFTOOL} -IPTC:City=Secret -Comment=Secret {{file}}"],
    "signed.jpg": [photo, EXIV2.format("SRational")],
    "drone.jpg": [photo, DRONE],
    "motion.jpg": [progressive_photo, f"{FILM} {LOCATION} m.mp4", "cat m.mp4 >> {file}"],
    "camera.png": [photo, TAGGED],
    "exiv2.png": [photo, EXIV2.format("Rational"), DRONE],
    "magick.png": [converted_photo],
    "camera.webp": [photo, TAGGED],
    "camera.avif": [photo, TAGGED],
    "camera.heic": [photo, TAGGED],
    "frames.gif": [animation, f"{EXIFTOOL} -XMP:GPSLatitude=48.8584 {{file}}"],
    "ffmpeg.mp4": [f"{FILM} {LOCATION} {{file}}"],
    "fast.mp4": [f"{FILM} {LOCATION} -movflags faststart+use_metadata_tags {{file}}"],
    "pieces.mp4": [f"{FILM} {LOCATION} -movflags frag_keyframe+empty_moov {{file}}"],
    "apple.mov": [f"{FILM} {{file}}", f"{EXIFTOOL} '-Keys:GPSCoordinates=48.8584, 2.2945' -XMP:City=Secret {{file}}"],
}
UNCLEANABLE: Recipes = {
    "scan.tiff": [photo, TAGGED],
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
    "cover.mp4": [cover_art, f"{FILM} {{file}}", f"{EXIFTOOL} '-CoverArt<=c.jpg' {{file}}"],
    "frames.mov": [tagged_frame, "ffmpeg -v error -i camera.jpg -c copy {file}"],
    "frames.mp4": [tagged_frame, "ffmpeg -v error -i camera.jpg -c copy {file}"],
    "cut.jpg": [photo, TAGGED, "truncate -s -40 {file}"],
    "cut.mp4": [f"{FILM} {LOCATION} -movflags faststart {{file}}", "truncate -s -40 {file}"],
}


def run(command: str, folder: Path) -> bytes:
    done = subprocess.run(command, shell=True, cwd=folder, stdin=subprocess.DEVNULL, capture_output=True)
    assert done.returncode == 0, (command, done.stderr)
    return done.stdout


def make(file: Path) -> Path:
    file.parent.mkdir(parents=True, exist_ok=True)
    for step in (RECIPES | UNCLEANABLE)[file.name]:
        if callable(step):
            step(file)
        else:
            run(step.format(file=file.name), file.parent)
    return file


def is_picture(file: Path) -> bool:
    return file.suffix in (".jpg", ".png", ".webp", ".avif", ".heic", ".gif")


@functools.cache
def running_exiftool() -> subprocess.Popen[bytes]:
    """Return one exiftool for all files, since it takes a quarter of a second to start. It ends with this process."""
    command = ["exiftool", "-stay_open", "True", "-@", "-"]
    process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL)
    atexit.register(process.communicate, b"-stay_open\nFalse\n")
    return process


def exiftool(file: Path, *options: str) -> bytes:
    """Return what exiftool says of a file."""
    process = running_exiftool()
    process.stdin.write("\n".join([*options, str(file.resolve()), "-execute\n"]).encode())
    process.stdin.flush()
    said = b"".join(itertools.takewhile(lambda line: line != b"{ready}\n", process.stdout))
    assert said, f"exiftool cannot read {file}"
    return said


def tags(file: Path) -> dict[str, object]:
    return json.loads(exiftool(file, "-j", "-n", "-ee"))[0]


def secrets(file: Path) -> list[str]:
    """Return every trace of a position or other private data that exiftool, ffprobe or a byte search finds."""
    said = exiftool(file, "-a", "-u", "-ee", "-s", "--File:all")
    said += b"" if is_picture(file) else run(f"ffprobe -v error -show_format -show_streams {file.name}", file.parent)
    lines = [
        line
        for line in said.decode(errors="replace").splitlines()
        if re.search(r"(?i)gps|(?<!chroma_)location|secret", line)
    ]
    return lines + [it.decode() for it in re.findall(rb"48\.858|Secret|loci", file.read_bytes())]


def pixels(file: Path) -> bytes:
    """Return a digest of the file's decoded frames and sound."""
    if is_picture(file):
        digest = hashlib.sha256()
        with Image.open(file) as image:
            for frame in ImageSequence.Iterator(image):
                digest.update(repr(frame.size).encode())
                digest.update(frame.convert("RGBA").tobytes())
        return digest.digest()
    return run(f"ffmpeg -v error -xerror -i {file.name} -map 0:v? -map 0:a? -f md5 -", file.parent)
