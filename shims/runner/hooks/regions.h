// What a model gets in place of OpenMP's entry points, so that a failed check inside a region is an error.
//
// An exception may not leave a region, nor GOMP_parallel. A thread that fails jumps out of the region's body, and
// the others leave at their next barrier. The failure is noted in the Call; the model's later regions are skipped,
// and its next request for a data pointer fails, which unwinds it in the ordinary way.
//
// Some kernels have room for only as many threads as the exporter had. The rest of the team sits those out.
#pragma once

#include <cstdint>
#include <typeinfo>

namespace slim::runner {
class Call;
}

namespace slim::runner::regions {

void parallel(void (*body)(void*), void* data, unsigned threads, unsigned flags);                 // GOMP_parallel
void barrier();                                                                                   // GOMP_barrier
bool start_single();                                                                              // GOMP_single_start
int team_size();                                                                                  // omp_get_num_threads
int max_threads();                                                                                // omp_get_max_threads
void check(bool ok, const char* function, const char* file, uint32_t line, const char* message);  // aoti_torch_check
[[noreturn]] void throw_exception(void* object, std::type_info* type, void (*destroy)(void*));    // __cxa_throw

// The call that this thread works for, also as a member of a region's team; or null.
Call* call();

}  // namespace slim::runner::regions
