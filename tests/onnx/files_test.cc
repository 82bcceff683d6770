// Files that are damaged, reach outside their folder, or hold what is not supported.
#include <algorithm>
#include <filesystem>
#include <random>

#include "graphrun/base/files.h"
#include "graphrun/onnx/export.h"
#include "tests/onnx/models.h"
#include "tests/support/errors.h"
#include "tests/support/files.h"

namespace gr::testing {
namespace {

namespace fs = std::filesystem;
using onnx_proto::TensorProto;

std::string BytesOf(const Tensor& tensor) {
  return {static_cast<const char*>(tensor.raw()), tensor.bytes()};
}

class ExternalData : public ::testing::Test {
 protected:
  ExternalData() {
    fs::create_directories(dir_.Path("model/sub"));
    for (const char* name : {"model/sub/data", "outside", "model-beside"}) {
      dir_.Write(name, BytesOf(Floats({3}, {1, 2, 3})));
    }
  }

  // Of a model that returns two floats from the data.
  Tensor Read(const std::map<std::string, std::string>& entries, int64_t count = 2) const {
    Model model;
    model.Initializer("w", Tensor()).Node("y = Identity w").Output("y");
    TensorProto& tensor = *model.proto.mutable_graph()->mutable_initializer(0);
    tensor.set_dims(0, count);
    tensor.set_data_location(TensorProto::EXTERNAL);
    for (const auto& [key, value] : entries) {
      auto& entry = *tensor.add_external_data();
      entry.set_key(key);
      entry.set_value(value);
    }
    const std::string path = dir_.Write("model/model.onnx", model.proto.SerializeAsString());
    return RunModel(ImportOnnx(path), {}).at("y");
  }

