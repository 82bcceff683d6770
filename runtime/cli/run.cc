// graphrun run
#include <algorithm>

#include "graphrun/graph/files.h"
#include "graphrun/runtime/cli/commands.h"
#include "graphrun/runtime/cli/common_flags.h"
#include "graphrun/runtime/cli/output.h"
#include "graphrun/runtime/cli/setup.h"
#include "graphrun/runtime/data/examples.h"
#include "graphrun/runtime/data/tensor_files.h"

namespace gr::cli {
namespace {

std::string FirstElements(const Tensor& array) {
  constexpr int64_t kMostShown = 10;
  std::vector<std::string> parts;
  for (int64_t index = 0; index < std::min(array.elements(), kMostShown); ++index) {
    parts.push_back(VisitDType(array.dtype(), [&](auto zero) {
      return fmt::format("{}", array.data<decltype(zero)>()[index]);
    }));
  }
  if (array.elements() > kMostShown) parts.emplace_back("...");
  return Join(parts, " ");
}

}  // namespace

void DeclareRun(Flags& flags, Options& options) {
  AddGraph(flags, options);
  flags
      .List("--feed NAME=FILE...", options.feeds,
            "An IDX or .npy file for an input; or, without\nNAME=, a .safetensors file for several")
      .TakesMany();
  flags.List("--fetch NAME...", options.fetches, "Outputs or nodes to compute [all outputs]")
      .TakesMany();
  flags.Text("--out FILE", options.out, "A .safetensors file, or .npy for one array [print]");
  flags.Group("Model");
  AddStart(flags, options);
  AddLayout(flags, options);
  AddEngine(flags, options);
}

void RunCommand(const Options& options) {
  CheckOutput(options.out, {".safetensors", ".npy"});
  const Graph graph = LoadModel(options);
  const size_t count =
      options.fetches.empty() ? graph.def().outputs.size() : options.fetches.size();
  if (count == 0) Fail("{}: the graph has no outputs; name a node with --fetch", options.file);
  const bool as_npy = Extension(options.out) == ".npy";
  if (as_npy && count > 1) {
    Fail("{}: a .npy file holds one array, not {}; pick one with --fetch", options.out, count);
  }
  Session session = OpenSession(graph, options);
  const Examples examples = MatchInputs(LoadData(options.feeds), session.inputs(), {});

  Note("running {}", DescribeLayout(session));
  WarnOfInitialWeights(options, graph);
  const TensorMap results = session.Run(examples.Slice(0, examples.rows), options.fetches);
  std::vector<std::vector<std::string>> rows;
  for (const auto& [name, array] : results) {
    rows.push_back({name, ToString(array.type()), options.out.empty() ? FirstElements(array) : ""});
  }
  PrintTable(rows);
  if (options.out.empty()) return;
  if (as_npy) {
    WriteNpy(results.begin()->second, options.out);
  } else {
    WriteSafetensors(results, options.out);
  }
  Note("saved {}", options.out);
}

}  // namespace gr::cli
