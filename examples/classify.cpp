// Runs a model with one float32 input on two threads that share its engine, and prints the largest output.
//
//   cmake -S . -B build && cmake --build build && build/classify_cpp model.onnx
#include <algorithm>
#include <future>
#include <iostream>
#include <outpace/outpace.hpp>

namespace {

std::string classify(const outpace::Engine& engine) {
  const outpace_port port = engine.inputs().at(0);
  outpace::TensorView input;
  for (int axis = 0; axis < port.rank; ++axis) input.shape.push_back(std::max<int64_t>(port.shape[axis], 1));
  std::vector<float> pixels(input.size());
  for (size_t i = 0; i < pixels.size(); ++i) pixels[i] = static_cast<float>(i % 255) / 255;
  input.data = pixels.data();

  outpace::Context context(engine);
  const outpace::TensorView output = context.run({input}).at(0);
  if (output.type != OUTPACE_FLOAT32) throw std::runtime_error("this example needs a float32 output");
  const auto* scores = static_cast<const float*>(output.data);
  const auto best = std::max_element(scores, scores + output.size()) - scores;
  return "class " + std::to_string(best) + " of " + std::to_string(output.size());
}

}  // namespace

int main(int argc, char** argv) {
  if (argc != 2) {
    std::cerr << "usage: " << argv[0] << " MODEL\n";
    return 2;
  }
  try {
    const auto engine = outpace::Engine::from_file(argv[1], outpace::Options().device("auto"));
    auto other_thread = std::async(std::launch::async, classify, engine);
    std::cout << classify(engine) << '\n' << other_thread.get() << '\n';
  } catch (const std::exception& error) {
    std::cerr << "error: " << error.what() << '\n';
    return 1;
  }
}
