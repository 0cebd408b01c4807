#!/usr/bin/env bash
# Makes two hosts, `head` and `worker`, in the new namespaces that it is started in. They can reach
# each other and nothing else. Each has its own /tmp and home, and sees the folders given here.
set -euo pipefail
export shared="$*"

become() { # NAME ADDRESS
    hostname "$1"
    ip link set lo up
    ip address add "$2/24" dev "$1"
    ip link set "$1" up
    mount -t tmpfs none /tmp
    for folder in $shared; do
        mkdir -p "$folder"
        mount --bind "/run/shared/$folder" "$folder"
    done
    mount --bind "$FOLDER/$1" /run/home
    touch "$FOLDER/$1.up"
}
export -f become

mount -t tmpfs none /run
mkdir /run/sshd /run/home
for folder in $shared; do
    mkdir -p "/run/shared/$folder"
    mount --bind "$folder" "/run/shared/$folder"
done
mount --bind "$FOLDER/hosts" /etc/hosts
mount --bind "$FOLDER/passwd" /etc/passwd
ip netns add worker
ip link add head type veth peer name worker netns worker
nsenter --net=/run/netns/worker unshare --mount --uts \
    bash -ec 'become worker 10.0.0.2; exec sleep infinity' &
until [ -e "$FOLDER/worker.up" ]; do sleep 0.1; done
become head 10.0.0.1
wait
