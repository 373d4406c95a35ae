"""A throwaway authority with a client certificate, and a server's from an issuing authority below it."""

import ssl
import subprocess


class Certificates:
    def __init__(self, folder):
        self.folder = folder
        self.issue("ca")
        by_root, leaf = ("-CA", "ca.pem", "-CAkey", "ca.key"), ("-addext", "basicConstraints=CA:FALSE")
        self.issue("client", *by_root, *leaf)
        self.issue("issuing", *by_root)
        by_issuing = ("-CA", "issuing.pem", "-CAkey", "issuing.key")
        self.issue("server", *by_issuing, *leaf, "-addext", "subjectAltName=IP:127.0.0.1")
        with (folder / "server.pem").open("a") as chain:
            chain.write((folder / "issuing.pem").read_text())

    def issue(self, name, *options):
        key = (
            "-newkey",
            "ec",
            "-pkeyopt",
            "ec_paramgen_curve:prime256v1",
            "-nodes",
            "-keyout",
            f"{name}.key",
        )
        command = ["openssl", "req", "-x509", *key, "-subj", f"/CN={name}", "-out", f"{name}.pem", *options]
        subprocess.run(command, cwd=self.folder, check=True, capture_output=True)

    def server_context(self):
        """It asks for a client certificate."""
        context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=self.folder / "ca.pem")
        context.load_cert_chain(self.folder / "server.pem", self.folder / "server.key")
        context.verify_mode = ssl.CERT_REQUIRED
        return context
