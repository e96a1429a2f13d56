"""The real `ray up`, `ray submit` and `ray job submit`, over sshd, with the cluster file that we ship."""

import os
import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import yaml

from tests import assets
from tests.helpers import ROOT, has_namespaces, last_run, needs, rows


def prepare(folder, environment):
    for key in ("host_key", "user_key"):
        subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", folder / key], check=True)
    home = Path(environment["HOME"])
    exports = "".join(f"export {name}={shlex.quote(value)}\n" for name, value in environment.items())
    (home / ".bashrc").write_text(exports)
    (home / ".profile").write_text(exports)
    (folder / "passwd").write_text(f"root::0:0::{home}:/bin/bash\nsshd:x:100:65534::/run/sshd:/bin/false\n")
    (folder / "sshd_config").write_text(
        f"ListenAddress 127.0.0.1\nHostKey {folder}/host_key\nAuthorizedKeysFile {folder}/user_key.pub\n"
        "StrictModes no\nUsePAM no\nPidFile none\n"
    )
    cluster = yaml.safe_load((ROOT / "docker/cluster.yaml").read_text())
    del cluster["docker"], cluster["initialization_commands"]
    cluster["provider"].update(head_ip="127.0.0.1", worker_ips=[])
    cluster["auth"] = {"ssh_user": "root", "ssh_private_key": str(folder / "user_key")}
    (folder / "cluster.yaml").write_text(yaml.safe_dump(cluster))
    (folder / "nightly.yaml").write_text("sources: archive\nout: by-recipe\n")


def test_submit(archive, tmp_path, quiet_ray):
    tools = all(map(shutil.which, ("/usr/sbin/sshd", "ssh-keygen", "rsync", "ip")))
    needs(tools and has_namespaces() and os.geteuid() == 0, "root, sshd, rsync and ip")
    with tempfile.TemporaryDirectory(dir="/tmp") as scratch:
        environment = quiet_ray | {
            "PATH": f"{Path(sys.executable).parent}:/usr/sbin:/usr/bin:/sbin:/bin",
            "TMPDIR": scratch,
            "RAY_TMPDIR": scratch,
            "FACESHARD_MODELS": str(assets.MODELS),
            "FACESHARD_RECIPE": str(tmp_path / "nightly.yaml"),
        }
        prepare(tmp_path, environment)
        private = ["unshare", "--net", "--mount", "--pid", "--fork", "--kill-child", "--mount-proc"]
        words = [*private, "bash", Path(__file__).with_name("submit.sh"), ROOT]
        pipes = {
            "stdin": subprocess.DEVNULL,
            "stdout": subprocess.PIPE,
            "stderr": subprocess.STDOUT,
            "text": True,
        }
        result = subprocess.run(words, cwd=tmp_path, env=environment, timeout=300, check=False, **pipes)
    assert result.returncode == 0, result.stdout
    assert result.stdout.count("Attaching to Ray") == 3
    datasets = [tmp_path / name for name in ("by-arguments", "by-recipe", "by job")]
    assert [last_run(dataset)["faces"] for dataset in datasets] == [18] * 3
    assert rows(datasets[0]) == rows(datasets[1]) == rows(datasets[2])
