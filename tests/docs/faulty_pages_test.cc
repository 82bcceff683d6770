// Each kind of fault in a page is noticed, and named with its place.
#include <gmock/gmock.h>

#include "tests/docs/flags.h"
#include "tests/docs/run_page.h"
#include "tests/support/files.h"

namespace gr::testing {
namespace {

using ::testing::AllOf;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;
using ::testing::Not;

class FaultyPage : public ::testing::Test {
 protected:
  Page Read(const std::string& text) const { return ReadPage(folder_.Write("page.md", text)); }

  static std::string Fenced(const std::string& info, const std::string& text) {
    return "```" + info + "\n" + text + "\n```\n";
  }

  static auto One(const std::string& place, const std::string& cause = "") {
    return ElementsAre(AllOf(HasSubstr(place), HasSubstr(cause)));
  }

  TempDir folder_;
};

TEST_F(FaultyPage, BlockThatNothingWouldCheck) {
  EXPECT_THAT(Read("Text\n\n    graphrun devices\n").problems, One("page.md:3:", "fence"));
  EXPECT_THAT(Read("# Title\n\tgraphrun devices\n").problems, One("page.md:2:", "fence"));
  EXPECT_THAT(Read("~~~sh\n").problems, One("page.md:1:", "fence"));
  EXPECT_THAT(Read("```sh\ntrue\n").problems, One("page.md:1:", "no end"));
  EXPECT_THAT(Read(Fenced("", "true")).problems, One("unknown kind"));
  EXPECT_THAT(Read(Fenced("bash", "true")).problems, One("unknown kind 'bash'"));
  EXPECT_THAT(Read(Fenced("sh skip", "true")).problems, One("REASON"));
  EXPECT_THAT(Read(Fenced("sh skip=\"\"", "true")).problems, One("REASON"));
  EXPECT_THAT(Read(Fenced("sh", "false && true")).problems, One("&&"));
  EXPECT_THAT(Read(Fenced("text", "graphrun devices")).problems, One("a command"));
  EXPECT_THAT(Read(Fenced("cpp file=a.cc", "") + Fenced("sh", "true")).problems, One("uses a.cc"));
}

TEST_F(FaultyPage, CommandThatFails) {
  const std::string good = Fenced("sh", "command=devices") + Fenced("sh", "graphrun $command");
  EXPECT_THAT(RunPage(Read(good)), IsEmpty());
  for (const char* bad :
       {"graphrun devices --colour\ntrue", "false | cat", "echo $unset", "exit"}) {
    EXPECT_THAT(RunPage(Read(good + Fenced("sh", bad))), One("page.md:7:", "failed")) << bad;
  }
  EXPECT_THAT(RunPage(Read("<!--\n" + Fenced("sh", "false") + "-->\n")), One("page.md:2:"));
  EXPECT_THAT(RunPage(Read(Fenced("sh skip=\"needs root\"", "false"))), IsEmpty());
}

TEST_F(FaultyPage, CodeThatFails) {
  const std::string first = Fenced("c", "#include <stdlib.h>\nint sum = 1 + 1;");
  EXPECT_THAT(RunPage(Read(first + Fenced("c", "exit(sum - 2);"))), IsEmpty());
  EXPECT_THAT(RunPage(Read(first + Fenced("c", "exit(sum);"))), One("page.md:5:", "failed"));
  EXPECT_THAT(RunPage(Read(first + Fenced("c", "exit(total);"))), One("page.md:6:", "total"));
  EXPECT_THAT(RunPage(Read(Fenced("cpp", "int main() { return 1; }"))), One("failed"));
  EXPECT_THAT(RunPage(Read(Fenced("cpp", "int main() { Gone(); }"))), One("page.md:2:", "Gone"));
}

TEST_F(FaultyPage, OutputThatIsNotPrinted) {
  const std::string command = Fenced("sh", "echo 'epoch 2:  loss 1.5e-05 [done]'");
  const auto problems = [&](const std::string& line) {
    return RunPage(Read(command + Fenced("output", line)));
  };
  EXPECT_THAT(problems("epoch 2: loss 0.25 [done]"), IsEmpty());
  EXPECT_THAT(problems("epoch … [done]"), IsEmpty());
  for (const char* line : {"epoch 3: …", "epoch 2: error …", "epoch 2:", "… [d]one]"}) {
    EXPECT_THAT(problems(line), One("page.md:4:", "nothing like")) << line;
  }
  EXPECT_THAT(RunPage(Read(Fenced("output", "epoch …") + command)), One("nothing like"));
}

TEST_F(FaultyPage, FileThatDoesNotLoad) {
  const auto problems = [&](const std::string& kind, const std::string& text) {
    return RunPage(Read(Fenced(kind, text)));
  };
  EXPECT_THAT(problems("pbtxt", R"(version: 1 node { name: "x" op: "Gone" })"), One("Gone"));
  EXPECT_THAT(problems("pbtxt", "mode: SYNC worker { replicas: 2 }"), IsEmpty());
  EXPECT_THAT(problems("pbtxt", "mode: SYNC worker { copies: 2 }"), One("copies"));
  EXPECT_THAT(problems("json", "{}\n{}"), IsEmpty());
  EXPECT_THAT(problems("json", "{}\n{…}"), One("not JSON"));
}

TEST_F(FaultyPage, ReferenceThatLeadsNowhere) {
  folder_.Write("other.md", "## What's `new`, in C++\n" + Fenced("sh", "# Comment"));
  const auto problems = [&](const std::string& text) { return BrokenReferences(Read(text)); };
  EXPECT_THAT(problems("# Top\n[a](other.md#whats-new-in-c) [b](#top) `tests/docs`"), IsEmpty());
  EXPECT_THAT(problems("[`a`](gone.md)"), One("no file", "gone.md"));
  EXPECT_THAT(problems("[a](other.md#comment)"), One("no heading"));
  EXPECT_THAT(problems("[a](#gone)"), One("no heading"));
  EXPECT_THAT(problems("Run `bash scripts/gone`."), One("scripts/gone"));
}

TEST_F(FaultyPage, FlagThatIsUnknownOrMissing) {
  const auto skipped = [&](const std::string& text) {
    return UnknownFlags(Read(Fenced("sh skip=\"needs a GPU\"", text)));
  };
  EXPECT_THAT(skipped("mpirun --host a graphrun train g --tf32 | grep --count x"), IsEmpty());
  EXPECT_THAT(skipped("graphrun train g \\\n  --tf16"), One("page.md:1:", "no flag --tf16"));
  EXPECT_THAT(skipped("graphrun inspect g --tf32"), One("no flag --tf32"));
  EXPECT_THAT(skipped("graphrun fit g"), One("no command fit"));
  EXPECT_THAT(UnknownFlags(Read("`--towers N`, `--replicas N`, `ls --all`")), One("--replicas"));

  const Problems missing = MissingFlags(Read("`train GRAPH`, `--towers N`"));
  for (const char* name : {"on eval", "on --feed", "on --data", "on --version"}) {
    EXPECT_THAT(missing, ::testing::Contains(::testing::EndsWith(name)));
  }
  EXPECT_THAT(missing, Not(::testing::Contains(HasSubstr("on --towers"))));
  EXPECT_THAT(missing, Not(::testing::Contains(HasSubstr("on train"))));
}

}  // namespace
}  // namespace gr::testing
