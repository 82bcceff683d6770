// The README and the manual, held against the program.
#include <gmock/gmock.h>

#include <algorithm>
#include <filesystem>

#include "tests/docs/flags.h"
#include "tests/docs/run_page.h"
#include "tests/support/files.h"

namespace gr::testing {
namespace {

// Relative to the source tree.
std::vector<std::string> PageNames() {
  std::vector<std::string> names = {"README.md"};
  for (const auto& entry : std::filesystem::directory_iterator(SourcePath("docs"))) {
    if (entry.path().extension() == ".md") names.push_back("docs" / entry.path().filename());
  }
  std::ranges::sort(names);
  return names;
}

std::string TestName(std::string name) {
  std::ranges::replace_if(
      name, [](unsigned char c) { return std::isalnum(c) == 0; }, '_');
  return name;
}

void ExpectNone(const Problems& problems) {
  for (const std::string& problem : problems) ADD_FAILURE() << problem;
}

TEST(Manual, LinksAndPathsLeadSomewhere) {
  for (const std::string& name : PageNames())
    ExpectNone(BrokenReferences(ReadPage(SourcePath(name))));
}

TEST(Manual, IndexListsEveryPage) {
  const Page index = ReadPage(SourcePath("docs/README.md"));
  for (const std::filesystem::path name : PageNames()) {
    if (name.filename() == "README.md") continue;
    EXPECT_THAT(index.links, ::testing::Contains(name.filename().string()));
  }
}

TEST(Manual, NamesOnlyFlagsThatExist) {
  for (const std::string& name : PageNames()) ExpectNone(UnknownFlags(ReadPage(SourcePath(name))));
}

TEST(Manual, DescribesEveryCommandAndFlag) {
  ExpectNone(MissingFlags(ReadPage(SourcePath("docs/command-line.md"))));
}

using ManualPage = ::testing::TestWithParam<std::string>;

TEST_P(ManualPage, Runs) {
  const Page page = ReadPage(SourcePath(GetParam()));
  ExpectNone(page.problems);
  ExpectNone(RunPage(page));
}

INSTANTIATE_TEST_SUITE_P(, ManualPage, ::testing::ValuesIn(PageNames()),
                         [](const auto& test) { return TestName(test.param); });

// The place of a block, and why it is skipped.
using Skip = std::pair<std::string, std::string>;

std::vector<Skip> Skips() {
  std::vector<Skip> skips;
  for (const std::string& name : PageNames()) {
    for (const Block& block : ReadPage(SourcePath(name)).blocks) {
      if (block.reason_to_skip.empty()) continue;
      skips.emplace_back(name + ":" + std::to_string(block.line), block.reason_to_skip);
    }
  }
  return skips;
}

using ManualBlock = ::testing::TestWithParam<Skip>;

TEST_P(ManualBlock, Runs) { GTEST_SKIP() << GetParam().first << ": " << GetParam().second; }

INSTANTIATE_TEST_SUITE_P(, ManualBlock, ::testing::ValuesIn(Skips()),
                         [](const auto& test) { return TestName(test.param.first); });

}  // namespace
}  // namespace gr::testing
