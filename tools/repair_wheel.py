"""Has auditwheel tag a wheel and put the libraries it needs into outpace/lib, then adds their licences."""

import json
import os
import re
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path

from auditwheel.wheeltools import InWheel

OPENMP = "libgomp.so.1"
COMPILED_IN = {"libcli11-dev", "libkissfft-dev", "libprotozero-dev", "nlohmann-json3-dev"}


def run(*command: str | Path) -> None:
    # pip installs patchelf beside Python, which is not on the path unless the environment is active.
    path = os.pathsep.join([os.environ.get("PATH", os.defpath), sysconfig.get_path("scripts")])
    subprocess.run(command, check=True, env=os.environ | {"PATH": path})


def repair(wheel: Path, folder: Path) -> Path:
    """Returns the new wheel in `folder`."""
    with tempfile.TemporaryDirectory() as scratch:
        options = ["--lib-sdir=/lib", "--zip-compression-level=0", f"--wheel-dir={scratch}"]
        run(sys.executable, "-m", "auditwheel", "repair", *options, wheel)
        (tagged,) = Path(scratch).iterdir()
        result = folder.absolute() / tagged.name
        result.parent.mkdir(parents=True, exist_ok=True)
        with InWheel(tagged, result) as root:
            share_openmp(root / "outpace/lib")
            add_licences(next(root.glob("*.dist-info")), root / "outpace/lib")
    return result


def share_openmp(libraries: Path) -> None:
    """Gives libgomp its name back. A second copy beside PyTorch's would have threads of its own."""
    for openmp in list(libraries.glob("libgomp-*")):
        for library in libraries.iterdir():
            run("patchelf", "--replace-needed", openmp.name, OPENMP, library)
        run("patchelf", "--set-soname", OPENMP, openmp)
        openmp.rename(libraries / OPENMP)


def add_licences(metadata: Path, libraries: Path) -> None:
    """auditwheel lists the system's packages that it took libraries from, if the system can tell."""
    for inventory in metadata.glob("sboms/auditwheel.*"):
        copied = {one["name"] for one in json.loads(inventory.read_text())["components"]} - {"outpace"}
        for package in copied | debian_packages_of(libraries) | COMPILED_IN:
            folder = metadata / "licenses" / package
            folder.mkdir(parents=True)
            for licence in licences_of(package):
                shutil.copyfile(licence, folder / licence.name)


def debian_packages_of(libraries: Path) -> set[str]:
    """auditwheel asks by a library's real path, and so misses those that dpkg lists under /lib."""
    if not shutil.which("dpkg-query"):
        return set()
    patterns = [
        "*/" + re.sub(r"-[0-9a-f]{8}(?=\.so)", "", library.name) for library in libraries.glob("*-*.so*")
    ]
    owners = subprocess.run(
        ["dpkg-query", "--search", *patterns], capture_output=True, text=True, check=False
    )
    return set(re.findall(r"^([\w.+-]+):", owners.stdout, re.MULTILINE))


def licences_of(package: str) -> list[Path]:
    """Where Debian or Fedora keeps them. Debian's notices only refer to the common ones."""
    notice = Path("/usr/share/doc", package, "copyright")
    text = notice.read_text(errors="replace") if notice.exists() else ""
    common = map(Path, re.findall(r"/usr/share/common-licenses/[\w.-]*\w", text))
    found = [
        path for path in (notice, *common, *Path("/usr/share/licenses", package).glob("*")) if path.is_file()
    ]
    if not found:
        print(
            f"warning: the wheel has a library of {package}, but no licence was found for it", file=sys.stderr
        )
    return found
