// Checkpoints, cluster files and the workers' messages come back as they were written.
#include <gtest/gtest.h>

#include <bit>
#include <cmath>
#include <tuple>

#include "graphrun/placer/cluster.h"
#include "graphrun/runtime/comm/protocol.h"
#include "graphrun/train/checkpoint/format.h"
#include "tests/properties/generators/generators.h"
#include "tests/support/files.h"

namespace gr::testing {
namespace {

Recipe AnyRecipe() {
  Recipe recipe;
  for (int left = *Between(0, 3); left > 0; --left) recipe.insert({*AnyText(), *AnyText()});
  return recipe;
}

Metrics AnyMetrics() {
  const auto any = [&] { return *Between(0, 3) > 0 ? *AnyFinite() : *AnyBool() ? NAN : -INFINITY; };
  Metrics metrics;
  for (int left = *Between(0, 2); left > 0; --left) {
    metrics.insert({*AnyText(), {any(), any(), any(), *AnyBool()}});
  }
  return metrics;
}

Checkpoint AnyCheckpoint() {
  const auto count = [&] { return static_cast<int64_t>(*AnyBits() >> *Between(4, 63)); };
  Checkpoint checkpoint = {
      .state = {.step = count(), .epoch = count(), .other_calls = count()},
      .towers = *Between(1, 4),
      .settings = AnyRecipe(),
      .graph = AnyRecipe(),
      .loop = {AnyRecipe(), count(), AnyMetrics(), AnyMetrics(), *AnyBytes(40)}};
  TensorMap variables;
  for (int left = *Between(0, 4); left > 0; --left) {
    const std::string name = *AnyText() + std::to_string(left);
    const auto sync = static_cast<VariableSync>(*Between(0, 3));
    variables[name] = sync == VariableSync::kMirrored
                          ? *AnyTensor()
                          : *AnyTensor({*AnyDType(), {checkpoint.towers, 2}});
    if (*AnyBool()) checkpoint.model[name] = sync;
  }
  checkpoint.variables = OnDemand(variables);
  return checkpoint;
}

auto BitsOf(const Metrics& metrics) {
  const auto bits = [](double value) { return std::bit_cast<uint64_t>(value); };
  std::map<std::string, std::vector<uint64_t>> all;
  for (const auto& [name, one] : metrics) {
    all[name] = {bits(one.value), bits(one.weight), bits(one.sum), one.is_mean ? 1U : 0U};
  }
  return all;
}

TEST(JobRoundTrip, Checkpoint) {
  const TempDir dir;
  const auto fields = [](const Checkpoint& c) {
    return std::tuple(c.state.step, c.state.epoch, c.state.other_calls, c.towers, c.settings,
                      c.graph, c.model, c.loop.recipe, c.loop.step_in_epoch, BitsOf(c.loop.train),
                      BitsOf(c.loop.eval), c.loop.host, GetAll(c.variables));
  };
  ForAll(100, [&] {
    const Checkpoint written = AnyCheckpoint();
    WriteCheckpoint(written, dir.Path("c.safetensors"));
    EXPECT_TRUE(fields(ReadCheckpoint(dir.Path("c.safetensors"))) == fields(written));
  });
}

std::vector<JobSpec*> JobsOf(ClusterSpec& spec) {
  return {&spec.controller, &spec.worker, &spec.ps,     &spec.train_summaries,
          &spec.input,      &spec.evaler, &spec.decoder};
}

ClusterSpec AnyCluster() {
  ClusterSpec spec;
  for (JobSpec* job : JobsOf(spec)) {
    std::string name = *AnyText();
    std::erase(name, '/');
    const int split = *Between(1, 3);
    *job = {"/job:x" + name, *Between(0, 3), split * *Between(1, 2), split * *Between(0, 2), split};
    for (int left = *Between(0, 2); left > 0; --left) job->targets.push_back(*AnyText());
  }
  const bool sync = *AnyBool();
  spec.mode = sync ? ClusterMode::kSync : ClusterMode::kAsync;
  spec.job = *AnyBool() ? "evaler" : sync ? "trainer_client" : "trainer";
  spec.worker.replicas = spec.evaler.replicas = *Between(1, 4);
  spec.task = *Between(0, spec.worker.replicas - 1);
  if (sync) spec.input.replicas = *Between(0, 1);
  if (!sync) ++spec.ps.replicas;
  return spec;
}

TEST(JobRoundTrip, Cluster) {
  const TempDir dir;
  const auto fields = [](const JobSpec& job) {
    return std::tuple(job.name, job.replicas, job.cpus_per_replica, job.gpus_per_replica,
                      job.devices_per_split, job.targets);
  };
  ForAll(100, [&] {
    ClusterSpec written = AnyCluster();
    const std::string path = dir.Path(*AnyBool() ? "c.pb" : "c.pbtxt");
    SaveCluster(written, path);
    ClusterSpec read = LoadCluster(path);
    EXPECT_TRUE(read.mode == written.mode && read.job == written.job && read.task == written.task);
    for (size_t k = 0; k < JobsOf(read).size(); ++k) {
      EXPECT_TRUE(fields(*JobsOf(read)[k]) == fields(*JobsOf(written)[k])) << "job " << k;
    }
  });
}

net::Message AnyMessage() {
  const auto number = [&] { return static_cast<uint32_t>(*AnyBits()); };
  const auto text = [&] { return *AnyBytes(300); };
  const net::Message kinds[] = {
      net::Hello{text(), number(), number(), number(), text()},
      net::Welcome{*AnyBits(), number(), std::vector(*Between(0, 3), std::string("host:1"))},
      net::Welcome{*AnyBits(), number(), {text(), text()}},
      net::Refusal{text()},
      net::Link{text(), number(), number()},
      net::Heartbeat{*AnyBits(), *AnyBits(), number()},
      net::Failure{text()},
      net::Goodbye{}};
  return kinds[*Between(0, std::ssize(kinds) - 1)];
}

TEST(JobRoundTrip, MessagesThatArriveInAnyPieces) {
  ForAll(200, [&] {
    std::vector<net::Message> sent;
    std::string stream;
    for (int left = *Between(1, 5); left > 0; --left) {
      stream += net::Encode(sent.emplace_back(AnyMessage()));
    }
    std::vector<net::Message> received;
    size_t taken = 0;
    for (size_t arrived = 0; arrived < stream.size();) {
      arrived = std::min(arrived + *Between(1, 100), stream.size());
      std::string_view rest = std::string_view(stream).substr(taken, arrived - taken);
      while (const auto message = net::Decode(rest)) received.push_back(*message);
      taken = arrived - rest.size();
    }
    EXPECT_TRUE(received == sent);
    EXPECT_EQ(taken, stream.size());
  });
}

}  // namespace
}  // namespace gr::testing
