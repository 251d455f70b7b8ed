#include <algorithm>
#include <nlohmann/json.hpp>

#include "cli/cli_test.h"

namespace outpace::examples {
namespace {

constexpr const char* kHostileName = "/a\"b'</script><!-- */ é\\/Conv";

class ExplainCli : public Cli {
 protected:
  nlohmann::json json_in(const std::string& name) const {
    return nlohmann::json::parse(content_of(path(name)));
  }

  // conv.onnx with the convolution's name and weights replaced.
  void write_variant(const std::string& file, const std::string& name, double frequency) const {
    onnx::Source source = conv_model();
    source.graph.nodes[0].name = name;
    source.graph.initializers[0].data = wave({16, 3, 3, 3}, frequency);
    onnx::write_model(source, path(file));
  }
};

TEST_F(ExplainCli, WritesEveryReportAndKeepsNamesAsText) {
  write_variant("named.onnx", kHostileName, 1.3);
  EXPECT_TRUE(
      prints("explain named.onnx --device cpu --duration 0.02 --json e.json --html e.html --trace t.json",
             {"A run takes", kHostileName, "By module", "Unoptimized"}));
  const nlohmann::json report = json_in("e.json"), events = json_in("t.json")["traceEvents"];
  double total_ms = 0;
  for (const nlohmann::json& step : report["steps"]) total_ms += step["ms"].get<double>();
  EXPECT_NEAR(total_ms / report["compute_ms"]["median"].get<double>(), 1, 1e-9);
  EXPECT_EQ(events.size(), report["steps"].size());
  EXPECT_TRUE(std::any_of(events.begin(), events.end(),
                          [](const nlohmann::json& event) { return event["name"] == kHostileName; }));

  // A browser ends the data at the first "</script", whatever quotes it is in.
  const std::string page = content_of(path("e.html")), opening = "type=\"application/json\">";
  const size_t start = page.find(opening) + opening.size();
  const std::string data = page.substr(start, page.find("</script", start) - start);
  EXPECT_EQ(data.find('<'), std::string::npos);
  EXPECT_TRUE(nlohmann::json::parse(data) == report);
  EXPECT_EQ(page.find("innerHTML"), std::string::npos);
}

TEST_F(ExplainCli, ReadsATensorRtProfileAndRefusesOtherFiles) {
  write_variant("named.onnx", "conv 1", 1.3);
  write_file(path("p.json"), {R"([{"count": 9}, {"name": "conv 1 input reformatter 0", "averageMs": 0.5},
                                  {"name": "conv 1", "averageMs": 9, "medianMs": 1}, {"name": "plugin", "averageMs": 0.25}])"});
  EXPECT_TRUE(
      prints("explain named.onnx --trt-profile p.json --json e.json", {"1.75 ms in 3 layers", "1 reformat"}));
  EXPECT_EQ(json_in("e.json")["unmapped"].dump(), R"(["plugin"])");
  EXPECT_TRUE(fails(2, "explain conv.onnx --trt-profile p.json", {"no layer of the profile matches"}));
  EXPECT_TRUE(fails(2, "explain conv.onnx --trt-profile conv.onnx", {"not a JSON list", "--exportProfile"}));
  write_file(path("p.json"), {R"([{"name": "conv 1", "averageMs": "slow"}, 7])"});
  EXPECT_TRUE(fails(2, "explain conv.onnx --trt-profile p.json", {"layer 0", "lacks"}));
}

TEST_F(ExplainCli, DiffCallsAModelAgainstItselfNoise) {
  EXPECT_TRUE(
      prints("diff conv.onnx conv.onnx --device cpu --duration 0.01", {"are equivalent.", "is noise"}));
}

TEST_F(ExplainCli, DiffFindsAChangedWeight) {
  write_variant("changed.onnx", kHostileName, 1.31);
  const Outcome outcome =
      outpace("diff conv.onnx changed.onnx --device cpu --duration 0.01 --json d.json --html d.html");
  EXPECT_EQ(outcome.status, 1);
  EXPECT_TRUE(mentions(outcome.out, {"different functions", "Changed weights", kHostileName}));
  EXPECT_EQ(json_in("d.json")["changed_weights"][0]["nodes"][0].get<std::string>(), kHostileName);
}

TEST_F(ExplainCli, DiffPairsRenamedPortsAndReportsOtherInterfaces) {
  onnx::write_model(affine_model("in", "out"), path("renamed.onnx"));
  EXPECT_TRUE(prints("diff affine.onnx renamed.onnx --shape x:4x3 --device cpu --duration 0.01",
                     {"are equivalent."}));
  const Outcome outcome = outpace("diff affine.onnx conv.onnx --shape x:4x3 --device cpu --duration 0.01");
  EXPECT_EQ(outcome.status, 1);
  EXPECT_TRUE(mentions(outcome.out, {"B does not take A's inputs"}));
}

}  // namespace
}  // namespace outpace::examples
