"""Java programs that stand for real clients. Each has a folder under tests/kafka, with its pom."""

import subprocess

from . import ROOT

COPY = "org.apache.maven.plugins:maven-dependency-plugin:3.6.1:copy-dependencies"


def java_arguments(folder, program):
    """What `java` needs to run the program from its source, once its jars are fetched."""
    sources, jars = ROOT / "tests/kafka" / folder, ROOT / "target/kafka" / folder
    options = ["--quiet", "--batch-mode", "--file", sources / "pom.xml", f"-DoutputDirectory={jars}"]
    subprocess.run(["mvn", *options, COPY], check=True)
    return ["-XX:TieredStopAtLevel=1", "-cp", f"{jars}/*", sources / program]
