# Shell functions for the scripts of programs.toml. Each runs on one lab host, in a directory of its own.

# repeat COUNT MAX_MILLISECONDS COMMAND...: run COMMAND COUNT times, after a random delay each.
repeat() {
    local count=$1 max_delay=$2
    shift 2
    for _ in $(seq "$count"); do
        sleep "$((RANDOM % max_delay))e-3"
        eval "$*"
    done
}

# serve_web [DIRECTIVES]: nginx on port 80, with a page that links to 30 files of up to 30 kB.
serve_web() {
    mkdir -p www
    for number in $(seq 30); do
        head -c $((number * number * 33)) /dev/urandom > "www/f$number"
        echo "<img src=f$number>" >> www/index.html
    done
    echo 'admin:{PLAIN}not-in-the-list' > users
    echo "user root; pid pid; events { worker_connections 1024; } http { access_log off; client_body_temp_path body;
        server { listen 80; root www; ${1-} location /private { auth_basic on; auth_basic_user_file users; } } }" > nginx.conf
    nginx -p "$PWD" -e /dev/null -c nginx.conf -g 'daemon off;'
}

# serve_dns [OPTIONS]: dnsmasq, which resolves every name under .lab.
serve_dns() {
    dnsmasq --keep-in-foreground --conf-file=/dev/null --pid-file= --no-resolv --address=/lab/10.0.0.2 "$@"
}

serve_dhcp() {
    serve_dns --dhcp-range=10.0.1.10,10.0.1.250,2m --dhcp-leasefile="$PWD/leases" "$@"
}

# request_lease: get an address for a new virtual interface, as a host that boots.
request_lease() {
    local name=v$RANDOM
    ip link add name "$name" link "$INTERFACE" up type macvlan || name=$INTERFACE
    busybox udhcpc -i "$name" -f -q -n -t 4 -T 2 -s /bin/true
}

# serve_ssh [OPTIONS]: sshd, which accepts the key ../key that it creates.
serve_ssh() {
    mount -t tmpfs tmpfs /run && mkdir /run/sshd
    ssh-keygen -q -N '' -t ed25519 -f ../key
    "$(command -v sshd)" -D -e -f /dev/null -h "$PWD/../key" -o "AuthorizedKeysFile=$PWD/../key.pub" \
        -o StrictModes=no -o PermitRootLogin=yes "$@"
}

run_ssh() {
    ssh -F /dev/null -i ../key -o StrictHostKeyChecking=no -o UserKnownHostsFile=/dev/null -o BatchMode=yes "$@"
}

# serve_syslog: rsyslogd on UDP and TCP port 514.
serve_syslog() {
    echo 'module(load="imudp") module(load="imtcp") input(type="imudp" port="514") input(type="imtcp" port="514")
        *.* /dev/null' > rsyslog.conf
    rsyslogd -n -i "$PWD/pid" -f "$PWD/rsyslog.conf"
}

serve_snmp() {
    echo 'rocommunity public' > snmpd.conf
    SNMP_PERSISTENT_DIR=$PWD snmpd -f -C -c snmpd.conf
}

# scrape SECONDS TARGET...: Prometheus, which scrapes each TARGET every SECONDS.
scrape() {
    local interval=$1
    shift
    echo "scrape_configs: [{job_name: lab, scrape_interval: ${interval}s, metrics_path: /f9,
        static_configs: [{targets: [$(printf '"%s",' "$@")]}]}]" > prometheus.yml
    prometheus --config.file=prometheus.yml --storage.tsdb.path=data --web.listen-address=127.0.0.1:9090
}

# add_routers COUNT: a chain of COUNT routers behind this host. Router N has the address 172.16.N.2.
add_routers() {
    mount -t tmpfs tmpfs /run
    local previous=() forwarding='sysctl -qw net.ipv4.ip_forward=1'
    $forwarding
    for hop in $(seq "$1"); do
        local current=(ip netns exec "r$hop")
        ip netns add "r$hop"
        "${previous[@]}" ip link add name next up type veth peer name back netns "r$hop"
        "${previous[@]}" ip address add "172.16.$hop.1/24" dev next
        "${current[@]}" sh -c "ip link set back up; ip address add 172.16.$hop.2/24 dev back; $forwarding
            ip route add default via 172.16.$hop.1"
        "${previous[@]}" ip route add 172.16.0.0/16 via "172.16.$hop.2"
        previous=("${current[@]}")
    done
}

route_through_gateway() {
    ip route add 172.16.0.0/16 via 10.0.0.254
}

# join_overlay NUMBER PEER: a VXLAN tunnel to the address PEER, in which this host is 192.168.9.NUMBER.
join_overlay() {
    ip link add name overlay up type vxlan id 9 dstport 4789 remote "$2" dev "$INTERFACE"
    ip address add "192.168.9.$1/24" dev overlay
    ethtool -K overlay tx off
}

write_passwords() {
    seq -f 'guess%g' "$1" > passwords
}
