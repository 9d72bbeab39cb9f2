// What was read from a manifest, as JSON, for callers that should not parse one themselves.
#pragma once

#include "runner/manifest/manifest.h"

namespace slim::runner {

// Builds the text of one JSON value.
class Json {
 public:
  Json(std::string_view text);
  Json(const std::string& text) : Json(std::string_view(text)) {}
  Json(const char* text) : Json(std::string_view(text)) {}
  Json(int64_t number) : text_(to_text(number)) {}
  Json(bool truth) : text_(truth ? "true" : "false") {}
  Json(const Expression& expression) : Json(expression.text()) {}
  Json(const Manifest& manifest);
  template <class Items>
    requires std::ranges::range<Items>
  Json(const Items& items) : Json(list(items, [](const auto& item) { return Json(item); })) {}
  template <class First, class Second>
  Json(const std::pair<First, Second>& pair) : Json(row({pair.first, pair.second})) {}

  static Json row(std::initializer_list<Json> items) { return list(items, std::identity()); }
  static Json object(std::initializer_list<std::pair<const char*, Json>> fields);
  template <class Items, class Each>
  static Json list(const Items& items, const Each& each) {
    Json all;
    for (const auto& item : items) {
      all.text_ += (all.text_.empty() ? "" : ",") + Json(each(item)).text_;
    }
    all.text_ = "[" + all.text_ + "]";
    return all;
  }

  const std::string& text() const { return text_; }

 private:
  Json() = default;

  std::string text_;
};

}  // namespace slim::runner
