// generate FOLDER COUNT TOKEN...: continues the tokens greedily, with a causal language model that was unpacked
// from the package of `slimtensor export`.
#include <algorithm>
#include <iostream>
#include <slimtensor/slimtensor.hpp>

int main(int argc, char** argv) try {
  if (argc < 4) {
    std::cerr << "usage: generate FOLDER COUNT TOKEN...\n";
    return 2;
  }
  const slimtensor::Model model(argv[1]);
  std::vector<int64_t> ids;
  std::transform(argv + 3, argv + argc, std::back_inserter(ids), [](const char* text) { return std::stoll(text); });

  for (int left = std::stoi(argv[2]); left > 0; --left) {
    const slimtensor::Tensor input(ids, {1, static_cast<int64_t>(ids.size())});
    const std::vector<float> scores = model(input)[0].to_vector<float>();
    ids = {std::max_element(scores.begin(), scores.end()) - scores.begin()};
    std::cout << ids[0] << '\n';
  }
  return 0;
} catch (const std::exception& error) {
  std::cerr << "generate: " << error.what() << '\n';
  return 1;
}
