// NVML, for pynvml, Ray and torch. It sees all of the machine's cards, whatever CUDA_VISIBLE_DEVICES says.
//
// It answers as an older driver does: the calls that are not here are "not found", and one is "not supported".

#include <cstdio>
#include <utility>

#include "driver.h"

using namespace simulated;

enum Result { SUCCESS = 0, INVALID_ARGUMENT = 2, NOT_SUPPORTED = 3, INSUFFICIENT_SIZE = 7 };
enum Clock { MEMORY_CLOCK = 2 };
constexpr unsigned long long IDLE_REASON = 1;
constexpr int MILLIWATTS = 1000;

struct Utilization {
  unsigned gpu_percent, memory_percent;
};

struct Memory {
  unsigned long long total, free, used;
};

struct Process {
  unsigned pid;
  unsigned long long used_bytes;
  unsigned gpu_instance, compute_instance;
};

template <class Value, class Given>
static Result answer(Value *into, Given value) {
  *into = value;
  return SUCCESS;
}

static Result answer_text(char *into, unsigned room, const std::string &text) {
  snprintf(into, room, "%s", text.c_str());
  return SUCCESS;
}

EXPORT Result nvmlInit() { return SUCCESS; }
EXPORT Result nvmlInit_v2() { return SUCCESS; }
EXPORT Result nvmlInitWithFlags(unsigned) { return SUCCESS; }
EXPORT Result nvmlShutdown() { return SUCCESS; }

EXPORT Result nvmlSystemGetDriverVersion(char *text, unsigned room) { return answer_text(text, room, "580.00"); }
EXPORT Result nvmlDeviceGetCount_v2(unsigned *count) { return answer(count, cards().size()); }

EXPORT Result nvmlDeviceGetHandleByIndex_v2(unsigned index, const Card **card) {
  return index < cards().size() ? answer(card, &cards()[index]) : INVALID_ARGUMENT;
}

EXPORT Result nvmlDeviceGetName(const Card *card, char *text, unsigned room) {
  return answer_text(text, room, card->name);
}

EXPORT Result nvmlDeviceGetUUID(const Card *card, char *text, unsigned room) {
  return answer_text(text, room, card->uuid());
}

EXPORT Result nvmlDeviceGetMemoryInfo(const Card *card, Memory *memory) {
  const size_t used = allocated_bytes(*card);
  return answer(memory, Memory{card->memory_bytes, card->memory_bytes - used, used});
}

EXPORT Result nvmlDeviceGetComputeRunningProcesses_v3(const Card *card, unsigned *count, Process *processes) {
  const auto found = bytes_by_process(*card);
  if (std::exchange(*count, found.size()) < found.size()) return INSUFFICIENT_SIZE;
  for (const auto &[pid, bytes] : found) *processes++ = {static_cast<unsigned>(pid), bytes, 0, 0};
  return SUCCESS;
}

EXPORT Result nvmlDeviceGetUtilizationRates(const Card *card, Utilization *rates) {
  const unsigned percent = 100 * recent_utilization(*card) + 0.5;
  return answer(rates, Utilization{percent, percent / 2});
}

EXPORT Result nvmlDeviceGetClockInfo(const Card *card, int clock, unsigned *mhz) {
  return clock == MEMORY_CLOCK ? NOT_SUPPORTED : answer(mhz, card->clock_mhz);
}

EXPORT Result nvmlDeviceGetMaxClockInfo(const Card *card, int clock, unsigned *mhz) {
  return nvmlDeviceGetClockInfo(card, clock, mhz);
}

EXPORT Result nvmlDeviceGetPowerUsage(const Card *card, unsigned *milliwatts) {
  return answer(milliwatts, MILLIWATTS * card->power_limit_watts * (0.1 + 0.8 * recent_utilization(*card)));
}

EXPORT Result nvmlDeviceGetEnforcedPowerLimit(const Card *card, unsigned *milliwatts) {
  return answer(milliwatts, MILLIWATTS * card->power_limit_watts);
}

EXPORT Result nvmlDeviceGetPowerManagementDefaultLimit(const Card *card, unsigned *milliwatts) {
  return nvmlDeviceGetEnforcedPowerLimit(card, milliwatts);
}

EXPORT Result nvmlDeviceGetTemperature(const Card *card, int, unsigned *celsius) {
  return answer(celsius, 35 + 35 * recent_utilization(*card));
}

EXPORT Result nvmlDeviceGetCurrentClocksThrottleReasons(const Card *card, unsigned long long *reasons) {
  return answer(reasons, recent_utilization(*card) > 0 ? 0 : IDLE_REASON);
}
