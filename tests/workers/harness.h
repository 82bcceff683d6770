// Ports and background processes for the tests of jobs.
#pragma once

#include <sys/types.h>

#include <functional>
#include <string>
#include <vector>

#include "graphrun/runtime/workers/socket.h"
#include "tests/support/files.h"

namespace gr::testing {

// A loopback port on which nobody listens, and which the kernel gives to nobody else.
class ReservedPort {
 public:
  ReservedPort();

  std::string port() const { return std::to_string(address_.port); }
  std::string address() const { return address_.ToString(); }
  // Waits until somebody listens, and sends `bytes`.
  net::Descriptor Call(const std::string& bytes = "") const;

 private:
  net::Descriptor socket_;
  net::Address address_;
};

// Whether `holds` comes true within a minute.
bool Eventually(const std::function<bool()>& holds);

// A shell command in the background, with the built programs on its PATH. Its last word must
// replace the shell, as by `exec`. It is killed with the object.
class Background {
 public:
  Background(const std::string& folder, const std::string& command);
  Background(const Background&) = delete;
  Background& operator=(const Background&) = delete;
  ~Background();

  void Signal(int signal) const;
  // The exit status, 128 plus the signal that ended it, or -1 if it is still running a minute
  // later.
  int Wait();

  std::string out() const;
  std::string err() const;
  // Whether its standard output comes to hold `text`.
  bool Prints(const std::string& text) const;

  // The process that it has launched for `rank`, or 0.
  pid_t Worker(int rank) const;

 private:
  TempDir files_;
  pid_t pid_ = 0;
  int status_ = -1;
};

// A zombie is not.
bool IsAlive(pid_t pid);

}  // namespace gr::testing
