// Turns a kernel's text into a Program. Calls are inlined, so a Program has one register file and one local frame.
#include <algorithm>
#include <deque>
#include <unordered_map>

#include "module.h"
#include "statement.h"

namespace cudasim::ptx {
namespace {

using Name = std::string_view;

constexpr Name kReturnLabel = "<return>";
constexpr size_t kMaxScopes = 256;

[[noreturn]] void reject(const char* why, Name what) {
  fail(CUDA_ERROR_INVALID_PTX, "%s: %s", why, std::string(what).c_str());
}

std::optional<Row> special_register(Name name) {
  static constexpr std::pair<Name, Row> kVectors[] = {
      {"%tid.", kTid}, {"%ntid.", kNtid}, {"%ctaid.", kCtaid}, {"%nctaid.", kNctaid}};
  static constexpr std::pair<Name, Row> kScalars[] = {
      {"_", kSink},
      {"%laneid", kLaneId},
      {"%warpid", kWarpId},
      {"%lanemask_eq", kLanemaskEq},
      {"%lanemask_lt", kLanemaskLt},
      {"%lanemask_le", kLanemaskLe},
      {"%lanemask_gt", kLanemaskGt},
      {"%lanemask_ge", kLanemaskGe},
      {"%dynamic_smem_size", kDynamicSharedSize},
  };
  for (const auto& [prefix, row] : kVectors) {
    if (name.starts_with(prefix) && name.back() >= 'x' && name.back() <= 'z') {
      return row + (name.back() - 'x');
    }
  }
  for (const auto& [spelling, row] : kScalars) {
    if (name == spelling) {
      return row;
    }
  }
  return std::nullopt;
}

int operations_of(Name name) {
  static constexpr Name kSingle[] = {"add",  "sub",   "mul", "div", "min", "max", "rcp",
                                     "sqrt", "rsqrt", "ex2", "lg2", "sin", "cos", "tanh"};
  return name == "fma" || name == "mad" ? 2 : std::ranges::count(kSingle, name);
}

uint32_t reserve(uint32_t& used, const Declaration& declaration) {
  const uint32_t offset = (used + declaration.alignment - 1) / declaration.alignment * declaration.alignment;
  used = offset + declaration.size;
  return offset;
}

class Decoder {
 public:
  explicit Decoder(Module& module) : module_(module) {}

  Program decode(Lexer lexer) {
    program_.name = lexer.next();
    scopes_.emplace_back();
    for (const Declaration& parameter : parameter_list(lexer)) {
      const uint32_t offset = reserve(program_.parameter_bytes, parameter);
      program_.parameters.push_back({offset, static_cast<uint32_t>(parameter.size)});
      scopes_.back().symbols[parameter.name] = constant(window(Space::kParam) + offset);
    }
    while (lexer.peek() != "{") {
      const Name directive = lexer.next();
      if (directive == ".maxntid" || directive == ".reqntid") {
        std::array<uint32_t, 3> shape{1, 1, 1};
        size_t axis = 0;
        do {
          shape[axis++] = lexer.integer();
        } while (axis < 3 && lexer.accept(","));
        program_.max_threads = shape[0] * shape[1] * shape[2];
        program_.required_block = directive == ".reqntid" ? shape : program_.required_block;
      }
    }
    function_body(lexer);
    program_.code.emplace_back().flow = Flow::kExit;
    if (program_.shared_bytes > kDefaultSharedLimit) {
      reject("more than 48 KiB of static shared memory", program_.name);
    }
    return std::move(program_);
  }

 private:
  struct Scope {
    std::unordered_map<Name, Row> symbols;  // a variable's row holds its address
    std::vector<Name> register_families;    // the `%r` of `%r<9>`
    std::unordered_map<Name, uint32_t> labels;
    std::unordered_map<Name, std::vector<Name>> branch_tables;
    std::vector<std::pair<Name, size_t>> branches;  // whose labels are still to be found
  };

  Row constant(uint64_t value) {
    const auto [entry, is_new] = constants_.try_emplace(value, program_.rows);
    if (is_new) {
      program_.constants.emplace_back(program_.rows++, value);
    }
    return entry->second;
  }

