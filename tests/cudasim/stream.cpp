#include "stream.h"

#include <algorithm>

namespace cudasim {
namespace {

void run_next(Stream& stream) {
  for (const Point& point : stream.pending.front().after) {
    point.reach();
  }
  const Work work = std::move(stream.pending.front());
  stream.pending.pop_front();
  ++stream.finished;
  if (work.action) {
    work.action();
  }
}

}  // namespace

void Point::reach() const {
  while (stream && stream->finished < count) {
    run_next(*stream);
  }
}

bool Point::is_reached() const {
  while (stream && stream->finished < count) {
    const Work& next = stream->pending.front();
    if (!next.is_marker || !std::ranges::all_of(next.after, &Point::is_reached)) {
      return false;
    }
    run_next(*stream);
  }
  return true;
}

}  // namespace cudasim
