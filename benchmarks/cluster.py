"""A scan on a Dask cluster whose machines are network namespaces: its speed-up and its traffic.

It needs Linux, root and two cores. The scan, the scheduler and one worker share the first core, as on a laptop that
takes part, and a second worker has the other. The namespaces are joined to each other and to nothing else.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

from benchmarks.flights import GARFIELD

HOSTS = {"skysift-laptop": "10.77.0.1", "skysift-helper": "10.77.0.2"}
LAPTOP, HELPER = HOSTS
SCHEDULER = f"tcp://{HOSTS[LAPTOP]}:8786"


def ip(words):
    return subprocess.run(["ip", *words.split()], check=True, capture_output=True).stdout


def on(host, *arguments):
    """Return the command that runs a Python module on a host's core."""
    return [
        "ip",
        "netns",
        "exec",
        host,
        "taskset",
        "-c",
        str(list(HOSTS).index(host)),
        sys.executable,
        "-m",
        *arguments,
    ]


def join_hosts(stack):
    for host in HOSTS:
        ip(f"netns add {host}")
        stack.callback(ip, f"netns delete {host}")
    ip(f"-n {LAPTOP} link add wire type veth peer name wire netns {HELPER}")
    for host, address in HOSTS.items():
        for words in (f"address add {address}/24 dev wire", "link set wire up", "link set lo up"):
            ip(f"-n {host} {words}")


def start(stack, host, *arguments):
    process = stack.enter_context(subprocess.Popen(on(host, *arguments), stderr=subprocess.DEVNULL))
    stack.callback(process.terminate)


def scan_s(photos, search, *options):
    began_s = time.perf_counter()
    subprocess.run(
        on(LAPTOP, "skysift", "scan", photos, "-o", search, *options), check=True, capture_output=True
    )
    return time.perf_counter() - began_s


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", type=Path, nargs="?", default=GARFIELD.folder / "images")
    photos = parser.parse_args().photos
    if os.geteuid():
        return print("Skipped: making network namespaces needs root.")
    with tempfile.TemporaryDirectory() as scratch, ExitStack() as stack:
        alone, shared = Path(scratch, "alone"), Path(scratch, "shared")
        join_hosts(stack)
        alone_s = scan_s(photos, alone)
        start(stack, LAPTOP, "dask", "scheduler", "--host", HOSTS[LAPTOP], "--no-dashboard")
        for host in HOSTS:
            start(stack, host, "dask", "worker", SCHEDULER, "--nthreads", "1", "--no-dashboard")
        time.sleep(15)  # for both workers to join
        shared_s = scan_s(photos, shared, "--scheduler", SCHEDULER)
        [wire] = json.loads(ip(f"-n {HELPER} -j -s link show wire"))
        same = (alone / "candidates.csv").read_bytes() == (shared / "candidates.csv").read_bytes()
    sizes = [photo.stat().st_size for photo in photos.iterdir()]
    print(
        f"{len(sizes)} photos, {sum(sizes) / 1e6:.0f} MB: {alone_s:.1f} s alone, {shared_s:.1f} s with a helper, "
        f"{alone_s / shared_s:.2f}x. The helper received {wire['stats64']['rx']['bytes'] / 1e6:.0f} MB and sent "
        f"{wire['stats64']['tx']['bytes'] / 1e6:.0f} MB. The candidates are {'the same' if same else 'DIFFERENT'}."
    )


if __name__ == "__main__":
    main()
