// Presses Tab in real shells, on a terminal.
#include <fcntl.h>
#include <fmt/core.h>
#include <gmock/gmock.h>
#include <poll.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <filesystem>
#include <sstream>

#include "tests/support/command.h"

namespace gr::testing {
namespace {

namespace fs = std::filesystem;
using Words = std::vector<std::string>;
using ::testing::HasSubstr;

struct Shell {
  std::string name;
  // Leaves out the machine's and the user's settings.
  std::string flag;
  // Loads `script`, and makes graphrun a function that adds its arguments to `typed`.
  std::string setup;
};

const Shell kShells[] = {
    {"bash", "--norc",
     R"(set -u; source ./script; graphrun() { printf '%s|' "$@" >>typed; echo >>typed; })"},
    {"zsh", "-f",
     R"(mkdir functions; cp script functions/_graphrun; fpath+=$PWD/functions; )"
     R"(autoload compinit; compinit -D -u; )"
     R"(graphrun() { printf '%s|' "$@" >>typed; echo >>typed; })"},
    {"fish", "--no-config",
     R"(source ./script; function graphrun; printf '%s|' $argv >>typed; echo >>typed; end)"},
};

class Completion : public Command, public ::testing::WithParamInterface<int> {
 protected:
  void SetUp() override {
    if (!fs::exists(program_)) GTEST_SKIP() << "needs " << program_;
    dir_.Write("script", Succeed("completion " + shell_.name));
    dir_.Write("setup", shell_.setup);
  }

  // The arguments that graphrun gets from each line, each followed by a bar.
  Words Type(const Words& lines) const {
    std::string keys = "source ./setup\n";
    for (const std::string& line : lines) keys += "graphrun " + line + "\n";
    const std::string screen = Converse(keys + "exit\n");
    Words typed;
    std::istringstream stream(fs::exists(dir_.Path("typed")) ? Read("typed") : "");
    for (std::string line; std::getline(stream, line);) typed.push_back(line);
    EXPECT_EQ(typed.size(), lines.size()) << screen;
    typed.resize(lines.size());
    return typed;
  }

 private:
  // Returns what the shell showed.
  std::string Converse(std::string_view keys) const {
    const int terminal = posix_openpt(O_RDWR | O_NOCTTY | O_CLOEXEC | O_NONBLOCK);
    if (terminal < 0 || grantpt(terminal) != 0 || unlockpt(terminal) != 0) return "no terminal";
    const pid_t child = Start(ptsname(terminal));
    constexpr int kPatienceMs = 120'000;
    std::string screen;
    pollfd wanted = {terminal, POLLIN | POLLOUT};
    while (poll(&wanted, 1, kPatienceMs) > 0) {
      const ssize_t written = keys.empty() ? 0 : write(terminal, keys.data(), keys.size());
      keys.remove_prefix(std::max<ssize_t>(written, 0));
      if (keys.empty()) wanted.events = POLLIN;
      char block[4096];
      const ssize_t count = read(terminal, block, sizeof block);
      if (count <= 0 && (wanted.revents & POLLHUP) != 0) break;
      screen.append(block, std::max<ssize_t>(count, 0));
    }
    close(terminal);
    kill(child, SIGKILL);
    waitpid(child, nullptr, 0);
    return screen;
  }

  pid_t Start(const char* terminal) const {
    posix_spawnattr_t session;
    posix_spawnattr_init(&session);
    posix_spawnattr_setflags(&session, POSIX_SPAWN_SETSID);
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_addchdir_np(&actions, dir_.Path().c_str());
    posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, terminal, O_RDWR, 0);
    posix_spawn_file_actions_adddup2(&actions, STDIN_FILENO, STDOUT_FILENO);
    posix_spawn_file_actions_adddup2(&actions, STDIN_FILENO, STDERR_FILENO);
    const std::string home = "HOME=" + dir_.Path();
    const char* const arguments[] = {program_.c_str(), shell_.flag.c_str(), nullptr};
    const char* const environment[] = {home.c_str(), "PATH=/usr/bin:/bin", "TERM=dumb", nullptr};
    pid_t child = 0;
    const int error = posix_spawn(&child, arguments[0], &actions, &session,
                                  const_cast<char**>(arguments), const_cast<char**>(environment));
    posix_spawn_file_actions_destroy(&actions);
    posix_spawnattr_destroy(&session);
    if (error != 0) throw std::runtime_error("cannot run " + program_);
    return child;
  }

