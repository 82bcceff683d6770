#include "graphrun/runtime/comm/mpi.h"

#include <algorithm>
#include <chrono>
#include <cstring>
#include <list>
#include <mutex>
#include <thread>

#include "graphrun/base/messages.h"
#include "graphrun/runtime/comm/mpi_library.h"

namespace gr::mpi {
namespace {

constexpr int kDataTag = 0;
constexpr int kFarewellTag = 1;
// MPI counts bytes in an int.
constexpr size_t kLongestPiece = size_t{1} << 30;

// MPI moves nothing unless it is asked, so a wait is a loop.
class Wait {
 public:
  double seconds() const {
    return std::chrono::duration<double>(std::chrono::steady_clock::now() - start_).count();
  }
  // Ranks may share cores, and one that is late by this much is at other work.
  void Pause() const {
    constexpr double kBusySeconds = 0.05;
    if (seconds() < kBusySeconds) return std::this_thread::yield();
    std::this_thread::sleep_for(std::chrono::microseconds(100));
  }

 private:
  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
};

// What each rank sends to each other, once, when it fails or leaves.
struct Farewell {
  int rank = 0;
  // Empty if it leaves.
  char cause[1020] = {};
};

// A job's part of MPI. It outlives the job until all farewells have come, since MPI may give what
// is left on a freed communicator to the next.
class Ranks {
 public:
  Ranks(const Library& mpi, double timeout) : mpi_(mpi), timeout_(timeout) {}

  void Join(Handle given) {
    rank = mpi_.Rank(given);
    size = mpi_.Size(given);
    Handle request = mpi_.StartCopy(given, &comm_);
    for (const Wait wait; !mpi_.Test(request); wait.Pause()) {
      if (wait.seconds() > timeout_) {
        Fail<RunError>("not all ranks of the MPI communicator arrived within {} s", timeout_);
      }
    }
    mpi_.ReturnErrors(comm_);
    is_open_ = true;
    has_left_.resize(size);
    unheard_ = size - 1;
    ListenForOne();
  }

  void Transfer(std::span<const Communicator::Send> sends,
                std::span<const Communicator::Receive> receives) {
    if (!is_open_) Fail<RunError>("MPI has been finalized");
    if (failure_) throw RunError(*failure_);
    try {
      Start(sends, receives);
      for (Piece& piece : pieces_) Await(piece);
    } catch (const std::exception& error) {
      for (Piece& piece : pieces_) {
        piece.receives ? mpi_.Cancel(piece.request) : mpi_.Forget(piece.request);
      }
      Abort(error.what());
      throw RunError(*failure_);
    }
  }

  void Abort(const std::string& cause) {
    if (failure()) return;
    failure_ = fmt::format("worker {} failed: {}", rank, cause);
    SayFarewell(*failure_);
  }

  const std::optional<std::string>& failure() {
    while (is_open_ && unheard_ > 0 && mpi_.Test(listening_)) {
      has_left_[heard_.rank] = true;
      if (!failure_ && heard_.cause[0] != '\0') failure_ = heard_.cause;
      --unheard_;
      ListenForOne();
    }
    return failure_;
  }

  void SayFarewell(const std::string& cause) {
    if (!is_open_ || std::exchange(has_said_farewell_, true)) return;
    said_.rank = rank;
    cause.copy(said_.cause, sizeof said_.cause - 1);
    for (int peer = 0; peer < size; ++peer) {
      if (peer != rank)
        saying_.push_back(mpi_.StartSend(comm_, peer, kFarewellTag, &said_, sizeof said_));
    }
  }

  // After a farewell: gives the communicator back, if all is over. That of a failed job stays,
  // together with the sends that nobody may have taken.
  bool TryToClose() {
    if (!is_open_ || failure() || !IsQuiet()) return false;
    mpi_.Free(comm_);
    is_open_ = false;
    return true;
  }

  void CloseForFinalize() {
    constexpr double kSecondsAfterFailure = 2;
    for (const Wait wait; is_open_; wait.Pause()) {
      const double most = failure() ? kSecondsAfterFailure : timeout_;
      if (!IsQuiet() && wait.seconds() < most) continue;
      mpi_.Cancel(listening_);
      for (Handle& request : saying_) mpi_.Forget(request);
      mpi_.Free(comm_);
      is_open_ = false;
    }
  }

  int rank = 0;
  int size = 0;

 private:
  struct Piece {
    Handle request;
    int peer;
    int bytes;
    bool receives;
  };

  void ListenForOne() {
    if (unheard_ == 0) return;
    listening_ = mpi_.StartReceive(comm_, std::nullopt, kFarewellTag, &heard_, sizeof heard_);
  }

  bool IsQuiet() {
    return unheard_ == 0 &&
           std::ranges::all_of(saying_, [&](Handle& one) { return mpi_.Test(one); });
  }

