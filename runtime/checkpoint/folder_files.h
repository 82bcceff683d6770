// The files in a run folder. Not part of the public API.
#pragma once

#include <functional>

#include "graphrun/runtime/checkpoint/transfer.h"

namespace gr {

bool IsFolder(const std::string& path);
// Whether a run has used the folder.
bool IsRunFolder(const std::string& path);

std::string CheckpointPath(const std::string& folder, int64_t step);
// In rising order. None if there is no such folder.
std::vector<int64_t> CheckpointSteps(const std::string& folder);
Checkpoint ReadCheckpointAt(const std::string& folder, int64_t step);

// The newest intact checkpoint, if there is any checkpoint. Tells `on_damaged` of each newer one,
// and throws if all are damaged.
std::optional<NamedCheckpoint> NewestCheckpoint(
    const std::string& folder,
    const std::function<void(int64_t step, const std::string& cause)>& on_damaged);

// The right to write a run folder. It is the kernel's lock on the file "lock", so it ends with its
// process. What the file holds says whether the last run came to its end.
class FolderLock {
 public:
  // Makes the folder if need be, and removes what a killed run left half written.
  explicit FolderLock(const std::string& folder);
  FolderLock(const FolderLock&) = delete;
  FolderLock& operator=(const FolderLock&) = delete;
  ~FolderLock();

  // Until this is called, the end of the lock leaves the last run's mark as it was found.
  void MarkStarted() { ended_ = false; }
  void MarkEnded() { ended_ = true; }

 private:
  int descriptor_ = -1;
  bool ended_ = false;
};

enum class RunStatus : uint8_t { kNotStarted, kRunning, kEnded, kCutOff };
RunStatus StatusOf(const std::string& folder);

}  // namespace gr
