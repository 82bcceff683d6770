// Scan, While and Cond, as ONNX's Scan, Loop and If.
#include "graphrun/onnx/export/control_flow.h"

#include <utility>

namespace gr::onnx_export {
namespace {

class BodyExporter {
 public:
  BodyExporter(const Call& call, const std::vector<bool>& used, const BodyTranslator& translate)
      : call_(call), draft_(call.draft), used_(used), translate_(translate) {}

  Refs OfCond() {
    const Refs others(call_.in.begin() + 1, call_.in.end());
    const std::vector<int> kept = Kept(0);
    std::vector<DraftBody> bodies;
    for (const char* name : {"then", "else"}) {
      DraftBody& body = bodies.emplace_back(draft_.StartBody(name + std::string("_branch")));
      Finish(body, name, others, kept);
    }
    return ByResult(draft_.AddWithOutputs("If", {call_.in[0]}, {}, kept.size(), bodies), kept);
  }

  Refs OfScan() {
    const int carries = static_cast<int>(call_.attrs().GetInt("carries"));
    const int64_t sequences = call_.attrs().GetInt("sequences");
    DraftBody body = draft_.StartBody("body");
    Refs arguments = call_.in;
    for (int i = 0; i < carries + sequences; ++i)
      arguments[i] = draft_.AddArgument(body, TypeOfArgument(i));
    const std::vector<int> kept = Kept(carries);
    Finish(body, "body", arguments, kept);
    Attrs attrs = {{"num_scan_inputs", sequences}};
    if (call_.attrs().GetBool("reverse")) {
      attrs.Set("scan_input_directions", Ints(sequences, 1));
      if (std::ssize(kept) > carries)
        attrs.Set("scan_output_directions", Ints(kept.size() - carries, 1));
    }
    const Refs inputs(call_.in.begin(), call_.in.begin() + carries + sequences);
    Refs results =
        ByResult(draft_.AddWithOutputs("Scan", inputs, attrs, kept.size(), {body}), kept);
    for (size_t k = results.size() - call_.attrs().GetInt("sums"); k < results.size(); ++k) {
      results[k] =
          draft_.Add("ReduceSum", {results[k], draft_.List({0})}, {{"keepdims", int64_t{0}}});
    }
    return results;
  }

  // A Loop's body also takes the turn's number, and its condition is not among its results.
  Refs OfWhile() {
    const int carries = static_cast<int>(call_.attrs().GetInt("carries"));
    Refs inputs = {draft_.Scalar(static_cast<double>(call_.attrs().GetInt("most_turns")), kInt64)};
    inputs.insert(inputs.end(), call_.in.begin(), call_.in.begin() + carries);
    DraftBody body = draft_.StartBody("body");
    draft_.AddArgument(body, {kInt64, {}});
    Refs arguments = call_.in;
    for (int i = 0; i < carries; ++i) arguments[i] = draft_.AddArgument(body, TypeOfArgument(i));
    Finish(body, "body", arguments, Kept(carries));
    Refs results = draft_.AddWithOutputs("Loop", inputs, {}, carries - 1, {body});
    results.insert(results.begin(), draft_.Scalar(0, kBool));
    return results;
  }

 private:
  const TensorType& TypeOfArgument(int i) const {
    return call_.attrs().GetGraph("body").def().nodes[i].types[0];
  }

  // The carries, and the other results that something takes.
  std::vector<int> Kept(int carries) const {
    std::vector<int> kept;
    for (int k = 0; k < call_.output_count(); ++k) {
      if (k < carries || used_[k]) kept.push_back(k);
    }
    return kept;
  }

  void Finish(DraftBody& body, std::string_view name, const Refs& arguments,
              const std::vector<int>& kept) {
    GraphDef parts = call_.attrs().GetGraph(name).def();
    const std::vector<OutputDef> all = std::exchange(parts.outputs, {});
    for (const int k : kept) parts.outputs.push_back(all[k]);
    const Refs results = translate_(parts, arguments);
    // Each needs a node of the body's own.
    for (size_t i = 0; i < results.size(); ++i)
      body.results.push_back(
          {draft_.Add("Identity", {results[i]}), parts.type(parts.outputs[i].value)});
    draft_.EndBody();
  }

  Refs ByResult(const Refs& outputs, const std::vector<int>& kept) const {
    Refs results(call_.output_count(), draft_.Refuse("a result that was left out"));
    for (size_t i = 0; i < kept.size(); ++i) results[kept[i]] = outputs[i];
    return results;
  }

  const Call& call_;
  Draft& draft_;
  const std::vector<bool>& used_;
  const BodyTranslator& translate_;
};

}  // namespace

Refs TranslateWithBodies(const Call& call, const std::vector<bool>& used,
                         const BodyTranslator& translate) {
  BodyExporter exporter(call, used, translate);
  return call.node().Is("Cond")   ? exporter.OfCond()
         : call.node().Is("Scan") ? exporter.OfScan()
                                  : exporter.OfWhile();
}

}  // namespace gr::onnx_export
