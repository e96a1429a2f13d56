# Runs a Slurm of three nodes in private network, mount, host name and process namespaces, where all ends with it.
# The working folder takes its state and logs. It prints one line when ready, and ends when its input does.
set -eu
ip link set lo up
ip address add 127.0.0.2/32 dev lo  # with only 127.0.0.1, the resolver that Slurm calls finds no network
hostname localhost
mount -t tmpfs none /run
mkdir /run/munge

cat > slurm.conf <<END
ClusterName=test
SlurmctldHost=localhost
StateSaveLocation=$PWD/state
SlurmdSpoolDir=$PWD/spool-%n
SlurmctldPidFile=/run/slurmctld.pid
SlurmdPidFile=/run/slurmd-%n.pid
SlurmctldLogFile=$PWD/slurmctld.log
SlurmdLogFile=$PWD/slurmd-%n.log
MailProg=/bin/true
# Nothing is enforced, so only the job's variables tell its cores and memory.
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU_Memory
GresTypes=gpu
SlurmdParameters=config_overrides
SchedulerParameters=sched_interval=1,batch_sched_delay=0
MessageTimeout=100
KillWait=120
JobRequeue=0
PreemptType=preempt/partition_prio
PreemptMode=REQUEUE
NodeName=n[1-3] NodeHostname=localhost NodeAddr=127.0.0.2 Port=[17001-17003] CPUs=2 RealMemory=16384 Gres=gpu:2
PartitionName=low Nodes=ALL PriorityTier=1 Default=YES
PartitionName=gentle Nodes=ALL PriorityTier=1 GraceTime=1
PartitionName=urgent Nodes=ALL PriorityTier=2
END
echo "Name=gpu File=/dev/null,/dev/zero" > gres.conf  # Slurm takes any device for a card
echo "CgroupPlugin=cgroup/v1" > cgroup.conf  # version 2 would ask systemd for a group, though none is used

mungekey --keyfile /run/munge/key
munged --force --key-file /run/munge/key --log-file /run/munge/log --seed-file /run/munge/seed
slurmctld
for node in n1 n2 n3; do slurmd -N $node; done
until [ "$(sinfo --noheader --partition low --format '%D %t')" = "3 idle" ]; do
    [ $SECONDS -lt 240 ]
    sleep 0.1
done
echo ready
read -r || true
