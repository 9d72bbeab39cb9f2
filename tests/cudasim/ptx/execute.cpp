// Runs blocks one after another, and each warp of a block until it can go no further. So a missing barrier shows.
// Within a warp the lanes that are furthest behind run first, which brings divergent paths back together.
#include <algorithm>
#include <cstring>
#include <memory>

#include "program.h"

namespace cudasim::ptx {
namespace {

constexpr int kBarriers = 16;
constexpr int kLoopsPerTurn = 1 << 14;  // then other warps run, in case this one is spinning on them
constexpr const char* kPartOfWarp = "only part of a warp reaches a barrier";

// Lanes of a warp that are at the same instruction.
struct Path {
  enum State { kReady, kAwaitsLanes, kAwaitsBlock };
  uint32_t pc;
  Mask mask;
  State state = kReady;
};

struct WarpState {
  Warp warp;
  std::vector<Path> paths;
  Mask alive;
};

struct Barrier {
  uint32_t arrived = 0;
  uint32_t expected = 0;  // 0: every thread that has not exited
  uint32_t votes = 0;
};

class Grid {
 public:
  Grid(const Program& program, Launch& launch, const Memory& memory)
      : block_{program, launch, memory, std::vector<std::byte>(kDynamicSharedOffset + launch.dynamic_shared_bytes)},
        code_(program.code.data()),
        threads_(launch.block[0] * launch.block[1] * launch.block[2]),
        warps_((threads_ + kLanes - 1) / kLanes),
        registers_(warps_.size() * program.rows * kLanes, ~uint64_t{0}),
        local_(warps_.size() * kLanes * program.local_bytes) {
    for (size_t index = 0; index < warps_.size(); ++index) {
      Warp& warp = warps_[index].warp;
      warp.block = &block_;
      warp.index = static_cast<int>(index);
      warp.registers = registers_.data() + index * program.rows * kLanes;
      warp.local = local_.data() + index * kLanes * program.local_bytes;
      set_constants(warp, index);
    }
  }

  void run_block(const std::array<uint32_t, 3>& index) {
    start_block(index);
    try {
      for (bool is_running = true; is_running;) {
        bool has_yielded = false;
        is_running = false;
        for (WarpState& state : warps_) {
          has_yielded |= !run_warp(state);
          is_running |= state.alive != 0;
        }
        if (is_running && !release_barriers() && !has_yielded) {
          fail(CUDA_ERROR_LAUNCH_FAILED, "deadlock: some threads never reach a barrier or a warp collective");
        }
      }
    } catch (const Fault& fault) {
      fail(fault.code, "%s, at `%s` in block (%u, %u, %u) of %s", fault.message.c_str(),
           std::string(current_->text).c_str(), index[0], index[1], index[2], block_.program.name.c_str());
    }
  }

  const Tally& work() const { return block_.work; }

 private:
  void set_constants(Warp& warp, size_t index) const {
    const Launch& launch = block_.launch;
    for (const auto& [row, value] : block_.program.constants) {
      std::fill_n(warp[row], kLanes, value);
    }
    for (uint32_t lane = 0; lane < kLanes; ++lane) {
      uint32_t thread = index * kLanes + lane;
      for (Row axis = 0; axis < 3; ++axis) {
        warp[kTid + axis][lane] = thread % launch.block[axis];
        warp[kNtid + axis][lane] = launch.block[axis];
        warp[kNctaid + axis][lane] = launch.grid[axis];
        thread /= launch.block[axis];
      }
      const Mask self = Mask{1} << lane, below = self - 1;
      warp[kZero][lane] = 0;
      warp[kLaneId][lane] = lane;
      warp[kWarpId][lane] = index;
      warp[kLanemaskEq][lane] = self;
      warp[kLanemaskLt][lane] = below;
      warp[kLanemaskLe][lane] = below | self;
      warp[kLanemaskGt][lane] = ~(below | self);
      warp[kLanemaskGe][lane] = ~below;
      warp[kDynamicSharedSize][lane] = launch.dynamic_shared_bytes;
    }
  }

