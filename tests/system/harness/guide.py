"""The commands of docs/migration.md, run as a reader would paste them."""

import re
import shlex

from . import BINARY, ROOT


class Guide:
    def __init__(self, product, names):
        text = "\n".join(re.findall(r"```sh\n(.*?)```", (ROOT / "docs/migration.md").read_text(), re.S))
        for old, new in (names | {"60s": "2s"}).items():
            text = text.replace(old, new)
        self.commands = [line for line in text.replace("\\\n", "").splitlines() if line]
        self.unused, self.product, self.count = set(self.commands), product, 0

    def script(self, words):
        """The first command that has all these words."""
        command = next(line for line in self.commands if set(words.split()) <= set(line.split()))
        self.unused.discard(command)
        self.count += 1
        command = re.sub("^metamirror", shlex.quote(str(BINARY)), command)
        listen = " --listen 127.0.0.1:0" if words.startswith("run") else ""
        return f"set -o pipefail; cd {self.product.folder} && exec {command}{listen}"

    def call(self, words, status=0):
        return self.product.call("-c", self.script(words), binary="bash", status=status).stdout

    def start(self, words):
        return self.product.start("-c", self.script(words), binary="bash")