  // Functions that are inlined twice still have one copy of each shared variable.
  Row shared_variable(const Declaration& declaration) {
    const auto [entry, is_new] = shared_.try_emplace(declaration.name.data());
    if (is_new) {
      entry->second = declaration.size == 0 ? kDynamicSharedOffset : reserve(program_.shared_bytes, declaration);
    }
    return constant(window(Space::kShared) + entry->second);
  }

  Row symbol(Name name) {
    const Name family = name.substr(0, name.find_last_not_of("0123456789") + 1);
    for (auto scope = scopes_.rbegin(); scope != scopes_.rend(); ++scope) {
      if (const auto found = scope->symbols.find(name); found != scope->symbols.end()) {
        return found->second;
      }
      if (std::ranges::count(scope->register_families, family) != 0) {
        return scope->symbols[name] = program_.rows++;
      }
    }
    if (const auto row = special_register(name)) {
      return *row;
    }
    if (const auto found = module_.variables.find(name); found != module_.variables.end()) {
      Module::Variable& variable = found->second;
      return variable.is_shared ? shared_variable(variable.declaration) : constant(module_.address_of(variable));
    }
    if (name != "WARP_SZ") {
      reject("unknown name", name);
    }
    return constant(kLanes);
  }

  // Emits `result = name(a, b)` into a new row, for the operands that are expressions.
  Row temporary(Name name, Row a, Row b) {
    Statement statement{name, {}, {{Type::kBits, 64}}, {1, 1, 1}};
    Instruction in;
    in.op = {program_.rows++, a, b};
    in.type = statement.types[0];
    in.run = decode_integer(statement, in);
    program_.code.push_back(in);
    return in.op[0];
  }

  Row value(Lexer& lexer, const Type& type) {
    if (lexer.accept("!")) {
      return temporary("not", value(lexer, type), kZero);
    }
    const bool negative = lexer.accept("-");
    const Name token = lexer.peek();
    if (!is_number(token)) {
      const Row row = symbol(lexer.next());
      return lexer.accept("+") ? temporary("add", row, constant(lexer.integer())) : row;
    }
    const bool is_double = token.starts_with("0d") || token.starts_with("0D");
    const bool is_single = token.starts_with("0f") || token.starts_with("0F");
    if (type.is_float() && (token.find('.') != token.npos || (type.bits == 64 ? is_single : is_double))) {
      const double real = is_single || is_double ? cudasim::decode(lexer.integer(), is_single ? kF32 : kF64)
                                                 : std::strtod(std::string(lexer.next()).c_str(), nullptr);
      return constant(encode(negative ? -real : real, type.format));
    }
    return constant(negative ? -lexer.integer() : lexer.integer());
  }

  void operands(Lexer& lexer, Statement& statement, Instruction& in) {
    size_t rows = 0, addresses = 0;
    const auto add = [&](Row row) {
      if (rows == in.op.size() || addresses > in.offset.size()) {
        reject("too many operands", in.text);
      }
      in.op[rows++] = row;
    };
    const Type& type = in.source;
    in.op.fill(kZero);
    while (lexer.peek() != ";") {
      const size_t first = rows;
      if (lexer.accept("{")) {
        do {
          add(value(lexer, type));
        } while (lexer.accept(","));
        lexer.expect("}");
      } else if (lexer.accept("[")) {
        ++addresses;
        add(is_number(lexer.peek()) ? constant(lexer.integer()) : symbol(lexer.next()));
        in.offset[addresses - 1] = lexer.accept("+") || lexer.peek() == "-" ? lexer.integer() : 0;
        lexer.expect("]");
      } else {
        add(value(lexer, type));
      }
      if (lexer.accept("|")) {
        in.second = symbol(lexer.next());
      }
      statement.widths.push_back(rows - first);
      if (lexer.peek() != ";") {
        lexer.expect(",");
      }
    }
  }

  void branch(Instruction in, Name label) {
    in.flow = Flow::kBranch;
    scopes_.back().branches.emplace_back(label, program_.code.size());
    program_.code.push_back(in);
  }

