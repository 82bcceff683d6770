// Writing for people. Results go to standard output, and everything else to standard error.
#pragma once

#include <fmt/core.h>

#include <string>
#include <vector>

namespace gr::cli {

// From now on drops the notes and all that goes to std::cout. For workers other than the chief.
void Mute();

// Says why the command failed, muted or not.
void PrintError(const std::string& message);

// Both end the line and flush it.
void PrintLine(const std::string& line);
void NoteLine(const std::string& line);

template <typename... Args>
void Print(fmt::format_string<Args...> format, Args&&... args) {
  PrintLine(fmt::format(format, std::forward<Args>(args)...));
}
template <typename... Args>
void Note(fmt::format_string<Args...> format, Args&&... args) {
  NoteLine(fmt::format(format, std::forward<Args>(args)...));
}

// Indented, with the columns aligned.
void PrintTable(const std::vector<std::vector<std::string>>& rows);

// Such as "1 tower" and "60,000 rows".
std::string Count(int64_t number, const std::string& noun, const std::string& plural_ending = "s");

}  // namespace gr::cli
