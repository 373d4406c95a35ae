//! The real executable and the public API, where no broker is needed. `tests/system` has the rest.

mod inputs;
mod layers;
mod library;
mod preview;
mod topology_files;

use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

struct Finished {
    status: i32,
    stdout: String,
    stderr: String,
}

fn metamirror(arguments: &[&str], folder: &Path, input: &[u8]) -> Finished {
    let mut child = Command::new(env!("CARGO_BIN_EXE_metamirror"))
        .args(arguments)
        .current_dir(folder)
        .env_clear()
        .envs([("SET", "from-the-environment"), ("EMPTY", ""), ("THREADS", "2")])
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    let (mut stdin, input) = (child.stdin.take().unwrap(), input.to_vec());
    std::thread::spawn(move || stdin.write_all(&input));
    let output = child.wait_with_output().unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    Finished {
        status: output.status.code().unwrap(),
        stdout: text(output.stdout),
        stderr: text(output.stderr),
    }
}

fn in_repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}