  void start_block(const std::array<uint32_t, 3>& index) {
    std::fill_n(block_.shared.begin(), block_.program.shared_bytes, std::byte{kPoison});
    std::fill(block_.shared.begin() + kDynamicSharedOffset, block_.shared.end(), std::byte{kPoison});
    std::ranges::fill(local_, std::byte{kPoison});
    barriers_ = {};
    block_.races.start_block();
    uint32_t left = threads_;
    for (WarpState& state : warps_) {
      state.alive = left >= kLanes ? kAllLanes : (Mask{1} << left) - 1;
      left -= kLanes;
      state.paths.assign(1, {0, state.alive});
      state.warp.copies.clear();
      state.warp.committed_groups = {};
      for (Row axis = 0; axis < 3; ++axis) {
        std::fill_n(state.warp[kCtaid + axis], kLanes, index[axis]);
      }
    }
  }

  // Lanes that join others at a collective make those try it again.
  static void add_path(WarpState& state, Path path) {
    if (path.mask == 0) {
      return;
    }
    for (Path& other : state.paths) {
      if (other.pc == path.pc && (other.state == Path::kAwaitsBlock) == (path.state == Path::kAwaitsBlock)) {
        other.mask |= path.mask;
        other.state = path.state == Path::kAwaitsLanes ? Path::kReady : path.state;
        return;
      }
    }
    state.paths.push_back(path);
  }

  // The live lanes that those in `mask` name as members of a collective.
  static Mask members(const WarpState& state, const Instruction& in, Mask mask) {
    if (in.members == kSink) {
      return state.alive;
    }
    Mask all = 0;
    for (const int lane : Lanes{mask}) {
      const Mask named = state.warp[in.members][lane];
      require((named >> lane & 1) != 0, "a lane is not in its own member mask", CUDA_ERROR_ILLEGAL_INSTRUCTION);
      all |= named;
    }
    return all & state.alive;
  }

  Mask active_lanes(const Warp& warp, const Instruction& in, Mask mask) const {
    return in.guard == kSink ? mask : mask & (in.guard_negated ? ~warp.where(in.guard) : warp.where(in.guard));
  }

  // Lanes may meet at different bar.warp.sync instructions.
  bool release_warp_barriers(WarpState& state) {
    const auto waits = [&](const Path& path) {
      return path.state == Path::kAwaitsLanes && code_[path.pc].flow == Flow::kWarpBarrier;
    };
    Mask waiting = 0;
    for (const Path& path : state.paths) {
      waiting |= waits(path) ? path.mask : 0;
    }
    bool released = false;
    for (Path& path : state.paths) {
      const Instruction& in = code_[path.pc];
      if (waits(path) && (members(state, in, active_lanes(state.warp, in, path.mask)) & ~waiting) == 0) {
        path = {path.pc + 1, path.mask};
        released = true;
        block_.races.order_warp(state.warp.index);
      }
    }
    return released;
  }

  // A barrier's operands are its number, its thread count, a predicate to reduce and where the result goes.
  void arrive(const Warp& warp, const Instruction& in, Mask mask) {
    const uint32_t number = warp[in.op[0]][*Lanes{mask}];
    require(number < kBarriers, "no such barrier", CUDA_ERROR_ILLEGAL_INSTRUCTION);
    Barrier& barrier = barriers_[number];
    barrier.arrived += std::popcount(mask);
    barrier.expected = warp[in.op[1]][*Lanes{mask}];
    barrier.votes += std::popcount(mask & warp.where(in.op[2]));
  }

  bool release_barriers() {
    uint32_t alive = 0;
    for (const WarpState& state : warps_) {
      alive += std::popcount(state.alive);
    }
    bool released = false;
    for (uint32_t number = 0; number < kBarriers; ++number) {
      Barrier& barrier = barriers_[number];
      if (barrier.arrived == 0 || barrier.arrived < std::min(barrier.expected != 0 ? barrier.expected : alive, alive)) {
        continue;
      }
      const uint64_t reductions[] = {barrier.votes, barrier.votes == barrier.arrived, barrier.votes != 0};
      for (WarpState& state : warps_) {
        for (Path& path : state.paths) {
          const Instruction& in = code_[path.pc];
          if (path.state == Path::kAwaitsBlock && uint32_t(state.warp[in.op[0]][*Lanes{path.mask}]) == number) {
            current_ = &in;
            require(!in.is_aligned || path.mask == state.alive, kPartOfWarp, CUDA_ERROR_LAUNCH_FAILED);
            for (const int lane : Lanes{in.op[3] == kSink ? 0 : path.mask}) {
              state.warp[in.op[3]][lane] = reductions[in.mode];
            }
            path = {path.pc + 1, path.mask};
          }
        }
      }
      barrier = {};
      block_.races.order_block();
      released = true;
    }
    return released;
  }

