#include "graphrun/cli/parser.h"

#include <CLI/CLI.hpp>
#include <algorithm>
#include <map>

namespace gr::cli {
namespace {

constexpr const char* kOverview = R"(
Examples:
  graphrun train examples/graphs/fashion_cnn.pbtxt --towers 2 --epochs 1 \
      --data /usr/share/datasets/fashion-mnist --save cnn.safetensors
  graphrun place examples/graphs/fashion_cnn.pbtxt --devices gpu:0-3 --out cnn.svg

'graphrun COMMAND --help' lists a command's flags.
Exit status: 0 done, 1 the run failed, 2 bad usage or input.)";

// Names the first word that nothing took, with the nearest flag or command.
void RefuseLeftovers(const CLI::App& app) {
  const std::vector<std::string> words = app.remaining();
  if (words.empty()) return;
  const std::string word =
      words[0].substr(0, words[0].starts_with("--") ? words[0].find('=') : 200);
  const bool is_flag = word.starts_with('-');
  const bool is_top = app.get_parent() == nullptr;
  std::vector<std::string> known;
  if (is_flag) {
    for (const CLI::Option* option : app.get_options()) known.push_back(option->get_name());
  } else if (is_top) {
    for (const CLI::App* command : app.get_subcommands({})) known.push_back(command->get_name());
  }
  const std::string nearest = Suggestion(word, known);
  const std::string help =
      fmt::format("; see 'graphrun {}--help'", is_top ? "" : app.get_name() + " ");
  const char* kind = is_flag ? "unknown flag" : is_top ? "unknown command" : "unexpected argument";
  Fail("{} '{}'{}", kind, word, nearest.empty() ? help : nearest);
}

CLI::Option* AddOption(CLI::App& command, const FlagInfo& flag) {
  if (flag.names.empty()) {
    return command.add_option_function(flag.placeholder, flag.store, flag.help)
        ->required()
        ->option_text(" ");
  }
  const std::string names = Join(flag.names, ",");
  if (flag.turn) {
    return command.add_flag_callback(
        names, [turn = flag.turn] { turn(true); }, flag.help);
  }
  CLI::Option* const option =
      flag.list != nullptr
          ? command.add_option(names, *flag.list, flag.help)->allow_extra_args(flag.takes_many)
          : command.add_option_function(names, flag.store, flag.help)->take_last();
  if (flag.splits_at_commas) option->delimiter(',');
  return option->option_text(flag.placeholder)->type_name("value");
}

CommandInfo InfoOf(const Command& command) {
  CommandInfo info = {command.name, command.summary};
  Flags flags(&info);
  command.declare(flags);
  return info;
}

void AddOptions(CLI::App& parser, const CommandInfo& command) {
  std::map<const FlagInfo*, CLI::Option*> options;
  for (const FlagInfo& flag : command.flags) {
    CLI::Option* const option = options[&flag] = AddOption(parser, flag)->group(flag.group);
    if (flag.excludes != nullptr) option->excludes(options.at(flag.excludes));
    if (flag.needs != nullptr) option->needs(options.at(flag.needs));
  }
  parser.footer(command.footer);
}

}  // namespace

FlagTable TableOf(const std::vector<Command>& commands) {
  FlagTable table;
  FlagInfo any_command = {.placeholder = "COMMAND", .takes = Takes::kWord};
  for (const Command& command : commands) {
    CommandInfo& info = table.emplace_back(InfoOf(command));
    info.flags.push_back({.names = {"--help"}, .help = "List the flags"});
    any_command.choices.push_back(command.name);
  }
  table.push_back({"help", "List a command's flags", {any_command}});
  return table;
}

int ParseCommandLine(int argc, const char* const* argv, const std::vector<Command>& commands) {
  CLI::App app("Trains and runs op graphs on any number of devices.\n", "graphrun");
  app.set_version_flag("--version", "graphrun " GRAPHRUN_VERSION, "Print the version and exit");
  app.allow_extras()->require_subcommand(0, 1)->group("Commands");
  app.get_formatter()->column_width(26);
  app.get_formatter()->label("SUBCOMMAND", "COMMAND");
  app.get_formatter()->label("Positionals", "Arguments");
  int chosen = -1;
  for (int index = 0; index < std::ssize(commands); ++index) {
    CLI::App* parser = app.add_subcommand(commands[index].name, commands[index].summary);
    parser->callback([&chosen, index] { chosen = index; });
    AddOptions(*parser, InfoOf(commands[index]));
  }
  app.footer(kOverview);

  const auto refuse_leftovers = [&] {
    RefuseLeftovers(app);
    for (const CLI::App* command : app.get_subcommands()) RefuseLeftovers(*command);
  };
  try {
    std::vector<const char*> words(argv, argv + argc);
    // "graphrun help train" means "graphrun train --help".
    if (argc > 1 && std::string_view(argv[1]) == "help") {
      words.erase(words.begin() + 1);
      words.push_back("--help");
    }
    app.parse(argc, words.data());
  } catch (const CLI::Success& request) {
    app.exit(request);
    return -1;
  } catch (const CLI::ParseError& error) {
    refuse_leftovers();
    const std::vector<CLI::App*> named = app.get_subcommands();
    Fail("{}; see 'graphrun {}--help'", error.what(),
         named.empty() ? "" : named[0]->get_name() + " ");
  }
  refuse_leftovers();
  if (chosen < 0) throw NoCommand(app.help());
  return chosen;
}

}  // namespace gr::cli