  // brx.idx becomes one compare and branch per target.
  void indexed_branch(Lexer& lexer) {
    const Row index = symbol(lexer.next());
    lexer.expect(",");
    const Name table = lexer.next();
    for (auto scope = scopes_.rbegin(); scope != scopes_.rend(); ++scope) {
      if (const auto found = scope->branch_tables.find(table); found != scope->branch_tables.end()) {
        uint64_t position = 0;
        for (const Name label : found->second) {
          Instruction test, jump;
          test.op = {program_.rows++, index, constant(position++)};
          test.run = [](Warp& warp, const Instruction& in, Mask mask) {
            map_all(warp, in, mask, [](uint32_t a, uint32_t b, uint64_t) { return a == b; });
          };
          program_.code.push_back(test);
          jump.guard = test.op[0];
          branch(jump, label);
        }
        trap("brx.idx with an index beyond its table");
        return;
      }
    }
    reject("unknown branch table", table);
  }

  void trap(Name text) {
    Instruction& in = program_.code.emplace_back();
    in.text = text;
    in.run = [](Warp&, const Instruction&, Mask) { fail(CUDA_ERROR_LAUNCH_FAILED, "trap"); };
  }

  void argument_list(Lexer& lexer, std::vector<Row>& rows) {
    if (lexer.accept("(")) {
      while (!lexer.accept(")")) {
        rows.push_back(value(lexer, {}));
        lexer.accept(",");
      }
      lexer.accept(",");
    }
  }

  static std::vector<Declaration> parameter_list(Lexer& lexer) {
    std::vector<Declaration> list;
    if (lexer.accept("(")) {
      while (!lexer.accept(")")) {
        lexer.expect(".param");
        list.push_back(parse_declaration(lexer));
        lexer.accept(",");
      }
    }
    return list;
  }

  // The callee's parameters are other names for the caller's .param variables.
  void call(Lexer& lexer) {
    std::vector<Row> arguments;
    argument_list(lexer, arguments);
    const Name name = lexer.next();
    lexer.accept(",");
    argument_list(lexer, arguments);
    if (name == "__assertfail" && arguments.size() == 5) {
      Instruction& in = program_.code.emplace_back();
      std::ranges::copy(arguments, in.op.begin());
      in.run = fail_assertion;
      in.text = name;
      return;
    }
    const auto callee = module_.functions.find(name);
    if (callee == module_.functions.end() || scopes_.size() > kMaxScopes) {
      reject("external, indirect and recursive calls are not simulated", name);
    }
    Lexer body = callee->second.header;
    std::vector<Declaration> parameters = parameter_list(body);
    body.next();
    std::ranges::copy(parameter_list(body), std::back_inserter(parameters));
    if (parameters.size() != arguments.size()) {
      reject("wrong number of arguments", name);
    }
    scopes_.emplace_back();
    for (size_t i = 0; i < parameters.size(); ++i) {
      scopes_.back().symbols[parameters[i].name] = arguments[i];
    }
    while (body.peek() != "{") {
      body.next();
    }
    function_body(body);
  }

  // Statements that become several instructions: a guard turns into a branch around them.
  void compound(Lexer& lexer, Name name, Instruction in) {
    const size_t skip = program_.code.size();
    if (in.guard != kSink) {
      in.guard_negated = !in.guard_negated;
      in.flow = Flow::kBranch;
      program_.code.push_back(in);
    }
    if (name == "call") {
      call(lexer);
    } else if (name == "brx") {
      indexed_branch(lexer);
    } else {
      trap(in.text);
    }
    if (in.guard != kSink) {
      program_.code[skip].target = program_.code.size();
    }
  }

