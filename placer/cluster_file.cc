// Cluster files, as declared in cluster.h.
#include "graphrun/graph/files.h"
#include "graphrun/graph/messages.h"
#include "graphrun/graph/proto_text.h"
#include "graphrun/placer/cluster.h"
#include "graphrun/schema/cluster.pb.h"

namespace gr {

namespace proto = schema;

namespace {

using JobProto = proto::Cluster::Job;

template <typename Spec, typename Visit>
void ForEachJob(Spec& spec, proto::Cluster& message, const Visit& visit) {
  visit(spec.controller, *message.mutable_controller());
  visit(spec.worker, *message.mutable_worker());
  visit(spec.ps, *message.mutable_ps());
  visit(spec.train_summaries, *message.mutable_train_summaries());
  visit(spec.input, *message.mutable_input());
  visit(spec.evaler, *message.mutable_evaler());
  visit(spec.decoder, *message.mutable_decoder());
}

ClusterSpec FromProto(proto::Cluster message) {
  if (message.version() < 0 || message.version() > kClusterFormatVersion) {
    Fail("the file has format version {}, and this build reads up to {}", message.version(),
         kClusterFormatVersion);
  }
  const bool sync = message.mode() == proto::Cluster::SYNC;
  if (!sync && message.mode() != proto::Cluster::ASYNC) {
    Fail("a cluster file must state 'mode: SYNC' or 'mode: ASYNC'");
  }
  ClusterSpec spec{.mode = sync ? ClusterMode::kSync : ClusterMode::kAsync,
                   .job = sync ? "trainer_client" : "trainer",
                   .task = message.task()};
  if (!message.job().empty()) spec.job = message.job();
  ForEachJob(spec, message, [](JobSpec& job, const JobProto& from) {
    if (from.has_name()) job.name = from.name();
    if (from.has_replicas()) job.replicas = from.replicas();
    if (from.has_cpus_per_replica()) job.cpus_per_replica = from.cpus_per_replica();
    if (from.has_devices_per_split()) job.devices_per_split = from.devices_per_split();
    job.gpus_per_replica = from.gpus_per_replica();
    job.targets.assign(from.target().begin(), from.target().end());
  });
  return Cluster(std::move(spec)).spec();
}

}  // namespace

ClusterSpec LoadCluster(const std::string& path) {
  const std::string bytes = ReadFile(path);
  proto::Cluster message;
  if (Extension(path) != ".pb") {
    ParseProtoText(bytes, path, message);
  } else if (!message.ParseFromString(bytes)) {
    Fail("{}: not a cluster file, or cut off", path);
  }
  try {
    return FromProto(std::move(message));
  } catch (const InputError&) {
    RethrowAt(path, std::current_exception());
  }
}

void SaveCluster(const ClusterSpec& spec, const std::string& path) {
  proto::Cluster message;
  message.set_version(kClusterFormatVersion);
  message.set_mode(spec.mode == ClusterMode::kSync ? proto::Cluster::SYNC : proto::Cluster::ASYNC);
  message.set_job(spec.job);
  message.set_task(spec.task);
  ForEachJob(spec, message, [](const JobSpec& job, JobProto& to) {
    to.set_name(job.name);
    to.set_replicas(job.replicas);
    to.set_cpus_per_replica(job.cpus_per_replica);
    to.set_gpus_per_replica(job.gpus_per_replica);
    to.set_devices_per_split(job.devices_per_split);
    for (const std::string& target : job.targets) to.add_target(target);
  });
  std::string bytes;
  if (Extension(path) == ".pb") {
    bytes = message.SerializeAsString();
  } else {
    google::protobuf::TextFormat::PrintToString(message, &bytes);
  }
  ReplaceFile(path, {bytes});
}

}  // namespace gr
