"""The peers' programs, fetched into a cache on first use."""

import io
import os
import shutil
import subprocess
import sys
import tarfile
import tempfile
from collections.abc import Callable
from pathlib import Path

from tests.broker import CACHE, KAFKA_VERSION
from tests.support import ROOT

PEERS = Path(__file__).parent
POLARS_ONLINE = "1.3.0"
LAST_RELEASE = "d817339"
_JARS = (f"org.apache.kafka:kafka-streams:{KAFKA_VERSION}", "com.fasterxml.jackson.core:jackson-core:2.19.0")


def streams_command(*arguments: object) -> list[str]:
    """Runs Calibrate.java."""
    jars = _cached(f"kafka-streams-{KAFKA_VERSION}", _fetch_jars)
    java = ["java", "-Xmx4g", "-XX:+UseParallelGC", "-cp", f"{jars}/*"]
    return [*java, str(PEERS / "Calibrate.java"), *map(str, arguments)]


def polars_online_python() -> Path:
    """polars-online needs Python 3.12. PEER_PYTHON names one, if it is not `python3.12` or this one."""

    def install(folder: Path) -> None:
        default = sys.executable if sys.version_info >= (3, 12) else "python3.12"
        subprocess.run([os.environ.get("PEER_PYTHON", default), "-m", "venv", folder], check=True)
        pip = [folder / "bin/python", "-m", "pip", "install", "--quiet"]
        subprocess.run([*pip, f"polars-online=={POLARS_ONLINE}"], check=True)

    return _cached(f"polars-online-{POLARS_ONLINE}", install) / "bin/python"


def last_release() -> Path:
    """A folder in which `python -m streamer` is the last release."""

    def unpack(folder: Path) -> None:
        archive = subprocess.check_output(["git", "archive", LAST_RELEASE, "streamer"], cwd=ROOT)
        with tarfile.open(fileobj=io.BytesIO(archive)) as files:
            files.extractall(folder, filter="data")

    return _cached(f"streamer-{LAST_RELEASE}", unpack)


def _fetch_jars(folder: Path) -> None:
    dependencies = "".join(
        "<dependency><groupId>{}</groupId><artifactId>{}</artifactId><version>{}</version></dependency>".format(
            *jar.split(":")
        )
        for jar in _JARS
    )
    with tempfile.TemporaryDirectory() as project:
        Path(project, "pom.xml").write_text(
            "<project><modelVersion>4.0.0</modelVersion><groupId>streamer</groupId><artifactId>peer</artifactId>"
            f"<version>1</version><dependencies>{dependencies}</dependencies></project>"
        )
        fetch = ["mvn", "--quiet", "--batch-mode", "dependency:copy-dependencies"]
        subprocess.run([*fetch, f"-DoutputDirectory={folder}"], cwd=project, check=True)


def _cached(name: str, fill: Callable[[Path], None]) -> Path:
    folder = CACHE / name
    if not (complete := folder / "complete").exists():
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        fill(folder)
        complete.touch()
    return folder
