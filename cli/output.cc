#include "graphrun/cli/output.h"

#include <algorithm>
#include <iostream>
#include <new>

#include "graphrun/base/messages.h"
#include "graphrun/cli/parser.h"

namespace gr::cli {
namespace {

constexpr int kRunFailed = 1;
constexpr int kBadInput = 2;

class Discard final : public std::streambuf {
  int overflow(int c) override { return traits_type::not_eof(c); }
};

bool muted = false;

void ForEachLine(std::string_view text, void (*write)(const std::string&)) {
  while (!text.empty()) {
    const size_t end = std::min(text.find('\n'), text.size());
    write(std::string(text.substr(0, end)));
    text.remove_prefix(std::min(end + 1, text.size()));
  }
}

}  // namespace

void Mute() {
  // Never destroyed, as std::cout is flushed after all else.
  static auto* const discard = new Discard;
  std::cout.rdbuf(discard);
  muted = true;
}

int ReportFailure(const std::exception& error) {
  const bool is_bad_input = dynamic_cast<const InputError*>(&error) != nullptr;
  std::string message = Printable(error.what());
  if (!is_bad_input && std::cout.bad()) message = "cannot write to standard output";
  if (dynamic_cast<const std::bad_alloc*>(&error) != nullptr) message = "out of memory";
  if (const auto* usage = dynamic_cast<const NoCommand*>(&error)) message += "\n\n" + usage->help;
  // Writing to std::cerr flushes std::cout, which may be what has failed.
  std::cout.exceptions(std::ios::goodbit);
  std::cerr << "graphrun: " + message + '\n';
  return is_bad_input ? kBadInput : kRunFailed;
}

void PrintLine(const std::string& line) { std::cout << Printable(line) + '\n' << std::flush; }

void NoteLine(const std::string& line) {
  if (!muted) std::cerr << Printable(line) + '\n';
}

void PrintLines(std::string_view text) { ForEachLine(text, PrintLine); }
void NoteLines(std::string_view text) { ForEachLine(text, NoteLine); }

void Warn(const std::string& warning) { Note("warning: {}", warning); }

void PrintTable(const TextTable& rows) {
  for (const std::string& line : AlignColumns(rows)) Print("  {}", line);
}

}  // namespace gr::cli
