"""Two network namespaces that play two machines. They need root and iproute2."""

import fcntl
import multiprocessing
import os
import select
import struct
import tempfile
import time
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from programs import run

MPIRUN = ("mpirun", "--allow-run-as-root", "--oversubscribe", "--bind-to", "none")
ADDRESSES = ("10.78.0.1", "10.78.0.2")
MTU = 9000
TUNSETIFF = 0x400454CA
TAP_WITHOUT_HEADER = 0x1002


@dataclass(frozen=True)
class TwoNodes:
    namespaces: dict[str, str]  # by address
    remote_shell: Path

    def launcher(self, ranks_per_node: int) -> list[str]:
        hosts = ",".join(f"{address}:{ranks_per_node}" for address in ADDRESSES)
        settings = {"plm_rsh_agent": str(self.remote_shell), "btl": "self,vader,tcp", "rtc": "^hwloc"}
        flags = [word for pair in settings.items() for word in ("--mca", *pair)]
        return ["ip", "netns", "exec", self.namespaces[ADDRESSES[0]], *MPIRUN, "--host", hosts, *flags]

    def bytes_sent(self) -> int:
        counter = "/sys/class/net/wire/statistics/tx_bytes"
        return sum(int(run("ip", "netns", "exec", name, "cat", counter)) for name in self.namespaces.values())


def relay(ends: list[int], delay_seconds: float) -> None:
    """A cable with a delay, for kernels without netem."""
    os.sched_setscheduler(0, os.SCHED_FIFO, os.sched_param(1))
    packets: deque[tuple[float, int, bytes]] = deque()
    while True:
        wait = max(packets[0][0] - time.monotonic(), 0) if packets else None
        for end in select.select(ends, [], [], wait)[0]:
            packets.append(
                (time.monotonic() + delay_seconds, ends[1 - ends.index(end)], os.read(end, 2 * MTU))
            )
        while packets and packets[0][0] <= time.monotonic():
            os.write(*packets.popleft()[1:])


def lay_slow_cable(namespaces: Iterable[str], delay_seconds: float, cleanup: ExitStack) -> None:
    ends = [os.open("/dev/net/tun", os.O_RDWR) for _ in range(2)]
    for end, name in zip(ends, namespaces, strict=True):
        cleanup.callback(os.close, end)
        tap = f"moraine{os.getpid()}"
        fcntl.ioctl(end, TUNSETIFF, struct.pack("16sH", tap.encode(), TAP_WITHOUT_HEADER))
        run("ip", "link", "set", tap, "netns", name, "name", "wire", "mtu", MTU)
    process = multiprocessing.get_context("fork").Process(target=relay, args=(ends, delay_seconds))
    process.start()
    cleanup.callback(process.join)
    cleanup.callback(process.kill)


@contextmanager
def two_nodes(delay_seconds: float = 0) -> Iterator[TwoNodes]:
    """Two namespaces with a cable between them. mpirun runs in the first."""
    namespaces = {address: f"moraine-{os.getpid()}-{index}" for index, address in enumerate(ADDRESSES)}
    first, second = namespaces.values()
    with ExitStack() as cleanup:
        for name in namespaces.values():
            run("ip", "netns", "add", name)
            cleanup.callback(run, "ip", "netns", "delete", name)
        if delay_seconds > 0:
            lay_slow_cable(namespaces.values(), delay_seconds, cleanup)
        else:
            run("ip", "-n", first, "link", "add", "wire", "type", "veth", "peer", "wire", "netns", second)
        for address, name in namespaces.items():
            run("ip", "-n", name, "address", "add", f"{address}/24", "dev", "wire")
            run("ip", "-n", name, "link", "set", "wire", "up")
            run("ip", "-n", name, "link", "set", "lo", "up")

        # In place of ssh. Ranks tell machines apart by their names.
        shell = Path(cleanup.enter_context(tempfile.TemporaryDirectory())) / "enter"
        shell.write_text(
            f'#!/bin/sh\nshift\nexec ip netns exec {second} unshare -u sh -c "hostname far; $*"\n'
        )
        shell.chmod(0o755)
        yield TwoNodes(namespaces, shell)
