#include "graphrun/runtime/checkpoint/folder_files.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <charconv>
#include <filesystem>
#include <thread>

#include "graphrun/graph/messages.h"

namespace gr {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kPrefix = "checkpoint-";
constexpr std::string_view kEnded = "ended\n";
// A job that has just been killed may take a moment to let go.
constexpr int kLockAttempts = 40;
constexpr auto kLockInterval = std::chrono::milliseconds(50);

std::string FileName(int64_t step) { return fmt::format("{}{:08}.safetensors", kPrefix, step); }

fs::path LockPath(const std::string& folder) { return fs::path(folder) / "lock"; }

std::string Cause(int error) { return std::generic_category().message(error); }

std::vector<std::string> NamesIn(const std::string& folder) {
  std::vector<std::string> names;
  std::error_code error;
  for (fs::directory_iterator entry(folder, error), end; !error && entry != end;
       entry.increment(error)) {
    names.push_back(entry->path().filename());
  }
  if (error && error != std::errc::no_such_file_or_directory) {
    Fail("{}: cannot read the folder: {}", folder, error.message());
  }
  return names;
}

// Unlike flock(), this kind of lock can be asked about without being taken. Unlike a plain record
// lock, it also keeps two runs of one process apart.
struct flock WholeFile() {
  return {.l_type = F_WRLCK, .l_whence = SEEK_SET};
}

bool HasEndMark(int descriptor) {
  char first = 0;
  return pread(descriptor, &first, 1, 0) == 1;
}

// Returns 0 or the error.
int Lock(int descriptor) {
  for (int attempt = 1;; ++attempt) {
    struct flock lock = WholeFile();
    if (fcntl(descriptor, F_OFD_SETLK, &lock) == 0) return 0;
    if (errno != EAGAIN && errno != EACCES) return errno;
    if (attempt == kLockAttempts) return EAGAIN;
    std::this_thread::sleep_for(kLockInterval);
  }
}

}  // namespace

bool IsFolder(const std::string& path) {
  std::error_code ignored;
  return fs::is_directory(path, ignored);
}

bool IsRunFolder(const std::string& path) {
  return IsFolder(path) &&
         (StatusOf(path) != RunStatus::kNotStarted || !CheckpointSteps(path).empty());
}

std::string CheckpointPath(const std::string& folder, int64_t step) {
  return fs::path(folder) / FileName(step);
}

std::vector<int64_t> CheckpointSteps(const std::string& folder) {
  std::vector<int64_t> steps;
  for (const std::string& name : NamesIn(folder)) {
    if (!name.starts_with(kPrefix)) continue;
    int64_t step = -1;
    std::from_chars(name.data() + kPrefix.size(), name.data() + name.size(), step);
    if (step >= 0 && name == FileName(step)) steps.push_back(step);
  }
  std::ranges::sort(steps);
  return steps;
}

Checkpoint ReadCheckpointAt(const std::string& folder, int64_t step) {
  const std::string path = CheckpointPath(folder, step);
  // An archive of a run folder may bring a named pipe, which would be waited for without end.
  if (std::error_code ignored; fs::is_other(path, ignored)) {
    Fail<DamagedCheckpoint>("{}: expected an ordinary file, not a pipe or device", path);
  }
  Checkpoint checkpoint = ReadCheckpoint(path);
  if (checkpoint.state.step != step) {
    Fail<DamagedCheckpoint>("{}: misnamed: it holds step {}", path, checkpoint.state.step);
  }
  return checkpoint;
}

std::optional<NamedCheckpoint> NewestCheckpoint(
    const std::string& folder,
    const std::function<void(int64_t step, const std::string& cause)>& on_damaged) {
  const std::vector<int64_t> steps = CheckpointSteps(folder);
  for (size_t i = steps.size(); i-- > 0;) {
    try {
      return NamedCheckpoint{CheckpointPath(folder, steps[i]), ReadCheckpointAt(folder, steps[i])};
    } catch (const DamagedCheckpoint& error) {
      if (i == 0) Fail("{}; there is no earlier checkpoint to fall back on", error.what());
      on_damaged(steps[i], error.what());
    }
  }
  return std::nullopt;
}

FolderLock::FolderLock(const std::string& folder) {
  if (folder.empty()) Fail("a run folder needs a name");
  std::error_code error;
  fs::create_directories(folder, error);
  if (error) Fail("{}: cannot make the run folder: {}", folder, error.message());
  descriptor_ = open(LockPath(folder).c_str(), O_RDWR | O_CREAT | O_CLOEXEC | O_NOFOLLOW, 0666);
  if (descriptor_ < 0) Fail("{}: cannot write in the run folder: {}", folder, Cause(errno));
  try {
    const int refusal = Lock(descriptor_);
    if (refusal == EAGAIN) Fail("{}: the run folder is locked: another job is using it", folder);
    if (refusal != 0) Fail("{}: cannot lock the run folder: {}", folder, Cause(refusal));
    for (const std::string& name : NamesIn(folder)) {
      if (name.starts_with(".graphrun-") && name.ends_with(".part")) {
        fs::remove(fs::path(folder) / name, error);
      }
    }
    ended_ = HasEndMark(descriptor_);
    // A run that is killed has no chance to do this later.
    if (ftruncate(descriptor_, 0) != 0) {
      Fail("{}: cannot write in the run folder: {}", folder, Cause(errno));
    }
  } catch (...) {
    close(descriptor_);
    throw;
  }
}

FolderLock::~FolderLock() {
  if (ended_) {
    // Without the mark, an evaluator takes the run for cut off. Nothing is lost.
    [[maybe_unused]] const ssize_t written = pwrite(descriptor_, kEnded.data(), kEnded.size(), 0);
  }
  close(descriptor_);
}

RunStatus StatusOf(const std::string& folder) {
  const int descriptor = open(LockPath(folder).c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  if (descriptor < 0) return RunStatus::kNotStarted;
  struct flock lock = WholeFile();
  const bool held = fcntl(descriptor, F_OFD_GETLK, &lock) == 0 && lock.l_type != F_UNLCK;
  const bool marked = HasEndMark(descriptor);
  close(descriptor);
  if (held) return RunStatus::kRunning;
  return marked ? RunStatus::kEnded : RunStatus::kCutOff;
}

}  // namespace gr
