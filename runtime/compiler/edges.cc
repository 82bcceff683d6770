#include "graphrun/runtime/compiler/edges.h"

#include <algorithm>
#include <map>
#include <memory_resource>

namespace gr {
namespace {

// Who last wrote each range of the arenas and the variables, and who has read it since.
class AccessLog {
 public:
  void Read(const Buffer& buffer, int instruction, std::vector<int>& after) {
    const auto [first, last] = Cut(buffer);
    for (auto range = first; range != last; ++range) {
      Access& access = range->second;
      after.push_back(access.writer);
      reads_.push_back({instruction, access.last_read});
      access.last_read = static_cast<int>(reads_.size()) - 1;
    }
  }

  void Write(const Buffer& buffer, int instruction, std::vector<int>& after) {
    const auto [first, last] = Cut(buffer);
    for (auto range = first; range != last; ++range) {
      const auto [writer, last_read] = range->second;
      // The readers have waited for the writer.
      if (last_read < 0) after.push_back(writer);
      for (int read = last_read; read >= 0; read = reads_[read].before) {
        after.push_back(reads_[read].reader);
      }
    }
    RangesOf(buffer).erase(std::next(first), last);
    first->second = {instruction};
  }

 private:
  // The reads of a range form a list, whose tail the parts of the range share once it is cut.
  struct Reading {
    int reader;
    int before;
  };
  struct Access {
    int writer = -1;
    int last_read = -1;
  };
  // By start; each ends where the next starts.
  using Ranges = std::pmr::map<size_t, Access>;

  Ranges& RangesOf(const Buffer& buffer) {
    std::pmr::vector<Ranges>& all = buffer.kind == Buffer::Kind::kArena ? arenas_ : variables_;
    if (buffer.index >= std::ssize(all)) all.resize(buffer.index + 1);
    if (all[buffer.index].empty()) all[buffer.index].emplace(0, Access());
    return all[buffer.index];
  }

  // Makes ranges start at both ends of the buffer.
  std::pair<Ranges::iterator, Ranges::iterator> Cut(const Buffer& buffer) {
    Ranges& ranges = RangesOf(buffer);
    auto next = ranges.upper_bound(buffer.offset);
    const auto cut_at = [&](size_t offset) {
      while (next != ranges.end() && next->first <= offset) ++next;
      const auto around = std::prev(next);
      return around->first == offset ? around : ranges.emplace_hint(next, offset, around->second);
    };
    const auto first = cut_at(buffer.offset);
    return {first, cut_at(buffer.offset + buffer.bytes)};
  }

  std::pmr::monotonic_buffer_resource memory_;
  std::pmr::vector<Ranges> arenas_{&memory_};
  std::pmr::vector<Ranges> variables_{&memory_};
  std::vector<Reading> reads_;
};

void AddMemoryEdges(std::vector<Instruction>& instructions, int commit) {
  AccessLog log;
  std::vector<int> after;
  for (int i = 0; i < std::ssize(instructions); ++i) {
    Instruction& instruction = instructions[i];
    const auto changes = [&](const Buffer& buffer) {
      return buffer.bytes > 0 && (buffer.kind == Buffer::Kind::kArena ||
                                  (buffer.kind == Buffer::Kind::kVariable && i > commit));
    };
    const auto write = [&](const Buffer& buffer) {
      if (changes(buffer)) log.Write(buffer, i, after);
    };
    after = instruction.after;
    for (const Buffer& input : instruction.inputs) {
      if (changes(input)) log.Read(input, i, after);
    }
    if (!instruction.only_reads) std::ranges::for_each(instruction.outputs, write);
    write(instruction.scratch);

    std::erase_if(after, [&](int earlier) { return earlier < 0 || earlier == i; });
    std::sort(after.begin(), after.end());
    instruction.after.assign(after.begin(), std::unique(after.begin(), after.end()));
  }
}

// The commit waits for all before it, so it stands in for them in the edges of those after it.
void AddCommitEdges(std::vector<Instruction>& instructions, int commit) {
  std::vector<bool> awaited(commit);
  for (int i = 0; i < commit; ++i) {
    for (const int earlier : instructions[i].after) awaited[earlier] = true;
  }
  for (int i = 0; i < commit; ++i) {
    if (!awaited[i]) instructions[commit].after.push_back(i);
  }
  for (size_t i = commit + 1; i < instructions.size(); ++i) {
    std::vector<int>& after = instructions[i].after;
    std::erase_if(after, [&](int earlier) { return earlier < commit; });
    if (after.empty()) after.push_back(commit);
  }
}

}  // namespace

void DeriveEdges(std::vector<Instruction>& instructions) {
  const auto found =
      std::ranges::find(instructions, Instruction::Kind::kCommit, &Instruction::kind);
  const auto commit = static_cast<int>(found - instructions.begin());
  AddMemoryEdges(instructions, commit);
  if (found != instructions.end()) AddCommitEdges(instructions, commit);
}

}  // namespace gr
