#include "tests/workers/harness.h"

#include <netinet/in.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <filesystem>
#include <fstream>
#include <thread>

#include "graphrun/graph/files.h"
#include "graphrun/graph/messages.h"

namespace gr::testing {
namespace {

constexpr auto kLongestWait = std::chrono::minutes(1);

}  // namespace

ReservedPort::ReservedPort() : socket_(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0)) {
  const sockaddr_in any_port = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
  const int on = 1;
  if (bind(socket_.fd(), reinterpret_cast<const sockaddr*>(&any_port), sizeof any_port) != 0 ||
      setsockopt(socket_.fd(), SOL_SOCKET, SO_REUSEADDR, &on, sizeof on) != 0) {
    Fail<RunError>("cannot reserve a port");
  }
  address_ = net::LocalAddress(socket_);
}

net::Descriptor ReservedPort::Call(const std::string& bytes) const {
  std::string cause;
  net::Descriptor socket = net::Connect(address_, net::Clock::now() + kLongestWait, cause);
  if (!socket) Fail<RunError>("cannot call {}: {}", address(), cause);
  send(socket.fd(), bytes.data(), bytes.size(), MSG_NOSIGNAL);
  return socket;
}

bool Eventually(const std::function<bool()>& holds) {
  const auto deadline = net::Clock::now() + kLongestWait;
  while (!holds()) {
    if (net::Clock::now() > deadline) return false;
    std::this_thread::sleep_for(std::chrono::milliseconds(20));
  }
  return true;
}

Background::Background(const std::string& folder, const std::string& command) {
  const std::string script =
      fmt::format("exec </dev/null >'{}' 2>'{}'; cd '{}'; PATH='{}':$PATH; {}",
                  files_.Write("out", ""), files_.Write("err", ""), folder,
                  std::filesystem::canonical("/proc/self/exe").parent_path().string(), command);
  pid_ = fork();
  if (pid_ < 0) Fail<RunError>("cannot fork");
  if (pid_ > 0) return;
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  execl("/bin/sh", "sh", "-c", script.c_str(), nullptr);
  _exit(127);
}

Background::~Background() {
  Signal(SIGKILL);
  Wait();
}

void Background::Signal(int signal) const {
  if (status_ < 0) kill(pid_, signal);
}

int Background::Wait() {
  Eventually([&] {
    if (int status = 0; status_ < 0 && waitpid(pid_, &status, WNOHANG) == pid_) {
      status_ = WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
    }
    return status_ >= 0;
  });
  return status_;
}

std::string Background::out() const { return ReadFile(files_.Path("out")); }

std::string Background::err() const { return ReadFile(files_.Path("err")); }

bool Background::Prints(const std::string& text) const {
  return Eventually([&] { return out().find(text) != std::string::npos; });
}

pid_t Background::Worker(int rank) const {
  for (const auto& entry : std::filesystem::directory_iterator("/proc")) {
    pid_t pid = 0;
    pid_t parent = 0;
    std::string skipped;
    std::ifstream(entry.path() / "stat") >> pid >> skipped >> skipped >> parent;
    if (parent != pid_) continue;
    std::ifstream variables(entry.path() / "environ");
    for (std::string variable; std::getline(variables, variable, '\0');) {
      if (variable == fmt::format("GRAPHRUN_RANK={}", rank)) return pid;
    }
  }
  return 0;
}

bool IsAlive(pid_t pid) {
  std::string skipped;
  char state = 'Z';
  std::ifstream(fmt::format("/proc/{}/stat", pid)) >> skipped >> skipped >> state;
  return state != 'Z';
}

}  // namespace gr::testing
