#!/usr/bin/env bash
# Run a command beside a one-node SLURM on loopback, with two stand-in GPUs, and stop it afterwards.
#
#     sudo scripts/with_slurm.sh COMMAND...
#
# For tests on a disposable machine with Debian's slurm-wlm and munge. Its CPUs and memory are made up.
set -euo pipefail

refuse() { echo "$0: $*" >&2; exit 1; }
[ $# -gt 0 ] || refuse "give a command to run."
for file in /etc/slurm/{slurm,gres}.conf /etc/slurm-llnl/slurm.conf /run/slurm/conf ${SLURM_CONF:-}; do
    [ ! -e "$file" ] || refuse "$file exists. This machine has a SLURM of its own, which stays untouched."
done
! grep -qsxE 'slurm(ctl)?d' /proc/[0-9]*/comm || refuse "SLURM is running on this machine, and stays untouched."
[ "$(id -u)" = 0 ] || refuse "SLURM's daemons need root."
command -v slurmctld munged > /dev/null || refuse "install slurm-wlm and munge first."

state=$(mktemp -d)
daemons=()
stop() {
    set +e
    if [ ${#daemons[@]} = 3 ]; then
        scancel --partition=main
        for _ in $(seq 40); do [ -n "$(squeue --noheader)" ] || break; sleep 1; done
    fi
    [ ${#daemons[@]} = 0 ] || kill "${daemons[@]}"
    wait
    rm -rf "$state" /etc/slurm/{slurm,gres}.conf
}
trap stop EXIT
trap 'exit 1' INT TERM

chmod 755 "$state"
mkdir -p "$state"/{controller,node} /etc/slurm
for index in 0 1; do mknod "$state/gpu$index" c 1 3; done
(umask 077; head -c 1024 /dev/urandom > "$state/munge.key")

# torch can't use the stand-ins, and iodpipe would say so. A job gets them, and then runs on the CPU.
printf '#!/bin/sh\necho export CUDA_VISIBLE_DEVICES=\n' > "$state/prolog"
chmod 755 "$state/prolog"

# Jobs don't inherit SLURM_CONF, so the config must be in its usual place.
node=$(hostname -s)
echo "Name=gpu File=$state/gpu[0-1] Flags=nvidia_gpu_env" > /etc/slurm/gres.conf
cat > /etc/slurm/slurm.conf <<END
ClusterName=loopback
SlurmctldHost=$node(127.0.0.1)
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
AuthInfo=socket=$state/munge.socket
SlurmUser=root
StateSaveLocation=$state/controller
SlurmdSpoolDir=$state/node
SlurmctldPidFile=$state/slurmctld.pid
SlurmdPidFile=$state/slurmd.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
TaskProlog=$state/prolog
MpiDefault=none
SelectType=select/cons_tres
SelectTypeParameters=CR_Core_Memory
SchedulerParameters=batch_sched_delay=0,sched_interval=1
SlurmdParameters=config_overrides
GresTypes=gpu
MinJobAge=3600
ReturnToService=2
NodeName=$node NodeAddr=127.0.0.1 CPUs=32 RealMemory=128000 Gres=gpu:2
PartitionName=main Nodes=ALL Default=YES
END

start() { "$@" >> "$state/log" 2>&1 & daemons+=($!); }
await() {
    for _ in $(seq 100); do "$@" 2> /dev/null && return; sleep 0.3; done
    cat "$state/log" >&2
    refuse "SLURM didn't start."
}
idle() { [ "$(sinfo --noheader --format=%t)" = idle ]; }
start munged --foreground --force --key-file="$state/munge.key" --socket="$state/munge.socket" \
    --pid-file="$state/munged.pid" --seed-file="$state/munged.seed"
await test -S "$state/munge.socket"
start slurmctld -D
start slurmd -D
await idle

IODPIPE_TEST_SLURM=1 "$@"
