"""What scripts/release builds, installed and used outside the checkout."""

import re
import subprocess
import tomllib

import pytest

from harness import BINARY, ROOT, eventually
from harness.kubernetes import Client

VERSION = tomllib.loads((ROOT / "Cargo.toml").read_text())["package"]["version"]


@pytest.fixture
def release(product, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    product.call("release 1", binary=ROOT / "scripts/release", env={"METAMIRROR": str(BINARY)})
    return tmp_path / "release 1"


def test_a_release_installs_and_runs_the_demo(release, product, tmp_path):
    checked = subprocess.check_output(["sha256sum", "--check", "SHA256SUMS"], cwd=release, text=True)
    assert checked.count(": OK") == 2
    assert "is not empty" in product.call(release, binary=ROOT / "scripts/release", status=1).stderr

    prefix = tmp_path / "local"
    prefix.mkdir()
    [archive] = release.glob(f"metamirror-{VERSION}-*.tar.gz")
    product.call("-xf", archive, "--strip-components=1", "-C", prefix, binary="tar")
    installed = prefix / "bin/metamirror"
    demo = product.start("demo", "--listen", "127.0.0.1:0", binary=installed).await_ready()
    eventually(lambda: demo.metric("records_total", outcome="mirrored") > 0)
    assert "Throughput" in demo.get("/")[1]
    demo.stop()

    docs = prefix / "share/doc/metamirror"
    product.call("check", "--offline", docs / "topologies/json.yaml", binary=installed)
    for page in [*docs.glob("*.md"), *docs.glob("docs/*.md")]:
        links = re.findall(r"\]\((?!http)([^)#]+)", page.read_text())
        assert [link for link in links if not (page.parent / link).exists()] == [], page.name

    manual = product.call("metamirror-verify", binary="man", env={"MANPATH": str(prefix / "share/man")})
    assert "--complete" in manual.stdout
    completion = prefix / "share/bash-completion/completions/metamirror"
    press_tab = (
        'source "$0"; COMP_WORDS=(metamirror ver) COMP_CWORD=1; _metamirror metamirror ver; echo $COMPREPLY'
    )
    assert product.call("-c", press_tab, completion, binary="bash").stdout == "verify\n"

    notices = (docs / "THIRD-PARTY-NOTICES").read_text()
    for crate in tomllib.loads((ROOT / "Cargo.toml").read_text())["dependencies"]:
        assert re.search(rf"^{crate} \d", notices, re.M), crate
    for bundled in (
        "librdkafka/LICENSE",
        "zstd/LICENSE",
        "lz4/lib/LICENSE",
        "libdeflate/COPYING",
        "zlib/LICENSE",
    ):
        assert bundled in notices
    assert not re.search("^divan ", notices, re.M)

    values = {"prometheusRule": {"enabled": True}, "dashboards": {"enabled": True}}
    packaged = Client(tmp_path).render(values, chart=release / f"metamirror-{VERSION}.tgz")
    assert packaged == Client(tmp_path).render(values)
