# SPDX-License-Identifier: MIT OR GPL-2.0-only
"""Two rails of limited speed beside one, between network namespaces that reach only each other."""

import json
import os
import subprocess
import sys
from statistics import median

from compare import LINE, print_columns, verdict
from contenders import MIB, RUN_LIMIT_S, BenchError, environment_with, run

NAMESPACE = ["unshare", "--user", "--map-root-user", "--net"]
SUBNETS = {"rail0": "192.0.2.", "rail1": "198.51.100."}
PORT = "7000"
SECONDS = 0.8
# By label: the test, each rail's Mbit/s, and the least ratio. Equal rails are compared with one of
# them, and others with the sum of their limits.
ROWS = {
    "1 MiB tagged, 200 + 200 Mbit/s": ("tag_bw", (200, 200), 1.8),
    "1 MiB tagged, 200 + 600 Mbit/s": ("tag_bw", (200, 600), 0.85),
    "1 MiB put, 200 + 600 Mbit/s": ("put_bw", (200, 600), 0.85),
}


def search_path():
    return {"PATH": os.environ.get("PATH", "") + ":/usr/sbin:/sbin"}


def why_not():
    probe = "ip link add near0 type veth peer name far0 && " \
            "tc qdisc add dev near0 root tbf rate 1mbit burst 9k latency 9ms && nsenter --version"
    try:
        run([*NAMESPACE, "sh", "-c", probe], env=environment_with(search_path()))
    except BenchError as error:
        return str(error).strip().splitlines()[-1]
    return None


def compare_with_one(tools, labels, repeats):
    reason = why_not()
    if reason:
        print(f"\nLeft out: rails; they take user and network namespaces, ip and tc: {reason}")
        return
    print_columns("rails (tcp on veth, limited by tbf)", "two")
    for label in labels:
        _, rates, least = ROWS[label]
        pairs = json.loads(run([*NAMESPACE, sys.executable, "-B", __file__, tools, label, repeats],
                               env=environment_with(search_path())))
        ratios = [two / peer for two, peer in pairs]
        print(LINE.format(label, *(f"{median(side):.0f} Mbit/s" for side in zip(*pairs)),
                          f"{median(ratios):.2f}", f"{min(ratios):.2f}-{max(ratios):.2f}",
                          verdict(median(ratios), least, False, f"{least:.2f}"),
                          "one rail" if rates[0] == rates[1] else "the limits' sum"))


def lay_cables(far_pid, rates):
    """Returns what makes a command run at the far end."""
    far = ["nsenter", "--net", "--target", str(far_pid)]
    for (name, subnet), rate in zip(SUBNETS.items(), rates):
        run(f"ip link add {name} type veth peer name {name} netns {far_pid}".split())
        for host, end in enumerate(([], far), 1):
            for command in (f"ip address add {subnet}{host}/24 dev {name}",
                            f"ip link set {name} up",
                            f"tc qdisc add dev {name} root tbf rate {rate}mbit burst 128k latency 50ms"):
                run([*end, *command.split()])
    for name in SUBNETS:
        for end in ([], far):
            run([*end, "sh", "-c", f"until ip link show {name} | grep -q 'state UP'; do sleep 0.05; done"])
    return far


def measure(program, far, test, rates):
    """Mbit/s over as many rails as there are rates."""
    environment = environment_with(dict(SHUNT_PLUGINS="tcp",
                                        SHUNT_NICS=",".join(list(SUBNETS)[:len(rates)])))
    count = int(SECONDS * sum(rates) * 1e6 / 8 / MIB)
    address = SUBNETS["rail0"] + "2"
    with subprocess.Popen([*far, program, "-p", PORT, "-b", address], env=environment,
                          stdout=subprocess.DEVNULL) as server:
        try:
            line = run([program, "--json", "-t", test, "-s", MIB, "-n", count, "-w", 4,
                        "-p", PORT, address], env=environment)
            server.wait(RUN_LIMIT_S)
        finally:
            server.kill()
    return json.loads(line)["bytes_per_s"] * 8 / 1e6


def measure_row(tools, label, repeats):
    """Runs in a namespace of its own, which is the near end."""
    test, rates, _ = ROWS[label]
    program = os.path.join(tools, "shunt_perftest")
    with subprocess.Popen(["unshare", "--net", "sh", "-c", "echo; read -r _"],
                          stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        holder.stdout.readline()
        far = lay_cables(holder.pid, rates)
        return [(measure(program, far, test, rates),
                 measure(program, far, test, rates[:1]) if rates[0] == rates[1] else sum(rates))
                for _ in range(int(repeats))]


if __name__ == "__main__":
    try:
        print(json.dumps(measure_row(*sys.argv[1:])))
    except BenchError as failure:
        sys.exit(str(failure))
