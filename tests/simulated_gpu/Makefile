# Builds the simulated GPU into the environment CUDA, which holds the CUDA build of torch.
CUDA ?= ../../.venv/cuda
SITE := $(wildcard $(CUDA)/lib/python3*/site-packages)
BUILT := $(CUDA)/simulated_gpu

HEADERS := $(addprefix -isystem $(SITE)/,nvidia/cu13/include nvidia/nccl/include triton/backends/nvidia/include)
CXXFLAGS := -std=gnu++20 -O1 -Wall -Werror -shared -fPIC $(HEADERS)

all: $(BUILT)/libsimulated_operators.so

# One library answers for the runtime, cuBLAS, CUPTI and NCCL, and under a second name for NVML.
$(BUILT)/libcuda.so.1: $(wildcard driver/*)
	mkdir -p $(BUILT)
	$(CXX) $(CXXFLAGS) driver/*.cpp -o $@ -Wl,-soname,libcuda.so.1
	ln -sf libcuda.so.1 $(BUILT)/libnvidia-ml.so.1

$(BUILT)/libsimulated_operators.so: operators.cpp $(BUILT)/libcuda.so.1
	$(CXX) $(CXXFLAGS) -isystem $(SITE)/torch/include $< -o $@ -L $(SITE)/torch/lib -lc10 -lc10_cuda -ltorch_cpu
