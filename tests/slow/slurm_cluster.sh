#!/usr/bin/env bash
# Runs a command beside a two-node Slurm on this host, inside namespaces that end with it. Needs root.
set -euo pipefail
if [ "${1:-}" != --inside ]; then
    exec unshare --net --uts --pid --fork --mount-proc --kill-child bash "$0" --inside "$@"
fi
shift
ip link set lo up
ip address add 127.0.0.2/8 dev lo  # with 127.0.0.1 alone, getaddrinfo thinks that there is no IPv4
hostname localhost
state=$(mktemp -d)
trap 'rm -rf "$state"' EXIT
chmod 755 "$state"
mkdir "$state/controller" "$state/one" "$state/two"
head -c 1024 /dev/urandom > "$state/munge.key"
chmod 600 "$state/munge.key"
munged --force --key-file="$state/munge.key" --socket="$state/munge.socket" --pid-file="$state/munge.pid" \
    --log-file="$state/munge.log" --seed-file="$state/munge.seed"

export SLURM_CONF="$state/slurm.conf"
cat > "$SLURM_CONF" <<CONF
ClusterName=test
SlurmctldHost=localhost(127.0.0.1)
AuthInfo=socket=$state/munge.socket
SlurmUser=root
StateSaveLocation=$state/controller
SlurmctldPidFile=$state/controller.pid
SlurmctldLogFile=$state/controller.log
SlurmdSpoolDir=$state/%n
SlurmdPidFile=$state/%n.pid
SlurmdLogFile=$state/%n.log
SlurmdParameters=config_overrides
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
MessageTimeout=60
NodeName=one NodeHostname=localhost NodeAddr=127.0.0.1 Port=17001 CPUs=1
NodeName=two NodeHostname=localhost NodeAddr=127.0.0.1 Port=17002 CPUs=1
PreemptType=preempt/partition_prio
PreemptMode=CANCEL
PartitionName=main Nodes=one,two Default=YES State=UP
PartitionName=graceful Nodes=one,two GraceTime=30 State=UP
PartitionName=urgent Nodes=one,two PriorityTier=2 State=UP
CONF
slurmctld
slurmd -N one
slurmd -N two
if ! timeout 120 srun --nodes=2 true; then
    tail -n 20 "$state"/*.log
    exit 1
fi
"$@"
