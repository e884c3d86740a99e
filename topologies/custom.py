"""The lab's topologies, which also work in plain Mininet: `mn --custom custom.py --topo apt-sdn,8`.

`mn` runs this file on the system's Python, so it imports only Mininet and must run on Python 3.11.
"""

from mininet.node import Host
from mininet.topo import Topo

GATEWAY_HOST_ID = 254
# In a routed topology the gateway also has this address, so that it owns the range of remote endpoints.
REMOTE_ADDRESS = "10.255.255.254/9"


class ConfiguredHost(Host):
    """A host that runs setup commands when the network starts."""

    def config(self, commands: tuple[str, ...] = (), **parameters: object) -> object:
        """Apply Mininet's `parameters`, then run the shell `commands`."""
        result = super().config(**parameters)
        for command in commands:
            self.cmd(command)
        return result


def attach_host(topo: Topo, host_id: int, switch: str) -> None:
    """Add a host to `topo` and link it to `switch`. Its name, IP address and MAC derive from `host_id`."""
    name = "gw" if host_id == GATEWAY_HOST_ID else f"h{host_id}"
    topo.addLink(topo.addHost(name, ip=f"10.0.0.{host_id}/8", mac=f"00:00:00:00:00:{host_id:02x}"), switch)


class AptSdn(Topo):
    """One switch with hosts from 10.0.0.1 up, as in the APT-SDN captures of 4, 8 and 16 hosts."""

    def build(self, hosts: int = 8) -> None:
        """Add the switch and `hosts` hosts."""
        switch = self.addSwitch("s1")
        for host_id in range(1, hosts + 1):
            attach_host(self, host_id, switch)


class Star(AptSdn):
    """One switch with hosts and a gateway."""

    def build(self, hosts: int = 4) -> None:
        """Add the switch, `hosts` hosts and the gateway."""
        super().build(hosts)
        attach_host(self, GATEWAY_HOST_ID, "s1")


class RoutedTopo(Topo):
    """The base of topologies in which the Linux router `r1` joins /24 subnets of one switch each."""

    def add_subnets(self, subnets: dict[str, dict[str, int]]) -> None:
        """Add `subnets`, which maps the router's address in each to the last bytes of its hosts, by name."""
        commands = ["sysctl -qw net.ipv4.ip_forward=1"]
        router_options = {"ip": f"{next(iter(subnets))}/24", "mac": "00:00:00:00:01:01"}
        router = self.addHost("r1", cls=ConfiguredHost, **router_options)
        for switch_id, (router_ip, hosts) in enumerate(subnets.items(), 1):
            switch, prefix = self.addSwitch(f"s{switch_id}"), router_ip.rpartition(".")[0]
            for name, last_byte in hosts.items():
                host_id = GATEWAY_HOST_ID if name == "gw" else int(name[1:])
                options = {"ip": f"{prefix}.{last_byte}/24", "mac": f"00:00:00:00:00:{host_id:02x}"}
                host_commands = [f"ip route add default via {router_ip}"]
                if name == "gw":
                    host_commands.append(f"ip address add {REMOTE_ADDRESS} dev gw-eth0")
                    commands.append(f"ip route add 10.128.0.0/9 via {prefix}.{last_byte}")
                self.addLink(
                    self.addHost(name, cls=ConfiguredHost, commands=host_commands, **options), switch
                )
            self.addLink(
                router, switch, addr1=f"00:00:00:00:01:{switch_id:02x}", params1={"ip": f"{router_ip}/24"}
            )
        self.nodeInfo(router)["commands"] = commands


class Routed(RoutedTopo):
    """Two subnets and a router. The gateway is in the first subnet."""

    def build(self, hosts: int = 2) -> None:
        """Add 10.0.1.0/24 and 10.0.2.0/24, with `hosts` hosts each."""
        first, second = (
            {f"h{host_id}": host_id for host_id in range(start, start + hosts)} for start in (1, hosts + 1)
        )
        self.add_subnets({"10.0.1.253": first | {"gw": GATEWAY_HOST_ID}, "10.0.2.253": second})


class InSdn(RoutedTopo):
    """The testbed of the InSDN data set, whose Open vSwitch machine routes between four subnets."""

    def build(self) -> None:
        """Add the subnets of the Mininet hosts, Metasploitable (h5), Kali (h6) and the DVWA server (h7)."""
        self.add_subnets(
            {
                "192.168.20.129": {"h1": 131, "h2": 132, "h3": 133, "h4": 134},
                "192.168.3.129": {"h5": 130},
                "200.175.2.129": {"h6": 130, "gw": GATEWAY_HOST_ID},
                "172.17.0.1": {"h7": 2},
            }
        )


class Campus(Topo):
    """A core switch with the gateway, and one access switch per building."""

    def build(self, buildings: int = 2, hosts: int = 3) -> None:
        """Add the core switch and `buildings` access switches with `hosts` hosts each."""
        core = self.addSwitch("s1")
        attach_host(self, GATEWAY_HOST_ID, core)
        for building in range(buildings):
            switch = self.addSwitch(f"s{building + 2}")
            for host_id in range(building * hosts + 1, (building + 1) * hosts + 1):
                attach_host(self, host_id, switch)
            self.addLink(core, switch)


class Ring(Topo):
    """Switches in a loop, which causes a broadcast storm under a plain learning switch."""

    def build(self, switches: int = 4, hosts: int = 1) -> None:
        """Add `switches` switches with `hosts` hosts each."""
        ring = [self.addSwitch(f"s{index + 1}") for index in range(switches)]
        for index in range(switches * hosts):
            attach_host(self, index + 1, ring[index // hosts])
        for index, switch in enumerate(ring):
            self.addLink(ring[index - 1], switch)


topos = {"apt-sdn": AptSdn, "insdn": InSdn, "campus": Campus, "ring": Ring, "routed": Routed, "star": Star}
