#include "tests/docs/flags.h"

#include <fmt/core.h>

#include <map>
#include <stdexcept>

#include "tests/support/process.h"

namespace gr::testing {
namespace {

using Names = std::set<std::string>;

// The first words of the entries in a help text, which are indented by two spaces.
Names EntriesOf(const std::string& help) {
  Names entries;
  for (const std::string& line : Lines(help)) {
    if (line.find_first_not_of(' ') != 2) continue;
    for (const std::string& name : Words(Replaced(Words(line)[0], ",", " "))) entries.insert(name);
  }
  return entries;
}

std::string Help(const std::string& command) {
  const Outcome help = RunProgram("graphrun", Words(command + " --help"));
  if (help.status != 0) throw std::runtime_error("no help for '" + command + "': " + help.err);
  return help.out;
}

// Under "", those of all commands and graphrun's own.
std::map<std::string, Names> AskForFlags() {
  const std::string help = Help("");
  const size_t start = help.find("Commands:");
  Names commands = EntriesOf(help.substr(start, help.find("\n\n", start) - start));
  commands.insert("");
  std::map<std::string, Names> flags;
  for (const std::string& command : commands) {
    for (const std::string& entry : EntriesOf(Help(command))) {
      if (!entry.starts_with('-')) continue;
      flags[command].insert(entry);
      flags[""].insert(entry);
    }
  }
  return flags;
}

const std::map<std::string, Names>& FlagsByCommand() {
  static const std::map<std::string, Names> flags = AskForFlags();
  return flags;
}

// Adds what graphrun lacks of one command line. Flags before its name are another program's.
void CheckLine(const std::string& line, const std::string& place, Problems& problems) {
  const Names* known = nullptr;
  std::string previous;
  for (const std::string& word : Words(line)) {
    if (word == "|" || word == "&&") known = nullptr;
    if (previous == "graphrun" || previous.ends_with("bin/graphrun")) {
      // Anything else is a flag, or a placeholder such as COMMAND.
      const std::string command = std::islower(static_cast<unsigned char>(word[0])) ? word : "";
      const auto found = FlagsByCommand().find(command);
      known = found == FlagsByCommand().end() ? nullptr : &found->second;
      if (known == nullptr) problems.push_back(fmt::format("{}no command {}", place, word));
    }
    if (known != nullptr && word.starts_with("--") &&
        !known->contains(word.substr(0, word.find('=')))) {
      problems.push_back(fmt::format("{}no flag {}", place, word));
    }
    previous = word;
  }
}

}  // namespace

Problems UnknownFlags(const Page& page) {
  Problems problems;
  for (const std::string& span : page.code_spans) {
    CheckLine(span.starts_with("--") ? "graphrun " + span : span, page.path + ": ", problems);
  }
  for (const Block& block : page.blocks) {
    if (block.kind != "sh" || block.reason_to_skip.empty()) continue;
    for (const std::string& line : Lines(Replaced(block.text, "\\\n", " "))) {
      CheckLine(line.substr(0, line.find('#')), page.Place(block.line), problems);
    }
  }
  return problems;
}

Problems MissingFlags(const Page& page) {
  Names missing = FlagsByCommand().at("");
  for (const auto& [command, flags] : FlagsByCommand()) {
    if (!command.empty()) missing.insert(command);
  }
  for (const std::string& span : page.code_spans) {
    for (const std::string& word : Words(span)) missing.erase(word);
  }
  Problems problems;
  for (const std::string& name : missing) problems.push_back(page.path + ": nothing on " + name);
  return problems;
}

}  // namespace gr::testing
