// One name that means something in every medium goes through every command.
#include <fmt/core.h>
#include <gmock/gmock.h>

#include <filesystem>
#include <nlohmann/json.hpp>
#include <set>
#include <sstream>

#include "graphrun/graphrun.h"
#include "tests/support/command.h"

namespace gr::testing {
namespace {

namespace fs = std::filesystem;
using namespace std::string_literals;
using Json = nlohmann::json;
using Words = std::vector<std::string>;
using ::testing::Contains;
using ::testing::Each;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::Not;

// A formula, a table's and a shell's syntax, markup, Graphviz's escapes, a new title for the
// terminal, a forged line, DEL, a C1 control, a turn of the writing, and what XML cannot hold.
const std::string kWord =
    "=1+1,\"x\";<b>&lt;&#27;\\N{}$(touch "
    "pwned)\033]0;t\a\r\nforged\x7f\xc2\x9b\xe2\x80\xae\xef\xbf\xbfé";
// As people are to see it.
const std::string kShown =
    R"(=1+1,"x";<b>&lt;&#27;\N{}$(touch pwned)\x1b]0;t\x07\r\nforged\x7f\u009b\u202e\uffffé)";
// What a file's own name cannot hold.
const std::string kName = kWord + "\0/../../escaped"s;

// One grey pixel.
const std::string kPng =
    "\x89\x50\x4e\x47\x0d\x0a\x1a\x0a\x00\x00\x00\x0d\x49\x48\x44\x52\x00\x00\x00\x01\x00\x00\x00"
    "\x01\x08\x00\x00\x00\x00\x3a\x7e\x9b\x55\x00\x00\x00\x0a\x49\x44\x41\x54\x78\x9c\x63\x70\x00"
    "\x00\x00\x42\x00\x41\x29\x37\xf4\xef\x00\x00\x00\x00\x49\x45\x4e\x44\xae\x42\x60\x82"s;

::testing::AssertionResult IsPlainText(const std::string& text) {
  const auto failure = [&](const char* cause) {
    return ::testing::AssertionFailure() << cause << " in " << ::testing::PrintToString(text);
  };
  try {
    Json(text).dump();
  } catch (const Json::type_error&) {
    return failure("bad UTF-8");
  }
  for (const unsigned char byte : text) {
    if ((byte < ' ' && byte != '\n') || byte == 0x7f) return failure("a control character");
  }
  for (const char* part : {"\xc2\x9b", "\xe2\x80\xae", "\nforged"}) {
    if (text.find(part) != std::string::npos) return failure("a part of the name as it is");
  }
  return ::testing::AssertionSuccess();
}

// By RFC 4180, with lines that end in LF.
std::vector<Words> ParseCsv(std::string_view text, char separator) {
  std::vector<Words> rows = {{""}};
  bool quoted = false;
  for (size_t at = 0; at + 1 < text.size(); ++at) {
    std::string& cell = rows.back().back();
    if (quoted && text.substr(at, 2) == "\"\"") {
      cell += text[++at];
    } else if (text[at] == '"') {
      EXPECT_TRUE(quoted ? text[at + 1] == separator || text[at + 1] == '\n' : cell.empty());
      quoted = !quoted;
    } else if (!quoted && text[at] == separator) {
      rows.back().emplace_back();
    } else if (!quoted && (text[at] == '\n' || text[at] == '\r')) {
      rows.push_back({""});
    } else {
      cell += text[at];
    }
  }
  return rows;
}

std::string CsvCell(const std::string& text) {
  std::string cell = "\"";
  for (const char letter : text) cell.append(letter == '"' ? 2 : 1, letter);
  return cell + '"';
}

void CollectTexts(const Json& drawing, std::set<std::string>& texts) {
  if (drawing.is_object() && drawing.contains("text"))
    texts.insert(drawing["text"].get<std::string>());
  if (!drawing.is_structured()) return;
  for (const Json& part : drawing) CollectTexts(part, texts);
}

class Names : public Command {
 protected:
  // The commands run two folders down, so that a file that escapes is still seen.
  Names() { fs::create_directories(Here("")); }

