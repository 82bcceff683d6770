#pragma once

#include <sys/types.h>

#include <functional>
#include <string>
#include <vector>

#include "tests/support/files.h"
#include "tests/support/process.h"

namespace gr::testing {

// `graphrun`, running beside the test. Its process group is killed with the object.
class Background {
 public:
  // `line` is split at spaces. `environment` holds entries such as "NAME=value".
  Background(const std::string& line, const std::string& folder,
             const std::vector<std::string>& environment = {});
  Background(const Background&) = delete;
  Background& operator=(const Background&) = delete;
  ~Background();

  pid_t pid() const { return pid_; }
  // In the order in which they were started.
  std::vector<pid_t> Children() const;

  // So far.
  std::string Out() const;
  std::string Err() const;

  // Throws, with the program's messages, if it ends first or a minute passes.
  void WaitUntil(const std::function<bool()>& done);
  void WaitForMoreOutput();
  // Throws if it does not end within two minutes.
  Outcome Finish();

 private:
  bool HasEnded();

  TempDir scratch_;
  pid_t pid_ = 0;
  int status_ = -1;
};

}  // namespace gr::testing
