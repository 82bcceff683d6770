// Training on a stream of rows. docs/streams.md describes it.
#pragma once

#include "graphrun/runtime/session.h"

#pragma GCC visibility push(default)
namespace gr {

// A bounded sample of all the rows that a worker has added, in which each has the same chance to
// be, however long ago it came (Vitter's algorithm R). What it keeps and draws follows from the
// session's seed, the worker's rank and the calls so far.
class Reservoir {
 public:
  // Of so many rows on this worker. The session must outlive it.
  Reservoir(const Session& session, int64_t capacity);

  // Copies the rows that it keeps. Each call gives the inputs of the first, with rows of the same
  // shapes; of an input without rows, the latest value counts. A call that throws adds nothing.
  // Other workers take no part.
  void Add(const Feeds& rows);

  // This worker's part of a global batch, for Session::TrainOwn(); every worker calls it. Each
  // gives rows in proportion to those that it has added, none twice, and so fewer if it holds
  // fewer.
  Feeds Sample(int64_t batch);

  // The rows that it holds, and those that it has been given.
  int64_t size() const { return std::min(added_, capacity_); }
  int64_t added() const { return added_; }

  // For LoopState::own, as views that hold until the next Add(). The names start with "reservoir/".
  TensorMap State() const;
  // Ignores other names, and is empty afterwards if there are no such.
  void SetState(const TensorMap& state);

 private:
  bool HasRowsFor(const std::string& input) const;
  void Allocate(const Feeds& like);
  void ExpectLikeTheFirst(const Feeds& rows) const;
  int64_t ShareOfBatch(int64_t batch) const;

  const Session* session_;
  int64_t capacity_;
  // By input. Those with rows have room for the capacity.
  TensorMap held_;
  int64_t added_ = 0;
  int64_t samples_ = 0;
};

}  // namespace gr
#pragma GCC visibility pop
