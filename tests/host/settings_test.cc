// The library leaves a host's settings alone, and they do not reach its results.
#include <gtest/gtest.h>
#include <sys/time.h>

#include <atomic>
#include <cfenv>
#include <csignal>
#include <future>
#include <locale>
#include <optional>

#if defined(__x86_64__)
#include <pmmintrin.h>
#endif

#include "tests/host/state/process_state.h"
#include "tests/host/workloads.h"

namespace gr::testing {
namespace {

TEST(Host, KeepsItsSettingsAndHearsNothing) {
  ::testing::internal::CaptureStdout();
  ::testing::internal::CaptureStderr();
  const auto before = ProcessState();
  UseEverything();
  TrainInAJob();
  const auto after = ProcessState();
  EXPECT_EQ(::testing::internal::GetCapturedStdout(), "");
  EXPECT_EQ(::testing::internal::GetCapturedStderr(), "");
  EXPECT_TRUE(AreTheSame(after, before));
}

TEST(Host, KeepsItsSignalMaskAndAPendingSigpipe) {
  std::async(std::launch::async, [] {
    sigset_t signals;
    sigemptyset(&signals);
    sigaddset(&signals, SIGPIPE);
    pthread_sigmask(SIG_BLOCK, &signals, nullptr);
    pthread_kill(pthread_self(), SIGPIPE);
    const auto before = ProcessState();
    TrainInAJob();
    EXPECT_TRUE(AreTheSame(ProcessState(), before));
  }).get();
}

// As a profiler does. Without SA_RESTART, each signal makes a waiting system call fail.
TEST(Host, MayInterruptUsWithATimer) {
  const Bits expected = TrainBriefly();
  static std::atomic<int> signals = 0;
  struct sigaction counting {};
  counting.sa_handler = [](int) { ++signals; };
  sigaction(SIGALRM, &counting, nullptr);
  const itimerval every_millisecond = {{0, 1000}, {0, 1000}};
  const itimerval never = {};
  setitimer(ITIMER_REAL, &every_millisecond, nullptr);
  EXPECT_NO_THROW({
    UseEverything();
    EXPECT_TRUE(AreTheSame(TrainInAJob(), expected));
  });
  setitimer(ITIMER_REAL, &never, nullptr);
  EXPECT_GT(signals, 0);
}

struct FloatMode {
  const char* name;
  // Returns whether this processor has the mode.
  bool (*set)();
};

bool FlushDenormals() {
#if defined(__x86_64__)
  _mm_setcsr(_mm_getcsr() | _MM_FLUSH_ZERO_ON | _MM_DENORMALS_ZERO_ON);
  return true;
#else
  return false;
#endif
}

const FloatMode kFloatModes[] = {
    {"Upward", [] { return std::fesetround(FE_UPWARD) == 0; }},
    {"TowardZero", [] { return std::fesetround(FE_TOWARDZERO) == 0; }},
    {"FlushToZero", FlushDenormals},
    {"Trapping", [] { return feenableexcept(FE_INVALID | FE_DIVBYZERO | FE_OVERFLOW) != -1; }},
};

class HostsFloatMode : public ::testing::TestWithParam<FloatMode> {};

TEST_P(HostsFloatMode, StaysAndChangesNoBits) {
  // On a thread of its own, which takes the mode with it when it ends.
  const std::optional<Bits> bits = std::async(std::launch::async, []() -> std::optional<Bits> {
                                     std::feclearexcept(FE_ALL_EXCEPT);
                                     if (!GetParam().set()) return std::nullopt;
                                     const std::string mode = FloatModeOfThread();
                                     Bits own = UseEverything();
                                     EXPECT_TRUE(AreTheSame(TrainInAJob(), TrainBriefly()));
                                     EXPECT_EQ(FloatModeOfThread(), mode);
                                     return own;
                                   }).get();
  if (!bits) GTEST_SKIP() << "cannot set this mode here";
  EXPECT_TRUE(AreTheSame(*bits, UseEverything()));
}

INSTANTIATE_TEST_SUITE_P(Each, HostsFloatMode, ::testing::ValuesIn(kFloatModes),
                         [](const auto& info) { return info.param.name; });

// Turkish has a decimal comma, dots between thousands, and an I whose small form is not i.
TEST(HostsLocale, StaysAndChangesNoBits) {
  const TempDir dir;
  const std::string make = "localedef -i tr_TR -f ISO-8859-9 '" + dir.Path("comma") + "'";
  if (std::system(make.c_str()) != 0) GTEST_SKIP() << "needs the package locales";
  setenv("LOCPATH", dir.Path().c_str(), 1);
  std::locale::global(std::locale("comma"));
  ASSERT_EQ(std::to_string(0.5), "0,500000");
  const auto before = ProcessState();
  const Bits bits = UseEverything();
  EXPECT_TRUE(AreTheSame(TrainInAJob(), TrainBriefly()));
  EXPECT_TRUE(AreTheSame(ProcessState(), before));
  std::locale::global(std::locale::classic());
  unsetenv("LOCPATH");
  EXPECT_TRUE(AreTheSame(bits, UseEverything()));
}

}  // namespace
}  // namespace gr::testing
