#include "graphrun/graph/files.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cctype>
#include <cerrno>
#include <filesystem>

#include "graphrun/graph/messages.h"

namespace gr {
namespace {

namespace fs = std::filesystem;

std::string LastCause() { return std::generic_category().message(errno); }

class Descriptor {
 public:
  Descriptor(const std::string& path, int flags)
      : fd_(open(path.c_str(), flags | O_CLOEXEC, 0666)) {}
  Descriptor(const Descriptor&) = delete;
  Descriptor& operator=(const Descriptor&) = delete;
  ~Descriptor() {
    if (is_open()) close(fd_);
  }

  bool is_open() const { return fd_ >= 0; }
  int get() const { return fd_; }

 private:
  int fd_;
};

bool WriteAll(const Descriptor& file, const std::vector<std::string_view>& parts) {
  for (std::string_view part : parts) {
    while (!part.empty()) {
      const ssize_t written = write(file.get(), part.data(), part.size());
      if (written < 0 && errno != EINTR) return false;
      part.remove_prefix(std::max<ssize_t>(written, 0));
    }
  }
  return true;
}

// The file behind a symbolic link, so that the link itself survives.
fs::path Target(const std::string& path) {
  std::error_code missing;
  const fs::path resolved = fs::canonical(path, missing);
  return missing ? fs::path(path) : resolved;
}

fs::path Folder(const fs::path& file) { return file.has_parent_path() ? file.parent_path() : "."; }

// A pipe or a device, which renaming would destroy.
bool IsSpecial(const std::string& path) {
  std::error_code ignored;
  return fs::is_other(path, ignored);
}

}  // namespace

std::string ReadFile(const std::string& path) {
  const Descriptor file(path, O_RDONLY);
  if (!file.is_open()) Fail("{}: cannot read: {}", path, LastCause());
  struct stat status {};
  fstat(file.get(), &status);
  // One byte more than the size, so that the end is seen without growing.
  std::string content(std::max<size_t>(status.st_size + 1, 4096), '\0');
  size_t size = 0;
  while (true) {
    if (size == content.size()) content.resize(2 * size);
    const ssize_t got = read(file.get(), content.data() + size, content.size() - size);
    if (got == 0) break;
    if (got < 0 && errno != EINTR) Fail("{}: cannot read: {}", path, LastCause());
    size += std::max<ssize_t>(got, 0);
  }
  content.resize(size);
  return content;
}

void CheckWritable(const std::string& path) {
  if (path.empty()) Fail("cannot write a file without a name");
  std::error_code ignored;
  if (fs::is_directory(path, ignored)) Fail("{}: cannot write: it is a folder", path);
  const fs::path folder = Folder(Target(path));
  if (!IsSpecial(path) && access((folder / ".").c_str(), W_OK) != 0) {
    Fail("{}: cannot write in the folder {}: {}", path, folder.string(), LastCause());
  }
}

void ReplaceFile(const std::string& path, const std::vector<std::string_view>& parts) {
  CheckWritable(path);
  if (IsSpecial(path)) {
    const Descriptor file(path, O_WRONLY);
    if (file.is_open() && WriteAll(file, parts)) return;
    Fail<RunError>("{}: cannot write: {}", path, LastCause());
  }

  static std::atomic<int> next_number = 0;
  const fs::path target = Target(path);
  const fs::path side =
      Folder(target) / fmt::format(".graphrun-{}-{}.part", getpid(), next_number++);
  const Descriptor file(side, O_WRONLY | O_CREAT | O_TRUNC | O_NOFOLLOW);
  if (struct stat old{}; file.is_open() && stat(target.c_str(), &old) == 0) {
    fchmod(file.get(), old.st_mode & 0777);
  }
  if (!file.is_open() || !WriteAll(file, parts) || fsync(file.get()) != 0 ||
      rename(side.c_str(), target.c_str()) != 0) {
    const std::string cause = LastCause();
    unlink(side.c_str());
    Fail<RunError>("{}: cannot write: {}", path, cause);
  }
  if (const Descriptor folder(Folder(target), O_RDONLY); folder.is_open()) fsync(folder.get());
}

std::string Extension(const std::string& path) {
  std::string ending = fs::path(path).extension();
  std::transform(ending.begin(), ending.end(), ending.begin(),
                 [](unsigned char letter) { return std::tolower(letter); });
  return ending;
}

}  // namespace gr
