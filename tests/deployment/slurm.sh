#!/usr/bin/env bash
# Run a small experiment locally and on a one-node Slurm, and compare the tables.
# Needs root, and Debian's slurm-wlm, munge and iproute2. The cluster lives in private network and
# mount namespaces, so it reaches nothing but loopback and leaves /etc/slurm as it is.
set -euo pipefail

if [[ "${1:-}" != --inside ]]; then
  exec unshare --net --mount bash "$0" --inside
fi

checkout=$PWD
work=$(mktemp -d)
chmod 755 "$work"
cluster=$work/cluster
node=$(hostname -s)
mkdir -p "$cluster"/{etc,state,spool}

ip link set lo up
ip addr add 127.0.0.2/8 dev lo # name lookups fail while 127.0.0.1 is the only address
mount --bind "$cluster/etc" /etc/slurm

cat > /etc/slurm/slurm.conf << END
ClusterName=frozencal
SlurmctldHost=$node(127.0.0.1)
NodeName=$node NodeAddr=127.0.0.1 CPUs=2 RealMemory=16000
PartitionName=all Nodes=ALL Default=YES MaxTime=INFINITE State=UP
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
AuthInfo=socket=$cluster/munge.socket
SlurmUser=root
SlurmdParameters=config_overrides
SelectType=select/cons_tres
SelectTypeParameters=CR_Core_Memory
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
ReturnToService=2
MinJobAge=3600
StateSaveLocation=$cluster/state
SlurmdSpoolDir=$cluster/spool
SlurmctldPidFile=$cluster/slurmctld.pid
SlurmdPidFile=$cluster/slurmd.pid
SlurmctldLogFile=$cluster/slurmctld.log
SlurmdLogFile=$cluster/slurmd.log
END

stop_cluster() {
  scancel --user root || true
  for daemon in slurmd slurmctld munged; do
    kill "$(cat "$cluster/$daemon.pid")" || true
  done
}
trap stop_cluster EXIT
mungekey --create --keyfile "$cluster/munge.key"
munged --force --key-file "$cluster/munge.key" --socket "$cluster/munge.socket" \
  --pid-file "$cluster/munged.pid" --log-file "$cluster/munged.log" --seed-file "$cluster/munge.seed"
slurmctld -c
slurmd
timeout 30 bash -c 'until [[ $(sinfo -h -o %t) == idle ]]; do sleep 0.5; done'

for place in local slurm; do
  python -c "from tests.workflow.harness import small_project; small_project('$work/$place').command()"
done
run() {
  (cd "$work/$1" && timeout -s KILL 900 snakemake -s "$checkout/Snakefile" "${@:2}" --configfile mine.yaml)
}
run local --cores 2
# This cluster keeps no accounts, so its jobs are watched through squeue.
run slurm --profile "$checkout/profiles/slurm" --cores 2 --jobs 2 --slurm-no-account \
  --slurm-status-command squeue --slurm-init-seconds-before-status-checks 2 \
  --seconds-between-status-checks 2 --latency-wait 5

submitted=$(squeue --noheader --states COMPLETED | wc -l)
((submitted > 0))
diff --recursive "$work/local/results/mine/tables" "$work/slurm/results/mine/tables"
echo "$submitted Slurm jobs gave the same tables as a local run, in $work"
