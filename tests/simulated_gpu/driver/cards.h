// The simulated machine's cards, and what they are doing. Every figure is invented.
#pragma once

#include <sys/types.h>

#include <cstddef>
#include <map>
#include <string>
#include <vector>

namespace simulated {

struct Card {
  std::string kind;  // as SIMULATED_GPUS names it
  std::string name;
  int generation;  // the major compute capability; from 8 on it has tensor cores
  double seconds_per_block;
  double float32_flops;
  size_t memory_bytes;
  unsigned clock_mhz;
  unsigned power_limit_watts;
  int slot = 0;  // its place on the bus, which is NVML's index

  // The last byte tells the cards of all simulated machines apart; the others are zero.
  unsigned char uuid_byte() const { return generation * 16 + slot; }
  std::string uuid() const;
};

// In the order of the bus.
const std::vector<Card> &cards();

// Seconds on the monotonic clock, which Python's perf_counter reads too.
double now();
void sleep_until(double moment);

// NVML is read by another process than the one that trains. So these go through the file SIMULATED_GPU_STATE.
void note_busy(const Card &card, double start, double end);
void note_allocated(const Card &card, long bytes);
double recent_utilization(const Card &card);
std::map<pid_t, size_t> bytes_by_process(const Card &card);
size_t allocated_bytes(const Card &card);

}  // namespace simulated
