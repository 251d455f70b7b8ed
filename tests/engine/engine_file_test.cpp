#include "engine/examples.h"
#include "engine/execution_context.h"
#include "engine/release.h"
#include "onnx/format/writer.h"

namespace outpace::examples {
namespace {

class EngineFile : public FolderTest {
 protected:
  std::string file() const { return path("model.engine"); }
  std::shared_ptr<const Engine> load(EngineOptions options = {}) const {
    return std::make_shared<const Engine>(read_model_file(file()), std::move(options));
  }
};

void expect_affine(const std::shared_ptr<const Engine>& engine) {
  const Tensor y =
      ExecutionContext(engine).run({{"x", Tensor::of(DType::f32, {2, 3}, {0, 1, 2, 3, 4, 5})}})[0].tensor;
  EXPECT_EQ(bits_of(y), bits_of(Tensor::of(DType::f32, {2, 3}, {1, 3, 7, 4, 9, 16})));
}

TEST_F(EngineFile, KeepsShapesAndOptions) {
  const EngineOptions options{.precision = Precision::fp32,
                              .shapes = {{{"x", {2, 3}}}, {{"x", {5, 3}}}},
                              .disabled = {"epilogues", "wgmma"}};
  Engine({affine_model()}, options).save(file());
  const auto engine = load();
  EXPECT_EQ(engine->options().shapes, options.shapes);
  EXPECT_EQ(engine->options().disabled, options.disabled);
  EXPECT_EQ(engine->precision(), Precision::fp32);
  EXPECT_EQ(engine->notes(), std::vector<std::string>());
  expect_affine(engine);
}

TEST_F(EngineFile, WeightsStayInTheMappedFile) {
  write_sections(file(), engine_file_sections(conv_model(), {}));
  const Bytes bytes = map_file(file());
  const SectionFile sections = read_sections(bytes, file());
  const Tensor weights = onnx::unpack_model(sections.sections.back().content).graph.initializers.at(0).data;
  EXPECT_GE(weights.data<char>(), bytes.view.data());
  EXPECT_LE(weights.data<char>() + weights.byte_size(), bytes.view.data() + bytes.view.size());
  EXPECT_EQ(reinterpret_cast<uintptr_t>(weights.bytes()) % 64, 0);
}

TEST_F(EngineFile, AnotherDeviceOrReleaseIsPlannedAgain) {
  Engine({affine_model()}, {.shapes = {{{"x", {2, 3}}}}}).save(file());
  const ModelFile original = read_model_file(file());
  const auto notes_after = [&](const std::function<void(SavedBuild&)>& change) {
    SavedBuild saved = *original.saved;
    saved.programs[0].blobs = {Bytes::from("tactics that mean nothing here")};
    change(saved);
    write_sections(file(), engine_file_sections(original.source, saved));
    const auto engine = load();
    expect_affine(engine);
    return engine->notes().empty() ? "" : engine->notes().front();
  };
  const auto other_gpu = [](SavedBuild& saved) {
    saved.device_kind = "cuda";
    saved.device_name = "NVIDIA Z9";
    saved.precision = "bf16";
  };
  const auto later_release = [](SavedBuild& saved) {
    saved.release = "99.0";
    saved.precision = "fp3";
    saved.disabled = {"a-later-optimization"};
  };
  const auto other_cpu = [](SavedBuild& saved) {
    saved.device_kind = "cpu";
    saved.device_name = "Zilog Z80";
  };
  EXPECT_TRUE(mentions(notes_after(other_cpu), {"Zilog Z80", "planned again"}));
  EXPECT_TRUE(mentions(notes_after(other_gpu), {"NVIDIA Z9", "planned again"}));
  EXPECT_TRUE(
      mentions(notes_after(later_release), {"Outpace 99.0", std::string(release()), "planned again"}));
}

TEST_F(EngineFile, UnknownSectionsAreSkipped) {
  write_sections(
      file(), {{"from-a-later-release", {Bytes::from("abc")}}, {"source", onnx::pack_model(affine_model())}});
  expect_affine(load());
}

TEST_F(EngineFile, EveryChangedOrMissingByteIsNoticed) {
  write_sections(file(), engine_file_sections(affine_model(), {}));
  const std::string whole = content_of(file());
  for (size_t at = 0; at < whole.size(); ++at) {
    std::string changed = whole;
    changed[at] ^= 1;
    EXPECT_THROW(read_sections(Bytes::from(changed), "changed"), Error) << at;
    EXPECT_TRUE(refuses([&] { read_sections(Bytes::from(whole.substr(0, at)), "cut"); },
                        ErrorKind::invalid_model, {"damaged", "rebuild"}));
  }
}

TEST_F(EngineFile, ALaterFormatAsksForAnUpgrade) {
  write_sections(file(), engine_file_sections(affine_model(), {}));
  std::string bytes = content_of(file());
  bytes[8] = kEngineFormatVersion + 1;
  write_file(file(), {bytes});
  EXPECT_TRUE(refuses([&] { load(); }, ErrorKind::unsupported, {"Upgrade"}));
}

// The file computes what affine_model() does, with its scales in a table that lies outside the ModelProto.
// Every release must open it, so never write it again.
TEST_F(EngineFile, OpensFormatVersionOne) {
  const ModelFile model =
      read_model_file(std::filesystem::path(__FILE__).replace_filename("version_1.engine"));
  EXPECT_EQ(model.saved->format_version, 1);
  EXPECT_EQ(model.saved->release, "0.1.0");
  EXPECT_EQ(model.saved->device_kind, "cpu");
  EXPECT_EQ(model.saved->precision, "fp32");
  EXPECT_EQ(model.saved->disabled, std::set<std::string>{"epilogues"});
  EXPECT_FALSE(model.saved->tuned);
  const auto engine = std::make_shared<const Engine>(model, EngineOptions());
  EXPECT_EQ(engine->default_shapes(), (InputShapes{{"x", {2, 3}}}));
  expect_affine(engine);
}

}  // namespace
}  // namespace outpace::examples
