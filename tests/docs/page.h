// A Markdown page, taken apart as far as its test needs. README.md gives the rules.
#pragma once

#include <set>
#include <string>
#include <vector>

namespace gr::testing {

// Messages that each start with a place.
using Problems = std::vector<std::string>;

struct Block {
  // Of its opening fence.
  int line = 0;
  std::string kind;
  std::string file;
  std::string reason_to_skip;
  std::string text;
};

struct Page {
  std::string path;
  std::vector<Block> blocks;
  // The prose's own: what stands between backticks, where its links lead, and its headings'
  // anchors.
  std::vector<std::string> code_spans;
  std::vector<std::string> links;
  std::set<std::string> anchors;
  // Blocks that are malformed, or that nothing would check.
  Problems problems;

  std::string Place(int line) const { return path + ":" + std::to_string(line) + ": "; }
};

Page ReadPage(const std::string& path);

// Links, anchors and paths of the source tree that lead nowhere.
Problems BrokenReferences(const Page& page);

std::vector<std::string> Lines(const std::string& text);
std::vector<std::string> Words(const std::string& text);
bool Contains(const std::string& text, const std::string& part);
std::string Replaced(std::string text, const std::string& from, const std::string& to);

}  // namespace gr::testing
