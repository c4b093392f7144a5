#!/bin/bash
# Three hosts with an sshd each, on a bridge that leads nowhere, and then: the command given.
# Run it in new network, PID and mount namespaces; when it ends, so does every process in them.
# Usage: hosts.sh FOLDER CHECKOUT ENVIRONMENT COMMAND...
set -euo pipefail

if [ "$1" = host ]; then
    folder=$2 checkout=$3 environment=$4 number=$5
    # Its own /tmp and home, so it sees none of the driver's files; only the head has Paceline.
    mount -t tmpfs none /run
    mkdir -p /run/sshd /run/{shared,checkout,environment}
    mount --bind "$folder" /run/shared
    mount --bind "$checkout" /run/checkout
    mount --bind "$environment" /run/environment
    mount -t tmpfs none /tmp
    mount -t tmpfs none /dev/shm
    mkdir -p "$checkout" /tmp/home
    if [ "$number" = 10 ]; then mount --bind /run/checkout "$checkout"; else mount -t tmpfs none "$checkout"; fi
    mkdir -p "$environment"
    mount --bind /run/environment "$environment"
    mount --bind "/run/shared/home$number" /tmp/home
    mount --bind /run/shared/passwd /etc/passwd
    mount --bind /run/shared/hosts /etc/hosts
    mount --bind /run/shared/nsswitch.conf /etc/nsswitch.conf
    hostname "host$number"
    echo ready >"/run/shared/host$number.ready"
    until ip link show "eth$number" >/dev/null 2>&1; do sleep 0.05; done
    ip link set lo up
    ip address add "10.77.0.$number/24" dev "eth$number"
    ip link set "eth$number" up
    ip route add default via 10.77.0.1
    /usr/sbin/sshd -D -f /dev/null -h /run/shared/key -o AuthorizedKeysFile=/run/shared/key.pub \
        -o StrictModes=no -o UsePAM=no -o PermitRootLogin=yes &
    while wait; do sleep 1; done  # as the first process, it has to collect the orphans
fi

folder=$1 checkout=$2 environment=$3
shift 3
ip link set lo up
ip link add bridge0 type bridge
ip address add 10.77.0.1/24 dev bridge0
ip link set bridge0 up
ssh-keygen -q -t ed25519 -N "" -f "$folder/key"
{ echo "root::0:0::/tmp/home:/bin/bash"; grep -v '^root:' /etc/passwd; } >"$folder/passwd"
printf '127.0.0.1 localhost\n10.77.0.10 host10\n10.77.0.11 host11\n10.77.0.12 host12\n' >"$folder/hosts"
# No name server can be reached, and torch would wait ten seconds for one at each rendezvous.
printf 'passwd: files\ngroup: files\nhosts: files\n' >"$folder/nsswitch.conf"
for number in 10 11 12; do
    unshare --net --pid --mount --uts --fork --mount-proc bash "$0" host "$folder" "$checkout" "$environment" $number &
    until [ -e "$folder/host$number.ready" ]; do kill -0 $!; sleep 0.05; done
    ip link add "port$number" type veth peer name "eth$number" netns $!
    ip link set "port$number" master bridge0 up
done
"$@"