  void Start(std::span<const Communicator::Send> sends,
             std::span<const Communicator::Receive> receives) {
    pieces_.clear();
    const auto start = [&](int peer, char* data, size_t bytes, bool is_receive) {
      for (size_t at = 0; at < bytes; at += kLongestPiece) {
        const auto count = static_cast<int>(std::min(kLongestPiece, bytes - at));
        const Handle request = is_receive
                                   ? mpi_.StartReceive(comm_, peer, kDataTag, data + at, count)
                                   : mpi_.StartSend(comm_, peer, kDataTag, data + at, count);
        pieces_.push_back({request, peer, count, is_receive});
      }
    };
    for (const auto& [peer, data, bytes] : receives)
      start(peer, static_cast<char*>(data), bytes, true);

    // A send cannot be taken back, so after a failure its bytes must outlive the caller's. The same
    // bytes to several peers are copied once.
    const auto repeats = [&](size_t i) {
      return i > 0 && sends[i].data == sends[i - 1].data && sends[i].bytes == sends[i - 1].bytes;
    };
    size_t total = 0;
    for (size_t i = 0; i < sends.size(); ++i) total += repeats(i) ? 0 : sends[i].bytes;
    if (outbox_.size() < total) outbox_.resize(total);
    char* end = outbox_.data();
    for (size_t i = 0; i < sends.size(); ++i) {
      const auto& [peer, data, bytes] = sends[i];
      if (!repeats(i)) end = std::copy_n(static_cast<const char*>(data), bytes, end);
      start(peer, end - bytes, bytes, false);
    }
  }

  void Await(Piece& piece) {
    // What it sent before its farewell may still be on its way.
    constexpr double kSecondsAfterFarewell = 1;
    int bytes = piece.bytes;
    std::optional<Wait> since_farewell;
    for (const Wait wait; !mpi_.Test(piece.request, piece.receives ? &bytes : nullptr);
         wait.Pause()) {
      if (failure()) throw RunError(*failure_);
      if (has_left_[piece.peer] && !since_farewell) since_farewell.emplace();
      if (since_farewell && since_farewell->seconds() > kSecondsAfterFarewell) {
        Fail<RunError>("it waits for worker {}, which has closed its session", piece.peer);
      }
      if (wait.seconds() > timeout_) {
        Fail<RunError>("it has waited {} s for worker {}; all ranks must make the same calls",
                       timeout_, piece.peer);
      }
    }
    if (bytes != piece.bytes) Fail<RunError>("it is out of step with worker {}", piece.peer);
  }

  const Library& mpi_;
  const double timeout_;
  Handle comm_ = 0;
  bool is_open_ = false;
  std::optional<std::string> failure_;
  std::vector<Piece> pieces_;
  std::vector<char> outbox_;

  Farewell said_;
  bool has_said_farewell_ = false;
  std::vector<Handle> saying_;
  Farewell heard_;
  Handle listening_ = 0;
  int unheard_ = 0;
  std::vector<bool> has_left_;
};

// All that MPI may still touch. It is never destroyed, as MPI may be finalized after all else.
class AllRanks {
 public:
  static AllRanks& Get() {
    static AllRanks* const all = [] {
      Library::Running().AtFinalize([](Handle, int, void*, void*) { return Get().Finalize(); });
      return new AllRanks;
    }();
    return *all;
  }

  std::shared_ptr<Ranks> Add(double timeout) {
    const std::lock_guard lock(mutex_);
    all_.remove_if([](const auto& ranks) { return ranks.use_count() == 1 && ranks->TryToClose(); });
    return all_.emplace_back(std::make_shared<Ranks>(Library::Running(), timeout));
  }

 private:
  int Finalize() noexcept try {
    const std::lock_guard lock(mutex_);
    for (const std::shared_ptr<Ranks>& ranks : all_) ranks->SayFarewell("");
    for (const std::shared_ptr<Ranks>& ranks : all_) ranks->CloseForFinalize();
    return 0;
  } catch (const std::exception&) {
    return 0;  // Anything else would end the program.
  }

  std::mutex mutex_;
  std::list<std::shared_ptr<Ranks>> all_;
};

class MpiCommunicator final : public Communicator {
 public:
  explicit MpiCommunicator(std::shared_ptr<Ranks> ranks) : ranks_(std::move(ranks)) {}
  ~MpiCommunicator() override {
    AsFarAsMpiWorks([&] { ranks_->SayFarewell(""); });
  }

  int rank() const override { return ranks_->rank; }
  int size() const override { return ranks_->size; }
  void Abort(const std::string& cause) noexcept override {
    AsFarAsMpiWorks([&] { ranks_->Abort(cause); });
  }
  std::optional<std::string> failure() const override { return ranks_->failure(); }

 private:
  template <typename Call>
  static void AsFarAsMpiWorks(const Call& call) noexcept try {
    call();
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): the others then time out.
  }

  void Transfer(std::span<const Send> sends, std::span<const Receive> receives) override {
    ranks_->Transfer(sends, receives);
  }

  std::shared_ptr<Ranks> ranks_;
};

}  // namespace
}  // namespace gr::mpi

namespace gr {

std::shared_ptr<Communicator> JoinMpi(MpiHandle ranks, double timeout_seconds) {
  if (!(timeout_seconds > 0)) Fail("the timeout cannot be {} s", timeout_seconds);
  const mpi::Handle given = mpi::Library::Running().CommunicatorOf(ranks.fortran);
  const std::shared_ptr<mpi::Ranks> joined = mpi::AllRanks::Get().Add(timeout_seconds);
  joined->Join(given);
  return std::make_shared<mpi::MpiCommunicator>(joined);
}

}  // namespace gr