  void TearDown() override {
    for (const auto& entry : fs::recursive_directory_iterator(dir_.Path())) {
      EXPECT_NE(entry.path().filename(), "pwned");
      EXPECT_THAT(entry.path().filename().string(), Not(HasSubstr("escaped")));
    }
  }

  std::string Here(const std::string& name) const { return dir_.Path("a/b/" + name); }
  void Write(const std::string& name, const std::string& content) const {
    dir_.Write("a/b/" + name, content);
  }
  std::string Content(const std::string& name) const { return Read("a/b/" + name); }

  // Both streams must be plain text.
  Outcome Plain(const Words& words, int status = 0) const {
    Outcome outcome = RunProgram("graphrun", words, {.folder = Here("")});
    EXPECT_EQ(outcome.status, status) << words[0] << ": " << outcome.err;
    EXPECT_TRUE(IsPlainText(outcome.out)) << words[0];
    EXPECT_TRUE(IsPlainText(outcome.err)) << words[0];
    return outcome;
  }
  Outcome OnCpu(Words words, int status = 0) const {
    words.insert(words.end(), {"--devices", "cpu:0-1"});
    return Plain(words, status);
  }

  // Its input, layer, metric and output have the name.
  void WriteModel(const std::string& name, const std::string& file) const {
    Graph g;
    const Value x = g.Input(name + "x", kFloat32, {kBatch, 2});
    const Value y = g.Output(name, nn::Dense(name, x, 2));
    nn::Sgd().Minimize(g.Metric(name, nn::MeanOverRows(ReduceSum(y * y, {1}))));
    Save(g, Here(file));
  }
  void WriteModelAndRows() const {
    WriteModel(kName, graph_);
    WriteSafetensors({{kName + "x", Tensor::Of<float>({2, 2}, {1, 2, 3, 4})}}, Here(rows_));
  }
  void WriteClassifier(const Shape& input) const {
    Graph g;
    const Value y =
        g.Output("y", nn::Dense("dense", nn::Flatten(g.Input("images", kFloat32, input)), 2));
    nn::Sgd().Minimize(g.Metric("loss", nn::CrossEntropy(y, g.Input("labels", kInt64, {kBatch}))));
    Save(g, Here("g.pbtxt"));
  }

