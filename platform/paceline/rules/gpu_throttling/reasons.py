"""The bits of NVML's mask of reasons for a lower clock. The others, such as being idle, are no fault."""

POWER_LIMIT = 0x04
HARDWARE_SLOWDOWN = 0x08
HEAT = 0x20 | 0x40  # as the driver and as the hardware see it
POWER_BRAKE = 0x80
