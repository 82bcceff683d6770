#pragma once

#include <string>

namespace gr::testing {

// A path inside the source tree.
std::string SourcePath(const std::string& relative);

// A folder that is removed with the object.
class TempDir {
 public:
  TempDir();
  TempDir(const TempDir&) = delete;
  TempDir& operator=(const TempDir&) = delete;
  ~TempDir();

  std::string Path(const std::string& name = "") const { return root_ + "/" + name; }
  // Returns the file's path.
  std::string Write(const std::string& name, const std::string& content) const;

 private:
  std::string root_;
};

}  // namespace gr::testing
