// A plan: one kind of call on one set of shapes, with every kernel, address and edge settled.
#pragma once

#include <exception>
#include <memory>
#include <string>
#include <vector>

#include "graphrun/graph/kernel.h"

namespace gr {

class Communicator;
class Observer;

// Whom the runs of a plan deal with. Either may be null.
struct Surroundings {
  // Needed for a plan with exchanges.
  Communicator* workers = nullptr;
  Observer* observer = nullptr;
};

// Memories are numbered as in Placement::devices. In a session on GPUs, this one more holds the
// values of the ops that fall back to the CPU.
inline constexpr int kHostMemory = -1;

// Arena offsets are multiples of this, except for views.
inline constexpr size_t kBufferAlignment = 256;

// A range of bytes in one memory.
struct Buffer {
  enum class Kind : uint8_t { kNone, kArena, kVariable, kConstant, kFeed };

  // kNone has the address null: an absent scratch, or an input that lends only its type.
  Kind kind = Kind::kNone;
  int memory = 0;
  // Into Plan::arenas, variables, constants or feeds.
  int index = 0;
  size_t offset = 0;
  size_t bytes = 0;
};

struct Instruction {
  enum class Kind : uint8_t {
    kKernel,
    kCopy,  // From inputs[0] to outputs[0], in another memory or better aligned.
    kSum,   // Gives each outputs[k], in the memory of inputs[k], the sum of all inputs. GPUs only.
    kExchange,  // A round with other workers: sends the inputs, and receives the outputs.
    kCommit,    // Comes after all that may fail, and before every write to a variable. Has no work.
  };

  Kind kind = Kind::kKernel;
  // Into Plan::graph; -1 for kCommit.
  int node = -1;
  // Where a kernel runs, or a copy arrives.
  int memory = 0;
  Kernel kernel;
  std::vector<Buffer> inputs;
  std::vector<Buffer> outputs;
  // A check, whose output is a view of its input.
  bool only_reads = false;
  Buffer scratch;
  // A rough time on one CPU core.
  double nanoseconds = 0;
  // The earlier instructions that must have finished, in rising order.
  std::vector<int> after;
};

// An instruction's kernel refused its values.
struct InstructionFailure {
  int instruction = 0;
  std::exception_ptr error;
};

struct Plan {
  struct Arena {
    int memory;
    size_t bytes;
  };
  // A Variable, Constant or Input node of `graph`.
  struct Slot {
    int node;
    int memory;
  };
  struct Fetch {
    TensorType type;
    Buffer buffer;
  };

  // Specialised, simplified and fused.
  std::shared_ptr<const GraphDef> graph;
  // Running them in this order is right, and so is any order that respects `after`.
  std::vector<Instruction> instructions;
  // One per memory in use.
  std::vector<Arena> arenas;
  std::vector<Slot> variables;
  std::vector<Slot> constants;
  std::vector<Slot> feeds;
  // One per output of `graph`. Valid once all instructions have run.
  std::vector<Fetch> fetches;
  // How much of the arenas each of the placement's devices accounts for.
  std::vector<size_t> device_bytes;
};

}  // namespace gr
