// Prints the microseconds of a tiny step with its loss, from C++ and then from C.
//
// Usage: steps_from_c examples/graphs/csv_regression.pbtxt
#include <graphrun/c_api.h>
#include <graphrun/graphrun.h>

#include <chrono>
#include <iostream>

namespace {

// The best of 100 rounds.
template <typename Step>
double Microseconds(const Step& step) {
  constexpr int kSteps = 200;
  std::chrono::duration<double, std::micro> best = std::chrono::hours(1);
  for (int round = 0; round < 100; ++round) {
    const auto start = std::chrono::steady_clock::now();
    for (int i = 0; i < kSteps; ++i) step();
    best = std::min<decltype(best)>(best, std::chrono::steady_clock::now() - start);
  }
  return best.count() / kSteps;
}

void Check(graphrun_status status) {
  if (status != GRAPHRUN_OK) throw std::runtime_error(graphrun_last_error());
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc != 2) throw std::runtime_error("usage: steps_from_c MODEL");
  const gr::Tensor features(gr::kFloat32, {8, 4});
  const gr::Tensor labels(gr::kFloat32, {8, 1});
  double loss = 0;

  gr::Session session(gr::Load(argv[1]), {.devices = "cpu:0", .threads = 1});
  const gr::Feeds feeds = {{"features", features}, {"labels", labels}};
  std::cout << Microseconds([&] { loss = session.Train(feeds).at("loss").value; }) << '\n';

  graphrun_session* from_c = nullptr;
  Check(graphrun_open(argv[1], "devices=cpu:0 threads=1", &from_c));
  const graphrun_array arrays[] = {{"features", GRAPHRUN_FLOAT32, 2, {8, 4}, features.raw()},
                                   {"labels", GRAPHRUN_FLOAT32, 2, {8, 1}, labels.raw()}};
  std::cout << Microseconds([&] {
    Check(graphrun_train(from_c, arrays, 2));
    Check(graphrun_metric(from_c, "loss", &loss, nullptr));
  }) << '\n';
  graphrun_close(from_c);
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