  void leave(WarpState& state, Mask lanes) const {
    for (const AsyncCopy& copy : state.warp.copies) {  // it could land in the shared memory of the next block
      require((lanes >> copy.lane & 1) == 0, "a thread leaves with a copy pending", CUDA_ERROR_LAUNCH_FAILED);
    }
    state.alive &= ~lanes;
    for (Path& path : state.paths) {
      require(path.state != Path::kAwaitsBlock || !code_[path.pc].is_aligned, kPartOfWarp, CUDA_ERROR_LAUNCH_FAILED);
      path.state = path.state == Path::kAwaitsLanes ? Path::kReady : path.state;
    }
  }

  // False if the warp could have gone on.
  bool run_warp(WarpState& state) {
    for (loops_ = 0; loops_ < kLoopsPerTurn;) {
      Path next{~0U, 0};
      for (const Path& path : state.paths) {
        next.pc = path.state == Path::kReady ? std::min(next.pc, path.pc) : next.pc;
      }
      uint32_t stop = ~0U;
      std::erase_if(state.paths, [&](const Path& path) {
        const bool joins = path.pc == next.pc && path.state != Path::kAwaitsBlock;
        next.mask |= joins ? path.mask : 0;
        stop = !joins && path.state == Path::kReady ? std::min(stop, path.pc) : stop;
        return joins;
      });
      if (next.mask != 0) {
        run_path(state, next.pc, next.mask, stop);
      } else if (!release_warp_barriers(state)) {
        return true;
      }
    }
    return false;
  }

  // Runs until the lanes split, wait, exit, or catch up with the path at `stop`.
  void run_path(WarpState& state, uint32_t pc, Mask mask, uint32_t stop) {
    Warp& warp = state.warp;
    while (pc < stop) {
      const Instruction& in = *(current_ = &code_[pc++]);
      const Mask active = active_lanes(warp, in, mask);
      if (active == 0) {
        continue;
      }
      switch (in.flow) {
        case Flow::kNext:
          block_.work.other_operations += in.operations * std::popcount(active);
          in.run(warp, in, active);
          continue;
        case Flow::kCollective:
        case Flow::kWarpBarrier:
          if ((members(state, in, active) & ~mask) != 0) {
            add_path(state, {pc - 1, mask, Path::kAwaitsLanes});
            return;
          }
          in.run(warp, in, active);
          if (in.flow == Flow::kWarpBarrier) {
            block_.races.order_warp(warp.index);
          }
          continue;
        case Flow::kBranch:
          loops_ += in.target < pc;
          if (active == mask && loops_ < kLoopsPerTurn) {
            pc = in.target;
            continue;
          }
          add_path(state, {in.target, active});
          break;
        case Flow::kBarrier:
          arrive(warp, in, active);
          if (in.flag) {  // bar.arrive
            continue;
          }
          add_path(state, {pc - 1, active, Path::kAwaitsBlock});
          break;
        case Flow::kExit:
          leave(state, active);
          break;
      }
      mask &= ~active;
      break;
    }
    add_path(state, {pc, mask});
  }

  Block block_;
  const Instruction* code_;
  const Instruction* current_ = nullptr;
  uint32_t threads_;
  int loops_ = 0;
  std::vector<WarpState> warps_;
  std::vector<uint64_t> registers_;
  std::vector<std::byte> local_;
  std::array<Barrier, kBarriers> barriers_;
};

}  // namespace

Tally execute(const Program& program, Launch& launch, const Memory& memory) {
  Grid grid(program, launch, memory);
  for (uint32_t z = 0; z < launch.grid[2]; ++z) {
    for (uint32_t y = 0; y < launch.grid[1]; ++y) {
      for (uint32_t x = 0; x < launch.grid[0]; ++x) {
        grid.run_block({x, y, z});
      }
    }
  }
  return grid.work();
}

}  // namespace cudasim::ptx
