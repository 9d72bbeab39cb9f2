// generate FOLDER COUNT TOKEN...: continues the tokens greedily, with a float32 causal language model that was
// unpacked from the folder of `slimtensor export`.
#include <algorithm>
#include <iostream>
#include <numeric>
#include <slimtensor/slimtensor.hpp>

using slimtensor::Tensor;
using Integers = std::vector<int64_t>;

namespace {

constexpr int64_t kPageTokens = 16;

Integers counting(int64_t first, int64_t count) {
  Integers numbers(count);
  std::iota(numbers.begin(), numbers.end(), first);
  return numbers;
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc < 4) {
    std::cerr << "usage: generate FOLDER COUNT TOKEN...\n";
    return 2;
  }
  const slimtensor::Model model(argv[1]);
  const int64_t wanted = std::stoll(argv[2]);
  Integers ids;
  std::transform(argv + 3, argv + argc, std::back_inserter(ids), [](const char* text) { return std::stoll(text); });

  // There is one conversation, and it has all the pages of the cache. A model with no pages keeps a cache of its own.
  auto facts = model.metadata();
  const int64_t page_size = facts.count("page_size") != 0 ? std::stoll(facts["page_size"]) : 0;
  const int64_t page_count = (argc - 3 + wanted + kPageTokens - 1) / kPageTokens;
  const Tensor cache(std::vector<float>(page_count * page_size), {page_count, page_size});
  const Tensor pages(counting(0, page_count), {1, page_count});

  for (int64_t made = 0, position = 0; made < wanted; ++made) {
    const auto count = static_cast<int64_t>(ids.size());
    const Tensor positions(counting(position, count), {count});
    const Tensor rows(Integers(count, 0), {count});
    const Tensor last(Integers{count - 1}, {1});
    const std::vector<Tensor> results = page_size != 0
                                            ? model(Tensor(ids, {count}), positions, rows, last, pages, cache)
                                            : model(Tensor(ids, {1, count}));
    const std::vector<float> scores = results[0].to_vector<float>();
    position += count;
    ids = {std::max_element(scores.begin(), scores.end()) - scores.begin()};
    std::cout << ids[0] << '\n';
  }
  return 0;
} catch (const std::exception& error) {
  std::cerr << "generate: " << error.what() << '\n';
  return 1;
}
