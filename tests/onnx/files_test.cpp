#include <protozero/pbf_writer.hpp>

#include <cstdlib>
#include <filesystem>
#include <fstream>

#include "onnx/format/reader.h"
#include "onnx/format/wire/schema.h"
#include "onnx/format/writer.h"
#include "onnx/harness.h"
#include "onnx/tensor_file.h"

namespace outpace::onnx {
namespace {

class OnnxFiles : public testing::Test {
 protected:
  OnnxFiles() { ensure(mkdtemp(folder_.data()) != nullptr, "a temporary folder can be made"); }
  ~OnnxFiles() override { std::filesystem::remove_all(folder_); }

  std::string path(const std::string& name) const { return folder_ + "/" + name; }
  std::string file_with(const std::string& content) const {
    write_file(path("file"), {content});
    return path("file");
  }

  // A model whose only initializer is two floats of external data.
  std::string external_model(const std::string& location, int64_t offset) const {
    std::string model;
    {
      protozero::pbf_writer root(model);
      protozero::pbf_writer graph(root, wire::model::graph);
      protozero::pbf_writer tensor(graph, wire::graph::initializer);
      tensor.add_int64(wire::tensor::dims, 2);
      tensor.add_int32(wire::tensor::data_type, static_cast<int>(ElementType::f32));
      tensor.add_int64(wire::tensor::data_location, wire::kExternalLocation);
      for (const auto& [key, value] :
           {std::pair("location", location), std::pair("offset", std::to_string(offset))}) {
        protozero::pbf_writer entry(tensor, wire::tensor::external_data);
        entry.add_string(wire::entry::key, key);
        entry.add_string(wire::entry::value, value);
      }
    }
    return file_with(model);
  }

  void write_weights(const std::string& name, int64_t offset) const {
    std::ofstream file(path(name), std::ios::binary);
    file.seekp(offset);
    file.write(reals({2}, {1.5, -2}).data<char>(), 8);
  }

