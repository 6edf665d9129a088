#!/usr/bin/env bash
# A one-node SLURM in a network namespace of its own, so that it listens on no real interface.
# Needs root and: apt-get install --no-install-recommends slurmctld slurmd slurm-client munge iproute2
#
#   local_slurm.sh start DIR            DIR and its parents must be open to all (mode 755)
#   local_slurm.sh exec DIR COMMAND...  run a client, such as run.py or squeue, inside it
#   local_slurm.sh stop DIR
set -euo pipefail

if [ $# -lt 2 ]; then
  sed -n '2,7s/^# \?//p' "$0" >&2
  exit 2
fi
action=$1
dir=$(realpath -m "$2")
namespace=lfr-slurm-$(printf %s "$dir" | sha256sum | cut -c1-10)
export SLURM_CONF=$dir/slurm.conf PATH=$PATH:/usr/sbin

inside() { ip netns exec "$namespace" "$@"; }

configure() {
  mkdir -p "$dir"/{state,spool}
  chmod 755 "$dir"
  echo CgroupPlugin=cgroup/v1 >"$dir/cgroup.conf"
  printf '%s\n' >"$SLURM_CONF" \
    ClusterName=lfr 'SlurmctldHost=localhost(127.0.0.1)' SlurmUser=root \
    CommunicationParameters=NoCtldInAddrAny,NoInAddrAny \
    "AuthInfo=socket=$dir/munge.sock,cred_expire=10" \
    "StateSaveLocation=$dir/state" "SlurmdSpoolDir=$dir/spool" \
    "SlurmctldPidFile=$dir/slurmctld.pid" "SlurmdPidFile=$dir/slurmd.pid" \
    "SlurmctldLogFile=$dir/slurmctld.log" "SlurmdLogFile=$dir/slurmd.log" \
    ProctrackType=proctrack/linuxproc TaskPlugin=task/none \
    SelectType=select/cons_tres SelectTypeParameters=CR_CPU \
    SchedulerParameters=sched_interval=2,batch_sched_delay=0 \
    ReturnToService=2 KillWait=2 MailProg=/bin/true SlurmdParameters=config_overrides \
    "NodeName=localhost NodeAddr=127.0.0.1 CPUs=$(nproc --all) RealMemory=$(free -m | awk '/^Mem/ {print $2}')" \
    'PartitionName=debug Nodes=ALL Default=YES State=UP'
}

start() {
  configure
  ip netns add "$namespace"
  inside ip link set lo up
  inside ip address add 127.0.0.2/8 dev lo # getaddrinfo wants an address besides 127.0.0.1
  mungekey --create --force --keyfile "$dir/munge.key"
  inside munged --socket "$dir/munge.sock" --key-file "$dir/munge.key" \
    --pid-file "$dir/munged.pid" --log-file "$dir/munged.log" --seed-file "$dir/munged.seed"
  inside slurmctld
  inside slurmd -N localhost
  for _ in $(seq 60); do
    [ "$(inside sinfo -h -o %T)" = idle ] && return
    sleep 0.5
  done
  echo "SLURM did not come up; see the logs in $dir" >&2
  exit 1
}

stop() {
  # The namespace holds exactly the daemons and their jobs.
  ip netns pids "$namespace" | xargs -r kill -KILL
  ip netns delete "$namespace"
  rm -f "$dir"/munge.sock*
}

case $action in
start | stop) "$action" ;;
exec) exec ip netns exec "$namespace" "${@:3}" ;;
*) exec "$0" ;;
esac