  const Shell& shell_ = kShells[GetParam()];
  const std::string program_ = "/usr/bin/" + shell_.name;
};

TEST_P(Completion, CompletesCommandsFlagsChoicesAndFiles) {
  dir_.Write("two words $(touch pwned).onnx", "");
  fs::create_directory(dir_.Path("rock"));
  const std::vector<std::pair<std::string, std::string>> cases = {
      {"tr\t", "train|"},
      {"--v\t", "--version|"},
      {"help ins\t", "help|inspect|"},
      {"completion z\t", "completion|zsh|"},
      {"train ml\t", "train|mlp.pbtxt|"},
      {"train --json --epochs 2 ml\t", "train|--json|--epochs|2|mlp.pbtxt|"},
      {"train tw\t", "train|two words $(touch pwned).onnx|"},
      {"train two\\ w\t --no-sh\t", "train|two words $(touch pwned).onnx|--no-shuffle|"},
      {"convert g.pb ml\t", "convert|g.pb|mlp.pbtxt|"},
      {"train g.pb --devices gpu:0 --loss cr\t",
       "train|g.pb|--devices|gpu:0|--loss|cross-entropy|"},
      {"train g.pb --optimizer=s\t", "train|g.pb|--optimizer=sgd|"},
      {"place g.pb --routing h\t", "place|g.pb|--routing|hierarchical|"},
      {"train g.pb --weights sta\t", "train|g.pb|--weights|start.safetensors|"},
      {"train g.pb --data images=row\t", "train|g.pb|--data|images=rows.safetensors|"},
      {"run g.pb --feed a=a.npy b=row\t", "run|g.pb|--feed|a=a.npy|b=rows.safetensors|"},
      {"train g.pb --run-dir ro\tx", "train|g.pb|--run-dir|rock/x|"},
      // Neither a file for a number, nor another command's flag.
      {"train g.pb --epochs ml\t", "train|g.pb|--epochs|ml|"},
      {"devices --no-sh\t", "devices|--no-sh|"},
  };
  Words lines;
  for (const auto& [line, expected] : cases) lines.push_back(line);
  const Words typed = Type(lines);
  for (size_t i = 0; i < cases.size(); ++i) EXPECT_EQ(typed[i], cases[i].second);
  EXPECT_FALSE(fs::exists(dir_.Path("pwned")));
}

INSTANTIATE_TEST_SUITE_P(Shells, Completion, ::testing::Range(0, 3),
                         [](const auto& test) { return kShells[test.param].name; });

// The words that the script for bash offers for `key`.
std::string BashList(const std::string& script, const std::string& key) {
  const std::string start = fmt::format("'{}') takes=(word ", key);
  if (script.find(start) == std::string::npos) throw std::runtime_error("no words for " + key);
  const size_t first = script.find(start) + start.size();
  return script.substr(first, script.find(')', first) - first);
}

TEST_F(Command, CompletionHasEachFlagOfTheHelpAndOnlyChoicesThatWork) {
  const std::string script = Succeed("completion bash");
  std::istringstream commands(BashList(script, " 1"));
  int flags = 0;
  for (std::string command; commands >> command && command != "help";) {
    const std::string offered = BashList(script, command + " -") + " ";
    std::istringstream help(Succeed(command + " --help"));
    for (std::string line; std::getline(help, line);) {
      if (!line.starts_with("  --")) continue;
      EXPECT_THAT(offered, HasSubstr(line.substr(2, line.find_first_of(" ,", 2) - 2) + " "));
      ++flags;
    }
  }
  EXPECT_GT(flags, 200);
  // Their choices are listed apart from the code that reads them.
  for (const std::string flag : {"--routing", "--separator", "--decimal"}) {
    std::istringstream choices(BashList(script, "train " + flag));
    for (std::string choice; choices >> choice;) {
      EXPECT_TRUE(Fails(2, fmt::format("train none.pb {} {}", flag, choice), {"none.pb"}));
    }
  }
  EXPECT_TRUE(Fails(2, "completion csh", {"bash, zsh or fish", "'csh'"}));
}

}  // namespace
}  // namespace gr::testing
