#include "runner/manifest/description.h"

namespace slim::runner {
namespace {

const char* name_of(DeviceType device) { return device == DeviceType::CPU ? "cpu" : "cuda"; }

Json json_of(const InputRule& input) {
  constexpr std::array kUses{"any", "unwritten", "written", "scratch"};
  const auto dim_of = [](const DimRule& dim) {
    return Json::row(
        {dim.size, dim.stride, dim.lowest, dim.highest, dim.among, dim.stride_guessed, dim.untried_below, dim.exact});
  };
  return Json::row({to_text(input.dtype), name_of(input.device), Json::list(input.dims, dim_of),
                    kUses[static_cast<size_t>(input.use)], input.name, input.unusual_layout});
}

Json json_of(const OutputRule& output) {
  return Json::row({output.name, output.dtype ? to_text(*output.dtype) : "", output.sizes});
}

Json json_of(const Operand& operand) {
  return Json::row({Operand::kKinds[operand.kind], to_text(operand.dtype), operand.sizes, operand.name});
}

}  // namespace

Json::Json(std::string_view text) : text_("\"") {
  for (const unsigned char byte : text) {
    const bool plain = byte >= ' ' && byte != '"' && byte != '\\';
    text_ += plain ? std::string(1, static_cast<char>(byte))
                   : std::string("\\u00") + "0123456789abcdef"[byte / 16] + "0123456789abcdef"[byte % 16];
  }
  text_ += '"';
}

Json Json::object(std::initializer_list<std::pair<const char*, Json>> fields) {
  Json all;
  for (const auto& [key, value] : fields) {
    all.text_ += concat(all.text_.empty() ? "{\"" : ",\"", key, "\":", value.text_);
  }
  all.text_ += '}';
  return all;
}

Json::Json(const Manifest& manifest)
    : Json(object({
          {"version", manifest.version},
          {"name", manifest.name},
          {"device", name_of(manifest.device)},
          {"inputs", list(manifest.inputs, [](const InputRule& input) { return json_of(input); })},
          {"outputs", manifest.outputs},
          {"symbols", list(manifest.symbols, [](const SymbolRule& each) { return row({each.name, each.value}); })},
          {"written", manifest.written},
          {"cpu_features", manifest.cpu_features},
          {"output_rules", list(manifest.output_rules, [](const OutputRule& output) { return json_of(output); })},
          {"guards", list(manifest.guards, [](const Guard& each) { return row({each.holds, each.text}); })},
          {"teams", manifest.teams},
          {"partners", manifest.partners},
          {"operands", manifest.operands ? list(*manifest.operands, [](const Operand& each) { return json_of(each); })
                                         : Json(false)},
          {"tied", manifest.tied},
          {"metadata", manifest.metadata},
          {"doubts", manifest.doubts},
          {"notes", manifest.notes},
          {"gpu", manifest.gpu},
          {"checks_itself", manifest.checks_itself},
          {"calls", manifest.calls},
          {"keeps_all_weights", manifest.keeps_all_weights},
          {"scales_weights", manifest.scales_weights},
          {"int4_layout", manifest.int4_layout},
          {"unused", std::vector(manifest.unused.begin(), manifest.unused.end())},
      })) {}

}  // namespace slim::runner