  void instruction(Lexer& lexer, Name opcode, Instruction in) {
    Statement statement;
    statement.name = opcode.substr(0, opcode.find('.'));
    for (Name rest = opcode.substr(statement.name.size()); !rest.empty();) {
      const Name word = rest.substr(1, rest.find('.', 1) - 1);
      rest.remove_prefix(word.size() + 1);
      if (const auto type = parse_type(word)) {
        statement.types.push_back(*type);
      } else {
        statement.modifiers.push_back(word);
      }
    }
    in.text = opcode;
    const Name name = statement.name;
    if (name == "bra" || name == "ret") {
      branch(in, name == "bra" ? lexer.next() : kReturnLabel);
    } else if (name == "exit") {
      in.flow = Flow::kExit;
      program_.code.push_back(in);
    } else if (name == "call" || name == "brx" || name == "trap") {
      compound(lexer, name, in);
    } else {
      if (!statement.types.empty()) {
        in.type = statement.types.front();
        in.source = statement.types.back();
      }
      operands(lexer, statement, in);
      in.text = {opcode.data(), lexer.peek().data()};
      for (const auto family : {decode_access, decode_collective, decode_comparison, decode_floating, decode_integer}) {
        in.run = in.run != nullptr ? in.run : family(statement, in);
      }
      if (in.run == nullptr || !statement.modifiers.empty()) {
        reject("unknown instruction", in.text);
      }
      in.operations = in.type.is_float() ? operations_of(name) * in.type.count : 0;
      program_.code.push_back(in);
    }
    lexer.expect(";");
  }

  void registers(Lexer& lexer) {
    while (lexer.peek().starts_with('.')) {
      lexer.next();
    }
    do {
      const Name name = lexer.next();
      if (lexer.accept("<")) {
        lexer.skip_past(">");
        scopes_.back().register_families.push_back(name);
      } else {
        scopes_.back().symbols[name] = program_.rows++;
      }
    } while (lexer.accept(","));
    lexer.expect(";");
  }

  void label(Lexer& lexer, Name name) {
    if (lexer.accept(".branchtargets")) {
      do {
        scopes_.back().branch_tables[name].push_back(lexer.next());
      } while (lexer.accept(","));
      lexer.expect(";");
    } else {
      scopes_.back().labels[name] = program_.code.size();
    }
  }

  void statement(Lexer& lexer) {
    if (lexer.peek() == "{") {
      block(lexer);
      return;
    }
    if (lexer.peek() == ".loc") {
      lexer.skip_line();
      return;
    }
    const Name word = lexer.next();
    if (word == ".reg" || word.starts_with(".reg.")) {
      registers(lexer);
    } else if (word == ".local" || word == ".param" || word == ".shared") {
      const Declaration variable = parse_declaration(lexer);
      scopes_.back().symbols[variable.name] =
          word == ".shared" ? shared_variable(variable)
                            : constant(window(Space::kLocal) + reserve(program_.local_bytes, variable));
      lexer.expect(";");
    } else if (word == ".pragma") {
      lexer.skip_past(";");
    } else if (word == "@") {
      Instruction in;
      in.guard_negated = lexer.accept("!");
      in.guard = symbol(lexer.next());
      instruction(lexer, lexer.next(), in);
    } else if (lexer.accept(":")) {
      label(lexer, word);
    } else if (word != ";") {
      instruction(lexer, word, {});
    }
  }

  // Resolves the innermost scope's branches, and returns those that lead out of it.
  std::vector<std::pair<Name, size_t>> close_scope() {
    Scope scope = std::move(scopes_.back());
    scopes_.pop_back();
    std::erase_if(scope.branches, [&](const auto& branch) {
      const auto found = scope.labels.find(branch.first);
      if (found != scope.labels.end()) {
        program_.code[branch.second].target = found->second;
      }
      return found != scope.labels.end();
    });
    return std::move(scope.branches);
  }

  void block(Lexer& lexer) {
    lexer.expect("{");
    scopes_.emplace_back();
    while (!lexer.accept("}")) {
      statement(lexer);
    }
    for (const auto& branch : close_scope()) {
      scopes_.back().branches.push_back(branch);
    }
  }

  // Closes the scope of the parameters, which the caller opened.
  void function_body(Lexer& lexer) {
    block(lexer);
    scopes_.back().labels[kReturnLabel] = program_.code.size();
    if (const auto unresolved = close_scope(); !unresolved.empty()) {
      reject("unknown label", unresolved.front().first);
    }
  }

  Module& module_;
  Program program_;
  std::deque<Scope> scopes_;
  std::unordered_map<uint64_t, Row> constants_;
  std::unordered_map<const char*, uint32_t> shared_;
};

}  // namespace

Program decode_kernel(Module& module, const Module::Function& kernel) { return Decoder(module).decode(kernel.header); }

}  // namespace cudasim::ptx
