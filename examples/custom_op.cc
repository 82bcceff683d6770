// An op of your own, with its gradient and its kernel. Saturate(x) = x / sqrt(1 + x²) is the curve
// of an amplifier that is driven too hard, and the program finds the amplifier's gain and level.
//
// Usage: custom_op [TOWERS]
// Writes custom_op.pbtxt, and trains what it loads from there.
#include <graphrun/graphrun.h>

#include <algorithm>
#include <cmath>
#include <iostream>

namespace nn = gr::nn;

float Saturated(float x) { return x / std::sqrt(1 + x * x); }

// A graph file may hold anything, so this checks all that the kernel relies on.
std::vector<gr::TensorType> SaturateTypes(const gr::OpContext& node) {
  if (node.input(0).dtype != gr::kFloat32) {
    throw gr::InputError("expected float32, got " + ToString(node.input(0)));
  }
  return {node.input(0)};
}

// A gradient is more graph. The slope is (1 + x²)^(-3/2).
std::vector<gr::Value> SaturateGradient(const gr::GradientContext& node) {
  const gr::Value base = 1 + Square(node.input(0));
  return {node.gradient() / (base * Sqrt(base))};
}

// Called once per plan, when the shapes are known. What it returns runs in every step.
gr::Kernel SaturateKernel(const gr::OpContext& node) {
  const int64_t count = node.output().shape.elements();
  return {[count](const gr::KernelArgs& args) {
    // The pieces follow from the shape alone, so the bits do not depend on the number of threads.
    constexpr int64_t kPiece = 4096;
    args.ParallelFor((count + kPiece - 1) / kPiece, [&](int64_t piece, void* /*scratch*/) {
      const int64_t end = std::min(count, (piece + 1) * kPiece);
      for (int64_t i = piece * kPiece; i < end; ++i) {
        args.output<float>()[i] = Saturated(args.input<float>(0)[i]);
      }
    });
  }};
}

// Once, before any graph with the op is built or loaded.
void RegisterSaturate() {
  gr::RegisterOp({.name = "Saturate",
                  .summary = "(x) -> x / sqrt(1 + x^2)",
                  .infer = SaturateTypes,
                  .gradient = SaturateGradient,
                  // So that each tower computes its own rows.
                  .elementwise = true});
  gr::CpuKernels().Register("Saturate", SaturateKernel);
}

gr::Value Saturate(const gr::Value& x) { return x.graph().Add("Saturate", {x}); }

gr::Graph BuildGraph() {
  gr::Graph g;
  auto in = g.Input("in", gr::kFloat32, {gr::kBatch});
  auto out = g.Input("out", gr::kFloat32, {gr::kBatch});
  auto gain = g.Variable("gain", {}, gr::Initializer::Constant(1));
  auto level = g.Variable("level", {}, gr::Initializer::Constant(1));
  auto loss = g.Metric("loss", nn::SquaredError(level * Saturate(gain * in), out));
  nn::Sgd({.rate = 0.5, .momentum = 0.9}).Minimize(loss);
  return g;
}

int main(int argc, char** argv) try {
  RegisterSaturate();
  gr::Save(BuildGraph(), "custom_op.pbtxt");
  gr::Session session(gr::Load("custom_op.pbtxt"), {.towers = argc > 1 ? std::stoi(argv[1]) : 4});

  // The gain to be found is 3, and the level 2.
  std::vector<float> in;
  std::vector<float> out;
  for (int i = -10; i <= 10; ++i) {
    in.push_back(static_cast<float>(i) / 5);
    out.push_back(2 * Saturated(3 * in.back()));
  }
  for (int step = 1; step <= 200; ++step) {
    session.Train({{"in", in}, {"out", out}});
    if (step > 1 && step % 50 != 0) continue;
    std::cout << "step " << step << ": gain " << session.Variable("gain").At(0) << ", level "
              << session.Variable("level").At(0) << '\n';
  }
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
