#include "cards.h"

#include <fcntl.h>
#include <signal.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <ctime>
#include <sstream>

namespace simulated {
namespace {

constexpr size_t GIGABYTE = 1ul << 30;
constexpr int MOST_CARDS = 8;
constexpr int MOST_PROCESSES = 64;

// A card's time is kept in a ring of short slices. It reaches well into the future, since work is queued ahead.
constexpr double SLICE_SECONDS = 0.01;
constexpr long SLICES = 8192;
constexpr long UTILIZATION_SLICES = 17;  // NVML averages over a sixth of a second

struct Slice {
  long number;
  double busy_seconds;
};

struct Holder {
  std::atomic<pid_t> pid;
  long bytes;
};

struct Activity {
  Slice slices[SLICES];
  Holder holders[MOST_PROCESSES];
};

Activity *map_activity() {
  const size_t size = MOST_CARDS * sizeof(Activity);
  const char *path = getenv("SIMULATED_GPU_STATE");
  const int file = path ? open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0600) : -1;
  const bool shared = file >= 0 && ftruncate(file, size) == 0;
  void *memory = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_SHARED | (shared ? 0 : MAP_ANONYMOUS), file, 0);
  if (file >= 0) close(file);
  return static_cast<Activity *>(memory);
}

// Mapped as the library loads, which is before a trial's sandbox hides the file.
Activity *const activity = map_activity();

Card card_of_kind(const std::string &kind) {
  if (kind == "slow") return {kind, "NVIDIA S10 Simulated", 7, 100e-9, 2e12, 8 * GIGABYTE, 1500, 125};
  if (kind == "fast") return {kind, "NVIDIA S90 Simulated", 8, 20e-9, 10e12, 24 * GIGABYTE, 1900, 350};
  fprintf(stderr, "SIMULATED_GPUS takes slow and fast, not %s\n", kind.c_str());
  abort();
}

std::vector<Card> *read_cards() {
  auto *found = new std::vector<Card>;
  std::istringstream kinds(getenv("SIMULATED_GPUS") ?: "fast");
  for (std::string kind; std::getline(kinds, kind, ',') && found->size() < MOST_CARDS;) {
    Card card = card_of_kind(kind);
    card.slot = found->size();
    if (const char *name = getenv("SIMULATED_GPU_NAME")) card.name = name;
    found->push_back(card);
  }
  return found;
}

bool is_alive(pid_t pid) { return pid != 0 && kill(pid, 0) == 0; }

}  // namespace

std::string Card::uuid() const {
  char text[48];
  snprintf(text, sizeof text, "GPU-00000000-0000-0000-0000-0000000000%02x", uuid_byte());
  return text;
}

const std::vector<Card> &cards() {
  static const auto *all = read_cards();  // never freed: torch calls the driver while the process exits
  return *all;
}

double now() {
  timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return time.tv_sec + time.tv_nsec / 1e9;
}

void sleep_until(double moment) {
  // A sleep ends late, so the last stretch is spun, as the real driver spins all of it.
  constexpr double SPIN_SECONDS = 150e-6;
  for (double left = moment - now(); left > 0; left = moment - now()) {
    if (left > SPIN_SECONDS) usleep(std::min(0.5, left - SPIN_SECONDS) * 1e6);
  }
}

void note_busy(const Card &card, double start, double end) {
  for (long number = start / SLICE_SECONDS; number * SLICE_SECONDS < end; number++) {
    Slice &slice = activity[card.slot].slices[number % SLICES];
    if (slice.number != number) slice = {number, 0};
    slice.busy_seconds += std::min(end, (number + 1) * SLICE_SECONDS) - std::max(start, number * SLICE_SECONDS);
  }
}

double recent_utilization(const Card &card) {
  const long current = now() / SLICE_SECONDS;
  double busy_seconds = 0;
  for (long number = current - UTILIZATION_SLICES; number < current; number++) {
    const Slice &slice = activity[card.slot].slices[number % SLICES];
    if (slice.number == number) busy_seconds += std::min(slice.busy_seconds, SLICE_SECONDS);
  }
  return busy_seconds / (UTILIZATION_SLICES * SLICE_SECONDS);
}

void note_allocated(const Card &card, long bytes) {
  auto &holders = activity[card.slot].holders;
  for (Holder &holder : holders) {
    if (holder.pid == getpid()) {
      holder.bytes += bytes;
      return;
    }
  }
  for (Holder &holder : holders) {
    pid_t previous = holder.pid;
    if (!is_alive(previous) && holder.pid.compare_exchange_strong(previous, getpid())) {
      holder.bytes = bytes;
      return;
    }
  }
}

std::map<pid_t, size_t> bytes_by_process(const Card &card) {
  std::map<pid_t, size_t> bytes;
  for (const Holder &holder : activity[card.slot].holders) {
    if (is_alive(holder.pid)) bytes[holder.pid] = holder.bytes;
  }
  return bytes;
}

size_t allocated_bytes(const Card &card) {
  size_t total = 0;
  for (const auto &[pid, bytes] : bytes_by_process(card)) total += bytes;
  return total;
}

}  // namespace simulated
