#!/usr/bin/env bash
# Run a command beside a private one-node SLURM on loopback, which ends with it:
#   scripts/with_slurm.sh acing -m seed=0,1 hydra/launcher=submitit_slurm
# It needs Debian's munge, slurm-client, slurmctld and slurmd.
set -euo pipefail
PATH=$PATH:/usr/sbin
state_directory=$(mktemp -d /tmp/slurm.XXXXXX)  # short, since it holds sockets
export SLURM_CONF=$state_directory/slurm.conf
daemons=()

stop_daemons() {
  scancel --me 2>/dev/null || true
  for pid in "${daemons[@]}"; do
    kill "$pid" 2>/dev/null && wait "$pid" 2>/dev/null || true
  done
  rm -rf "$state_directory"
}
trap stop_daemons EXIT

start_daemon() {
  "$@" >>"$state_directory/log" 2>&1 </dev/null &
  daemons=("$!" "${daemons[@]}")
}

wait_until() {
  for _ in {1..150}; do
    "$@" && return
    sleep 0.2
  done
  cat "$state_directory/log" >&2
  exit 1
}

is_idle() { [ "$(sinfo --noheader --format %T 2>/dev/null)" = idle ]; }

port=$((20000 + RANDOM % 10000))
chmod 755 "$state_directory"
mkdir "$state_directory/state" "$state_directory/spool"
cat >"$SLURM_CONF" <<EOF
ClusterName=local
SlurmctldHost=localhost
SlurmctldPort=$port
SlurmdPort=$((port + 1))
SlurmUser=$(id -un)
SlurmdUser=$(id -un)
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
AuthInfo=socket=$state_directory/munge.sock,cred_expire=5
ProctrackType=proctrack/linuxproc
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
SchedulerParameters=sched_interval=1,batch_sched_delay=0
StateSaveLocation=$state_directory/state
SlurmdSpoolDir=$state_directory/spool
SlurmctldPidFile=$state_directory/slurmctld.pid
SlurmdPidFile=$state_directory/slurmd.pid
NodeName=localhost CPUs=2
PartitionName=local Nodes=ALL Default=YES
EOF

mungekey --create --keyfile "$state_directory/munge.key"
start_daemon munged --foreground --key-file "$state_directory/munge.key" --socket "$state_directory/munge.sock" \
  --pid-file "$state_directory/munge.pid" --seed-file "$state_directory/munge.seed"
wait_until test -S "$state_directory/munge.sock"
start_daemon slurmctld -D
start_daemon slurmd -D -N localhost
wait_until is_idle
"$@"
