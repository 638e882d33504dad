// Runs a grid on the host, with one fiber for each thread of a block.
//
// Each warp runs as far as it can before the next one starts. That is a schedule that a GPU may
// choose, and the one under which a missing barrier does the most harm.
#undef _FORTIFY_SOURCE  // which forbids jumping to another stack
#include <math.h>
#include <setjmp.h>
#include <string.h>
#include <ucontext.h>

#include <vector>
#ifdef __x86_64__
#include <xmmintrin.h>
#endif

namespace {

constexpr unsigned WARP = 32, MAX_THREADS = 1024, STACK = 1 << 17;
enum State { READY, AT_SHUFFLE, AT_BARRIER, FINISHED };

struct Fiber {
  jmp_buf resume;
  State state;
  int lane_mask;
  unsigned long long offered, received;
} fibers[MAX_THREADS];
alignas(64) char stacks[MAX_THREADS][STACK];
unsigned started = 0;

jmp_buf scheduler, failure;
const char* fault;
void (*kernel)(void**);
void** arguments;

// What a kernel built with -fsanitize=thread reads and writes, outside its own stack.
struct Access { unsigned long long block, barriers, thread, instruction, address, bytes; };
std::vector<Access> accesses;
unsigned barriers;  // that the block has passed

[[noreturn]] void fail(const char* message) {
  fault = message;
  _longjmp(failure, 1);
}

}  // namespace

extern "C" {
struct Index { unsigned x; } threadIdx, blockIdx, blockDim, gridDim;
}

namespace {

void pause_at(State state) {
  fibers[threadIdx.x].state = state;
  if (!_setjmp(fibers[threadIdx.x].resume)) _longjmp(scheduler, 1);
}

void run_thread() {
  for (;;) {
    kernel(arguments);
    pause_at(FINISHED);
  }
}

// Only a fiber's first start goes through ucontext, whose every switch is a system call.
void resume(unsigned thread) {
  threadIdx.x = thread;
  if (_setjmp(scheduler)) return;
  if (thread < started) _longjmp(fibers[thread].resume, 1);
  static ucontext_t context;
  getcontext(&context);
  context.uc_stack = {stacks[started++], 0, STACK};
  makecontext(&context, run_thread, 0);
  setcontext(&context);
}

unsigned count(State state, unsigned first, unsigned end) {
  unsigned found = 0;
  for (unsigned thread = first; thread < end; ++thread) found += fibers[thread].state == state;
  return found;
}

void run_warp(unsigned first, unsigned end) {
  for (;;) {
    for (unsigned thread = first; thread < end; ++thread)
      if (fibers[thread].state != FINISHED) resume(thread);
    const unsigned shuffling = count(AT_SHUFFLE, first, end);
    if (!shuffling) return;
    if (shuffling != WARP) fail("a lane that a shuffle's mask names did not reach it");
    for (unsigned thread = first; thread < end; ++thread)
      fibers[thread].received = fibers[thread ^ fibers[thread].lane_mask].offered;
  }
}

void run_block() {
  const unsigned threads = blockDim.x;
  for (unsigned thread = 0; thread < threads; ++thread) fibers[thread].state = READY;
  for (barriers = 0;; ++barriers) {
    for (unsigned first = 0; first < threads; first += WARP)
      run_warp(first, first + WARP < threads ? first + WARP : threads);
    const unsigned waiting = count(AT_BARRIER, 0, threads);
    if (!waiting) return;
    if (waiting != threads) fail("some threads of a block left while others wait at a barrier");
  }
}

void note(void* instruction, void* address, unsigned long long bytes) {
  if (address >= stacks && address < stacks + MAX_THREADS) return;
  accesses.push_back({blockIdx.x, barriers, threadIdx.x, (unsigned long long)instruction,
                      (unsigned long long)address, bytes});
}

// Treat subnormal arguments and results as zero. Elsewhere than on x86 they are kept.
void set_flushing(bool on) {
#ifdef __x86_64__
  _mm_setcsr(on ? _mm_getcsr() | 0x8040 : _mm_getcsr() & ~0x8040);
#endif
}

}  // namespace

extern "C" {

void __syncthreads() { pause_at(AT_BARRIER); }

int __syncthreads_or(int vote) {
  fibers[threadIdx.x].offered = vote != 0;
  __syncthreads();
  static int any;
  if (threadIdx.x == 0) {  // it is the first to go on, so nobody has voted again
    any = 0;
    for (unsigned thread = 0; thread < blockDim.x; ++thread) any |= fibers[thread].offered;
  }
  return any;
}

unsigned long long shuffle_bits(unsigned mask, unsigned long long bits, int lane_mask) {
  if (mask != 0xffffffffu) fail("a shuffle's mask leaves out a lane");
  if (lane_mask < 0 || lane_mask >= (int)WARP) fail("a shuffle reaches outside its warp");
  Fiber& fiber = fibers[threadIdx.x];
  fiber.offered = bits;
  fiber.lane_mask = lane_mask;
  pause_at(AT_SHUFFLE);
  return fiber.received;
}

// What -fsanitize=alignment calls.
void __ubsan_handle_type_mismatch_v1(void*, void*) { fail("misaligned address"); }

// What -fsanitize=thread calls.
#define NOTE(name, bytes, ...) \
  void __tsan_##name(void* at, ##__VA_ARGS__) { note(__builtin_return_address(0), at, bytes); }
#define NOTE_BOTH(bytes) NOTE(read##bytes, bytes) NOTE(write##bytes, bytes)
NOTE_BOTH(1) NOTE_BOTH(2) NOTE_BOTH(4) NOTE_BOTH(8) NOTE_BOTH(16)
NOTE(read_range, bytes, size_t bytes) NOTE(write_range, bytes, size_t bytes)
void __tsan_init() {}

const Access* last_accesses(size_t* count) { return *count = accesses.size(), accesses.data(); }

float flushed(float x) { return x == 0 ? copysignf(0, x) : x; }
float rsqrtf(float x) { return 1 / sqrt((double)x); }
double rsqrt(double x) { return 1 / sqrtl(x); }

struct __half { unsigned short bits; };
float __half2float(__half x) { return __builtin_bit_cast(_Float16, x); }
__half __float2half_rn(float x) { return __builtin_bit_cast(__half, (_Float16)x); }

// Returns null, or what went wrong.
const char* launch(void (*entry)(void**), void** given, unsigned blocks, unsigned threads,
                   bool flushing) {
  kernel = entry, arguments = given, gridDim.x = blocks, blockDim.x = threads, fault = nullptr;
  accesses.clear();
  set_flushing(flushing);
  if (_setjmp(failure))
    started = 0;  // the fibers were left in mid-kernel
  else
    for (blockIdx.x = 0; blockIdx.x < blocks; ++blockIdx.x) run_block();
  set_flushing(false);
  return fault;
}

}