  const std::string graph_ = kWord + ".pbtxt";
  const std::string rows_ = kWord + ".safetensors";
};

TEST_F(Names, StayTextOnTheTerminal) {
  WriteModelAndRows();
  const auto shows = HasSubstr(kShown + "\\x00/../../escaped");
  const Outcome trained = OnCpu({"train", graph_, "--data", rows_, "--log-every", "1", "--profile",
                                 "--run-dir", kWord, "--save", kWord + "w.safetensors"});
  EXPECT_THAT(trained.out, shows);
  EXPECT_THAT(trained.err, shows);
  for (const std::string& file : {graph_, rows_, kWord, kWord + "w.safetensors",
                                  kWord + "/checkpoint-00000001.safetensors"}) {
    EXPECT_THAT(Plain({"inspect", file}).out, shows);
  }
  EXPECT_THAT(OnCpu({"eval", graph_, "--data", rows_}).out, shows);
  EXPECT_THAT(OnCpu({"eval", graph_, "--data", rows_, "--follow", kWord}).out, shows);
  EXPECT_THAT(OnCpu({"run", graph_, "--feed", rows_}).out, shows);
  EXPECT_THAT(OnCpu({"bench", graph_, "--seconds", "0", "--profile"}).err, shows);
  EXPECT_THAT(OnCpu({"place", graph_}).out, shows);
  Plain({"convert", graph_, "m.onnx"});
  EXPECT_THAT(Plain({"inspect", "m.onnx"}).out, shows);
}

TEST_F(Names, StayTextInErrors) {
  WriteModelAndRows();
  // The message goes on after the name's zero byte.
  const auto names_it = HasSubstr(kShown + "\\x00/../../escapedx'");
  EXPECT_THAT(OnCpu({"train", graph_}, 2).err, names_it);
  EXPECT_THAT(OnCpu({"train", graph_, "--workers", "2"}, 2).err, names_it);
  for (const Words& words : std::vector<Words>{{kWord},
                                               {"inspect", kWord + ".onnx"},
                                               {"run", graph_, "--devices", kWord},
                                               {"train", graph_, "--nesterov=" + kWord}}) {
    EXPECT_THAT(Plain(words, 2).err, HasSubstr(kShown));
  }
}

TEST_F(Names, ComeBackFromJsonAsTheyWere) {
  WriteModelAndRows();
  std::istringstream lines(
      OnCpu({"train", graph_, "--data", rows_, "--eval-data", rows_, "--json", "--trace", "t.json"})
          .out);
  int count = 0;
  for (std::string line; std::getline(lines, line); ++count) {
    EXPECT_TRUE(Json::parse(line).at("metrics").contains(kName)) << line;
  }
  EXPECT_EQ(count, 3);

  EXPECT_TRUE(IsPlainText(Content("t.json")));
  Words nodes;
  const Json trace = Json::parse(Content("t.json"));
  for (const Json& event : trace.at("traceEvents"))
    nodes.push_back(event["args"].value("node", ""));
  EXPECT_THAT(nodes, Contains(HasSubstr(kName)));
}

TEST_F(Names, ThatAreNoUtf8LeaveAllOutputValid) {
  Graph g;
  g.Metric("caf@", nn::MeanOverRows(g.Input("x", kFloat32, {kBatch})));
  Save(g, Here("g.pbtxt"));
  // Only a text file can hold such a name.
  std::string text = Content("g.pbtxt");
  for (size_t at = 0; (at = text.find("caf@")) != std::string::npos;) text[at + 3] = '\xe9';
  Write("\xff.pbtxt", text);
  WriteNpy(Tensor::Of<float>({2}, {1, 3}), Here("x.npy"));

  EXPECT_THAT(Plain({"inspect", "\xff.pbtxt"}).out,
              ::testing::AllOf(HasSubstr("\\xff.pbtxt"), HasSubstr("caf\\xe9")));
  const Outcome outcome =
      OnCpu({"eval", "\xff.pbtxt", "--data", "x=x.npy", "--json", "--trace", "t.json"});
  EXPECT_EQ(Json::parse(outcome.out)["metrics"]["caf\ufffd"]["value"], 2);
  EXPECT_TRUE(Json::accept(Content("t.json")));
}

TEST_F(Names, AreDrawnAsTheyAreShown) {
  if (!fs::exists("/usr/bin/dot")) GTEST_SKIP() << "needs Graphviz";
  WriteModel(kName, "g.pbtxt");
  Write("cluster.pbtxt", R"(version: 1 mode: SYNC worker { name: "/job:<b>&\033\"\\" })");
  EXPECT_THAT(Plain({"place", "g.pbtxt", "--cluster", "cluster.pbtxt", "--out", "p.dot"}).out,
              HasSubstr(R"(/job:<b>&\x1b"\)"));
  EXPECT_TRUE(IsPlainText(Content("p.dot")));
  const Outcome drawn = RunProgram("/usr/bin/dot", {"-Tjson", Here("p.dot")});
  EXPECT_EQ(drawn.err, "");
  std::set<std::string> texts;
  CollectTexts(Json::parse(drawn.out), texts);
  EXPECT_THAT(texts, Contains(kShown + "\\x00"));
  EXPECT_THAT(texts, Contains(HasSubstr(R"(/job:<b>&\x1b"\)")));

  if (!fs::exists("/usr/bin/xmllint")) GTEST_SKIP() << "needs xmllint";
  OnCpu({"place", "g.pbtxt", "--out", "p.svg"});
  const Outcome text =
      RunProgram("/usr/bin/xmllint", {"--nonet", "--xpath", "string(/)", Here("p.svg")});
  EXPECT_EQ(text.err, "");
  EXPECT_THAT(text.out, HasSubstr(kShown));
}

TEST_F(Names, OfColumnsAndClassesStayTextInTables) {
  WriteClassifier({kBatch, 1});
  const std::string cell = CsvCell(kWord + "/../../escaped");
  Write("t.csv", fmt::format("{0},kind\n1,{0}\n2,@sum\n", cell));
  EXPECT_THAT(Plain({"inspect", "t.csv", "--separator", ","}).out, HasSubstr("\\u202e"));
  const Outcome trained = OnCpu({"train", "g.pbtxt", "--data", "images=t.csv:1", "--data",
                                 "labels=t.csv:2", "--separator", ",", "--save", "w.safetensors"});
  EXPECT_THAT(trained.err, HasSubstr("\\u202e"));
  EXPECT_THAT(ClassesToPredict(Session(Load(Here("g.pbtxt")), {.devices = "cpu:0"}),
                               {.weights = Here("w.safetensors")}),
              ElementsAre(HasSubstr("$(touch pwned)"), "@sum"));

  SaveClasses({{"labels", {kWord, " -cmd"}}}, Here("w.safetensors"));
  for (const auto& [file, separator] : {std::pair{"y.csv", ','}, {"y.tsv", '\t'}}) {
    // With these weights, the first row is of class 1 and the second of class 0.
    WriteSafetensors({{"dense/kernel", Tensor::Of<float>({1, 2}, {1, -1})},
                      {"dense/bias", Tensor::Of<float>({2}, {-1.5, 1.5})}},
                     Here("w.safetensors"));
    OnCpu({"run", "g.pbtxt", "--weights", "w.safetensors", "--feed", "images=t.csv:1",
           "--separator", ",", "--out", file});
    EXPECT_THAT(ParseCsv(Content(file), separator),
                ElementsAre(Words{"class", "y_" + kWord, "y_ -cmd", "p_" + kWord, "p_ -cmd"},
                            Words{"' -cmd", "-0.5", "0.5", "0.268941", "0.731059"},
                            Words{"'" + kWord, "0.5", "-0.5", "0.731059", "0.268941"}));
  }
}

TEST_F(Names, OfImagesAndTheirFoldersStayText) {
  WriteClassifier({kBatch, 2, 2, 1});
  for (const std::string& kind : {kWord, "\xff"s}) {
    fs::create_directories(Here("images/" + kind));
    Write(fmt::format("images/{}/{}.png", kind, kWord), kPng);
  }
  EXPECT_THAT(Plain({"inspect", "images"}).out, HasSubstr(kShown));
  OnCpu({"train", "g.pbtxt", "--data", "images", "--save", "w.safetensors"});
  OnCpu({"run", "g.pbtxt", "--weights", "w.safetensors", "--feed", "images", "--out", "y.csv"});
  const std::vector<Words> rows = ParseCsv(Content("y.csv"), ',');
  ASSERT_EQ(rows.size(), 3);
  EXPECT_THAT(rows, Each(::testing::SizeIs(6)));
  EXPECT_THAT(rows[1][0], ::testing::EndsWith(kWord + "/" + kWord + ".png"));
  EXPECT_THAT(rows, Each(Each(Not(::testing::StartsWith("=")))));
}

// They are written by the library, to a stream of the host's.
TEST_F(Names, AreSafeInTheLibrarysOwnReports) {
  WriteModelAndRows();
  const auto profile = std::make_shared<Profile>();
  Session session(Load(Here(graph_)), {.devices = "cpu:0-1", .observer = profile});
  std::ostringstream progress;
  Fit(session, OpenData({Here(rows_)}), {.callbacks = {ShowProgress(progress)}});
  for (const std::string& report :
       {progress.str(), profile->Report(), PlacementReport(session.placed(), 2),
        InspectFile(Here(graph_)).text}) {
    EXPECT_TRUE(IsPlainText(report));
    EXPECT_THAT(report, HasSubstr(kShown));
  }
}

}  // namespace
}  // namespace gr::testing