 private:
  std::string folder_ = testing::TempDir() + "outpace-onnx-XXXXXX";
};

Source model_with_everything() {
  SourceBuilder branch(21, "branch_");
  branch.output("inner", branch.op("Relu", {"x"}));
  SourceBuilder model;
  const auto x = model.input("x", DType::f32, {"batch", Dim(), 0, 3});
  model.input("scalar", DType::boolean, {});
  const AttributeMap attributes = {{"integer", int64_t{-7}},
                                   {"real", 0.25F},
                                   {"text", std::string("a\0b", 3)},
                                   {"integers", Shape{1, -2}},
                                   {"none", Shape{}},
                                   {"reals", std::vector<float>{1, 2}},
                                   {"texts", std::vector<std::string>{"", "b"}},
                                   {"tensor", StoredTensor::of("", integers({4}))},
                                   {"graph", branch.subgraph()}};
  model.output(
      "y", model.op("Unknown", {x, "", model.constant(counting({3, 301})), model.constant(counting({500}))},
                    attributes));
  Source source = model.finish();
  source.metadata = {{"labels", "cat,dog"}};
  source.functions.push_back(
      {"Twice",
       "local",
       "",
       {{"", 21}},
       {"factor"},
       {{"offset", 1.0F}},
       {"", {{"Elu", {"a"}, {"b"}, {{"alpha", AttributeReference{"factor", 1}}}}}, {}, {{"a"}}, {{"b"}}}});
  return source;
}

TEST_F(OnnxFiles, AModelSurvivesWritingAndReading) {
  const Source written = model_with_everything();
  write_model(written, path("model.onnx"));
  const Source read = read_model(path("model.onnx"));
  EXPECT_EQ(serialize_model(read), serialize_model(written));

  EXPECT_EQ(to_string(read.graph.inputs[0].dims.value()), "[batch, ?, 0, 3]");
  EXPECT_EQ(to_string(read.graph.inputs[1].dims.value()), "[]");
  EXPECT_FALSE(read.graph.outputs[0].dims);
  EXPECT_EQ(read.metadata, written.metadata);
  const SourceNode& node = read.graph.nodes[0];
  EXPECT_EQ(node.inputs, written.graph.nodes[0].inputs);
  EXPECT_EQ(std::get<int64_t>(node.attributes.at("integer")), -7);
  EXPECT_EQ(std::get<std::string>(node.attributes.at("text")).size(), 3);
  EXPECT_EQ(std::get<Shape>(node.attributes.at("none")), Shape{});
  EXPECT_EQ(std::get<Subgraph>(node.attributes.at("graph"))->nodes[0].op_type, "Relu");
  EXPECT_EQ(std::get<AttributeReference>(read.functions[0].body.nodes[0].attributes.at("alpha")).name,
            "factor");
  EXPECT_EQ(read.graph.initializers[0].data.real_at(902), 902);
}

TEST_F(OnnxFiles, PackedWeightsAreAlignedViewsOfTheFile) {
  const Source source = model_with_everything();
  std::string packed;
  for (const Bytes& piece : pack_model(source)) packed += piece.view;
  const Bytes file = map_file(file_with(packed));
  const Source unpacked = unpack_model(file);
  EXPECT_EQ(serialize_model(unpacked), serialize_model(source));
  for (const StoredTensor& weights : unpacked.graph.initializers) {
    const ptrdiff_t offset = weights.data.data<char>() - file.view.data();
    EXPECT_TRUE(offset > 0 && offset < std::ssize(file.view) && offset % 64 == 0) << offset;
  }
  EXPECT_TRUE(fails_with(ErrorKind::invalid_model, {"cut short"},
                         [&] { unpack_model(Bytes::from(packed.substr(0, 40))); }));
}

TEST_F(OnnxFiles, ATensorKeepsItsNameAndAllItsBits) {
  const Shape values = {(int64_t{1} << 62) + 1, -3};
  write_tensor(path("tensor.pb"), "ticks", integers(values));
  const NamedTensor read = read_tensor(map_file(path("tensor.pb")), "");
  EXPECT_EQ(read.name, "ticks");
  EXPECT_EQ(read.tensor.integers(), values);
}

TEST_F(OnnxFiles, TypedFieldsAreNarrowedAndCounted) {
  std::string message;
  protozero::pbf_writer tensor(message);
  tensor.add_int64(wire::tensor::dims, 3);
  tensor.add_int32(wire::tensor::data_type, static_cast<int>(ElementType::i8));
  const std::vector<int32_t> packed = {-128, 127};
  tensor.add_packed_int32(wire::tensor::int32_data, packed.begin(), packed.end());
  EXPECT_TRUE(fails_with(ErrorKind::bad_input, {"needs 3 bytes", "has 2"},
                         [&] { read_tensor(Bytes::from(message), ""); }));
  tensor.add_int32(wire::tensor::int32_data, -1);
  EXPECT_TRUE(holds(read_tensor(Bytes::from(message), "").tensor, {3}, {-128, 127, -1}));
}

TEST_F(OnnxFiles, ExternalDataMayBeLinkedUnalignedAndBeyondFourGigabytes) {
  const int64_t offset = (int64_t{1} << 32) + 1;
  write_weights("blob", offset);
  std::filesystem::create_symlink(path("blob"), path("weights.bin"));
  EXPECT_TRUE(
      holds(read_model(external_model("weights.bin", offset)).graph.initializers[0].data, {2}, {1.5, -2}));
}

TEST_F(OnnxFiles, ExternalDataMustBeWholeAndInsideTheFolder) {
  write_weights("weights.bin", 0);
  for (const std::string& location :
       {path("weights.bin"), std::string("sub/../../weights.bin"), std::string("..")}) {
    EXPECT_TRUE(fails_with(ErrorKind::invalid_model, {"not inside"},
                           [&] { read_model(external_model(location, 0)); }));
  }
  EXPECT_TRUE(fails_with(ErrorKind::invalid_model, {"ends before"},
                         [&] { read_model(external_model("weights.bin", 4)); }));
  EXPECT_TRUE(fails_with(ErrorKind::bad_input, {"gone.bin", "beside the model"},
                         [&] { read_model(external_model("gone.bin", 0)); }));
  EXPECT_TRUE(fails_with(ErrorKind::bad_input, {"by its path"},
                         [&] { read_model(map_file(external_model("weights.bin", 0)), ""); }));
}

TEST_F(OnnxFiles, OtherFilesAreRecognized) {
  const std::map<std::string, std::string> hints = {
      {"", "empty"},
      {"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"},
      {"PK\x03\x04 archive", "ZIP archive"},
      {"plain words", "text that starts with 'plain words'"}};
  for (const auto& entry : hints) {
    EXPECT_TRUE(fails_with(ErrorKind::invalid_model, {"not an ONNX model", entry.second},
                           [&] { read_model(file_with(entry.first)); }));
  }
}

TEST_F(OnnxFiles, DamageGivesAModelOrAnErrorButNeverAnInternalOne) {
  SourceBuilder model;
  const auto x = model.input("x", DType::f32, {1, 2, 5, 5});
  const auto y = model.op("Conv", {x, model.constant(counting({2, 2, 1, 1}))}, {{"strides", Shape{2, 1}}});
  model.output("y", model.op("Reshape", {model.op("MaxPool", {y}, {{"kernel_shape", Shape{2, 2}}}),
                                         model.integers({0, -1})}));
  const std::string whole = serialize_model(model.finish());
  std::mt19937 random(1);
  int errors = 0;
  for (int trial = 0; trial < 2000; ++trial) {
    std::string damaged = whole.substr(0, trial % 8 == 0 ? 1 + random() % whole.size() : whole.size());
    damaged[random() % damaged.size()] = static_cast<char>(random());
    try {
      verify(import_model(read_model(Bytes::from(damaged), ""), {}));
    } catch (const Error& error) {
      ASSERT_NE(error.kind(), ErrorKind::internal) << error.what();
      ++errors;
    }
  }
  EXPECT_GT(errors, 1000);
}

}  // namespace
}  // namespace outpace::onnx