  TempDir dir_;
};

TEST_F(ExternalData, IsReadFromInsideTheFolder) {
  fs::create_symlink("sub/data", dir_.Path("model/link"));
  EXPECT_EQ(Read({{"location", "sub/data"}}), Floats({2}, {1, 2}));
  EXPECT_EQ(Read({{"location", "link"}, {"offset", "4"}, {"length", "8"}}), Floats({2}, {2, 3}));
}

TEST_F(ExternalData, IsNotReadFromOutside) {
  fs::create_symlink("../outside", dir_.Path("model/link"));
  fs::create_symlink("../model-beside", dir_.Path("model/similar"));
  fs::create_directory_symlink("..", dir_.Path("model/up"));
  for (const std::string& location :
       std::vector<std::string>{"../outside", "sub/../../outside", dir_.Path("outside"), "link",
                                "similar", "up/outside", "../absent"}) {
    EXPECT_TRUE(Refuses(
        [&] {
          Read({{"location", location}});
        },
        {"'w'", "outside the model's folder"}))
        << location;
  }
}

TEST_F(ExternalData, IsReadFromAHuggingFaceCache) {
  const std::string snapshot = "cache/models--a--b/snapshots/1/onnx/";
  for (const std::string& folder : {snapshot, {"cache/models--a--b/blobs"}, {"cache/blobs/7f"}}) {
    fs::create_directories(dir_.Path(folder));
  }
  const auto blob = [&](const std::string& name) {
    return dir_.Path("cache/models--a--b/blobs/" + name);
  };
  fs::create_symlink("../../../blobs/m", dir_.Path(snapshot + "model.onnx"));
  fs::create_symlink("../../../blobs/d", dir_.Path(snapshot + "data"));
  fs::copy_file(dir_.Path("outside"), dir_.Path("model/data"));
  Read({{"location", "data"}});
  fs::copy_file(dir_.Path("model/model.onnx"), blob("m"));
  const auto read = [&] { return RunModel(ImportOnnx(dir_.Path(snapshot + "model.onnx")), {}); };

  fs::copy_file(dir_.Path("outside"), blob("d"));
  EXPECT_EQ(read().at("y"), Floats({2}, {1, 2}));
  // The store that all models share.
  fs::rename(blob("d"), dir_.Path("cache/blobs/7f/7f00"));
  fs::create_symlink("../../blobs/7f/7f00", blob("d"));
  EXPECT_EQ(read().at("y"), Floats({2}, {1, 2}));
  fs::remove(blob("d"));
  fs::create_symlink(dir_.Path("outside"), blob("d"));
  EXPECT_TRUE(Refuses(read, {"outside the model's folder"}));
}

TEST_F(ExternalData, MustBeThereInFull) {
  const auto with = [&](const std::string& key, const std::string& value) {
    return [this, key, value] { Read({{key, value}, {"location", "sub/data"}}); };
  };
  EXPECT_TRUE(Refuses(with("location", "absent"), {"model.onnx", "absent", "No such file"}));
  EXPECT_TRUE(Refuses(with("location", "sub"), {"not a file"}));
  EXPECT_TRUE(Refuses(with("location", ""), {"no valid location"}));
  EXPECT_TRUE(Refuses(with("offset", "8"), {"has only 12"}));
  EXPECT_TRUE(Refuses(with("offset", "18446744073709551612"), {"has only 12"}));
  EXPECT_TRUE(Refuses(with("offset", "-4"), {"not a number of bytes"}));
  EXPECT_TRUE(Refuses(with("length", "12"), {"float32[2] needs 8"}));
  EXPECT_TRUE(Refuses(
      [&] {
        Read({{"location", "sub/data"}}, int64_t{1} << 39);
      },
      {"has only 12"}));
}

TEST_F(ExternalData, MustFitInMemory) {
  fs::resize_file(dir_.Path("model/sub/data"), int64_t{1} << 41);
  const auto read = [&] { Read({{"location", "sub/data"}}, int64_t{1} << 39); };
  EXPECT_TRUE(Refuses<RunError>(read, {"model.onnx", "'w'", "2.0 TiB"}));
}

TEST_F(ExternalData, IsWrittenOnlyUnderItsOwnName) {
  Model model;
  model.Initializer("../outside", Tensor(kInt64, {1000})).Output("../outside");
  auto& unused = *model.proto.mutable_graph()->mutable_initializer(0)->add_external_data();
  unused.set_key("location");
  unused.set_value("../model-beside");
  const std::string path = dir_.Path("model/saved.onnx");
  const auto save = [&] { SaveOnnx(model.Import(), {}, path, {.external_data = true}); };
  save();
  EXPECT_EQ(ReadFile(path).find("model-beside"), std::string::npos);

  const auto is_data = [](const fs::path& file) { return file.extension() == ".data"; };
  const fs::path data = *std::find_if(fs::directory_iterator(dir_.Path("model")), {}, is_data);
  fs::remove(data);
  fs::create_symlink("../outside", data);
  EXPECT_TRUE(Refuses(save, {"weights-", "plain file"}));
  EXPECT_EQ(ReadFile(dir_.Path("outside")), BytesOf(Floats({3}, {1, 2, 3})));
}

TEST(TensorFiles, HoldBytesOrValues) {
  const TempDir dir;
  TensorProto proto;
  const auto read = [&] { return ReadOnnxTensor(dir.Write("x.pb", proto.SerializeAsString())); };
  proto.add_dims(2);
  proto.set_data_type(TensorProto::UINT8);
  proto.add_int32_data(7);
  EXPECT_TRUE(Refuses(read, {"x.pb", "1 values", "uint8[2]"}));
  proto.add_int32_data(255);
  EXPECT_EQ(read(), Tensor::Of<uint8_t>({2}, {7, 255}));
  proto.set_int32_data(1, 256);
  EXPECT_TRUE(Refuses(read, {"cannot hold 256"}));
  proto.set_data_type(TensorProto::BOOL);
  proto.set_raw_data(std::string{0, 9});
  EXPECT_EQ(read(), Tensor::Of<bool>({2}, {false, true}));
  proto.set_dims(0, int64_t{1} << 39);
  EXPECT_TRUE(Refuses(read, {"has 2 bytes"}));
  proto.set_dims(0, -2);
  EXPECT_TRUE(Refuses(read, {"negative"}));
  proto.set_data_type(TensorProto::COMPLEX64);
  EXPECT_TRUE(Refuses(read, {"complex64"}));
}

TEST(Unsupported, AllOfItIsListedAtOnce) {
  Model model;
  model.Input("x", "float32[2]").Initializer("w", Floats({1}, {1}));
  model.Node("a = Unique x").Node("b = Unique a").Node("c = Relu b", {{"leak", 1}});
  model.Node("d = Cast c", {{"to", 15}}).Node("e = Identity d");
  model.Node("f = Gelu e").Node("y = Optional f", {{"type", 0}}).Output("y");
  onnx_proto::GraphProto& graph = *model.proto.mutable_graph();
  graph.mutable_initializer(0)->set_data_type(TensorProto::COMPLEX64);
  graph.mutable_input(0)->mutable_type()->mutable_tensor_type()->set_elem_type(TensorProto::STRING);
  graph.mutable_node(5)->set_domain("com.example");
  *graph.mutable_node(6)->mutable_attribute(0)->mutable_g()->add_node() =
      MakeNode("z = RoiAlign f");
  EXPECT_TRUE(Refuses([&] { model.Import(); },
                      {"model.onnx", "operator Unique", "and 1 more", "attribute 'leak' of Relu",
                       "complex128", "com.example.Gelu", "operator Optional", "operator RoiAlign",
                       "complex64: initialiser 'w'", "string: input 'x'"}));
}

TEST(Unsupported, OpsetsAreNamed) {
  for (const int opset : {8, 99}) {
    Model model(opset);
    model.Input("x", "float32[2]").Node("y = Relu x").Output("y");
    const std::string name = "opset " + std::to_string(opset);
    EXPECT_TRUE(Refuses([&] { model.Import(); }, {name.c_str(), "from 9 to"}));
  }
}

TEST(Damaged, GraphsNameTheNodeAndTheCause) {
  const auto with = [](const std::string& node, const std::vector<Attribute>& attributes = {}) {
    Model model;
    model.Input("x", "float32[1,1,4]")
        .Integers("huge", {int64_t{1} << 62, 4, 4})
        .Integers("five", {5});
    model.Node(node, attributes).Output("y");
    return [model] { model.Import(); };
  };
  EXPECT_TRUE(Refuses(with("y = Relu y"), {"Relu node", "reads 'y'"}));
  EXPECT_TRUE(Refuses(with("x = Relu x"), {"already has a value"}));
  EXPECT_TRUE(Refuses(with("z = Relu x"), {"nothing gives the output 'y'"}));
  EXPECT_TRUE(Refuses(with("y = Add x"), {"cannot have 1 inputs"}));
  EXPECT_TRUE(Refuses(with("y = Add x, -"), {"input 1 is missing"}));
  EXPECT_TRUE(Refuses(with("y = Add x, five"), {"Add node", "element types"}));
  EXPECT_TRUE(Refuses(with("y = Softmax x", {{"axis", 3}}), {"axis 3 is out of range"}));
  EXPECT_TRUE(Refuses(with("y = Softmax x", {{"axis", 1.0}}), {"'axis' must be of kind INT"}));
  EXPECT_TRUE(Refuses(with("y = Softmax x", {{"axis", 0}, {"axis", 1}}), {"'axis' twice"}));
  EXPECT_TRUE(Refuses(with("y = Transpose x", {{"perm", Ints{0, 0, 1}}}), {"twice"}));
  EXPECT_TRUE(Refuses(with("y = Reshape x, five"), {"cannot reshape"}));
  EXPECT_TRUE(Refuses(with("y = ConstantOfShape huge"), {"more than"}));
  EXPECT_TRUE(Refuses(with("y = Tile x, huge"), {"Tile node"}));
  EXPECT_TRUE(Refuses(with("y = MaxPool x", {{"kernel_shape", Ints{2}}, {"strides", Ints{0}}}),
                      {"'strides'"}));
}

TEST(Damaged, AHugeConstantIsNotMadeAtImport) {
  Model model;
  model.Integers("shape", {1 << 20, 1 << 19}).Node("y = ConstantOfShape shape").Output("y");
  EXPECT_EQ(model.Import().output().shape(), (Shape{1 << 20, 1 << 19}));
}

TEST(Damaged, AnInputCannotPassForAReservedOne) {
  Model model;
  model.Input("$training", "bool[]").Node("y = Not $training").Output("y");
  EXPECT_TRUE(Refuses([&] { model.Import(); }, {"'$training'", "starts with '$'"}));
}

TEST(Damaged, FilesAreRefusedOrImportedButNeverCrash) {
  const TempDir dir;
  const auto import = [&](const std::string& bytes) { ImportOnnx(dir.Write("m.onnx", bytes)); };
  const std::string whole = ReadFile(SourcePath("tests/reference/resnet.onnx"));
  EXPECT_TRUE(Refuses([&] { import(""); }, {"m.onnx", "empty"}));
  EXPECT_TRUE(Refuses([&] { import("<html>"); }, {"not an ONNX model"}));
  EXPECT_TRUE(Refuses([&] { import("version https://git-lfs"); }, {"Git LFS"}));
  EXPECT_TRUE(Refuses([&] { import(whole.substr(0, whole.size() / 2)); }, {"cut short"}));

  // The nodes come first in the file.
  constexpr size_t kBytesOfNodes = 3500;
  std::mt19937 bits(1);
  int refused = 0;
  for (int round = 0; round < 300; ++round) {
    std::string bytes = whole;
    bytes[bits() % kBytesOfNodes] = static_cast<char>(bits() % 8);
    try {
      import(bytes);
    } catch (const InputError&) {
      ++refused;
    }
  }
  EXPECT_GT(refused, 100);
}

}  // namespace
}  // namespace gr::testing
